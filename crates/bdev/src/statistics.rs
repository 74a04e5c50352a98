//! Counting I/O without sharing a cache line.

use crate::{Error, Op};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a device has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Reads and compares that succeeded.
    pub reads: u64,
    /// Their bytes.
    pub bytes_read: u64,
    /// Writes that succeeded.
    pub writes: u64,
    /// Their bytes.
    pub bytes_written: u64,
    /// Requests that the media failed.
    pub media_errors: u64,
}

/// One channel's share. Only that channel writes it, so counting needs no locked instruction.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    reads: AtomicU64,
    bytes_read: AtomicU64,
    writes: AtomicU64,
    bytes_written: AtomicU64,
    media_errors: AtomicU64,
}

impl Counters {
    #[inline]
    pub fn count(&self, op: Op, bytes: usize, result: Result<(), Error>) {
        let add = |counter: &AtomicU64, n: u64| counter.store(counter.load(Relaxed) + n, Relaxed);
        match (op, result) {
            (Op::Read | Op::Compare, Ok(())) => {
                add(&self.reads, 1);
                add(&self.bytes_read, bytes as u64);
            }
            (Op::Write, Ok(())) => {
                add(&self.writes, 1);
                add(&self.bytes_written, bytes as u64);
            }
            (_, Err(Error::Media | Error::SyncFailed)) => add(&self.media_errors, 1),
            _ => {}
        }
    }

    pub fn add_to(&self, sum: Statistics) -> Statistics {
        Statistics {
            reads: sum.reads + self.reads.load(Relaxed),
            bytes_read: sum.bytes_read + self.bytes_read.load(Relaxed),
            writes: sum.writes + self.writes.load(Relaxed),
            bytes_written: sum.bytes_written + self.bytes_written.load(Relaxed),
            media_errors: sum.media_errors + self.media_errors.load(Relaxed),
        }
    }
}
