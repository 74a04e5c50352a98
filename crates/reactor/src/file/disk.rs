//! The calls on a file that can only block.

#![allow(unsafe_code)]

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::ioctl::{Setter, ioctl, opcode};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};

/// An open file or block device that cores share.
#[derive(Debug)]
pub struct DiskFile {
    file: File,
    /// The error of the first sync that failed. Holding the lock serialises the syncs, because
    /// the kernel reports a failed write-back to only one of them and then forgets it.
    sync_error: Mutex<Option<rustix::io::Errno>>,
}

impl DiskFile {
    /// Takes over `file`.
    pub fn new(file: File) -> Self {
        Self { file, sync_error: Mutex::new(None) }
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        let mut error = self.sync_error.lock();
        if error.is_none() {
            *error = rustix::io::retry_on_intr(|| rustix::fs::fdatasync(&self.file)).err();
        }
        error.map_or(Ok(()), |error| Err(error.into()))
    }

    pub(super) fn allocate(&self, mode: FallocateFlags, range: Range<u64>) -> io::Result<()> {
        let mode = mode | FallocateFlags::KEEP_SIZE;
        Ok(fallocate(&self.file, mode, range.start, range.end - range.start)?)
    }

    pub(super) fn discard(&self, range: Range<u64>) -> io::Result<()> {
        const BLKDISCARD: rustix::ioctl::Opcode = opcode::none(0x12, 119);
        let range = [range.start, range.end - range.start];
        // SAFETY: BLKDISCARD reads a start and a length, and writes no memory.
        Ok(unsafe { ioctl(&self.file, Setter::<BLKDISCARD, [u64; 2]>::new(range)) }?)
    }
}
