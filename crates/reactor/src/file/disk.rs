//! The calls on a file that can only block.

#![allow(unsafe_code)]

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{Errno, retry_on_intr};
use rustix::ioctl::{Setter, ioctl, opcode};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};

/// An open file or block device that cores share.
#[derive(Debug)]
pub struct DiskFile {
    file: File,
    syncs: Syncs,
}

/// Runs the syncs of a file one at a time, and keeps the first error. The kernel reports a
/// failed write-back to only one sync, and then forgets it.
#[derive(Debug, Default)]
struct Syncs(Mutex<Option<Errno>>);

impl Syncs {
    fn run(&self, sync: impl FnMut() -> Result<(), Errno>) -> Result<(), Errno> {
        let mut error = self.0.lock();
        if error.is_none() {
            *error = retry_on_intr(sync).err();
        }
        error.map_or(Ok(()), Err)
    }
}

impl DiskFile {
    /// Takes over `file`.
    pub fn new(file: File) -> Self {
        Self { file, syncs: Syncs::default() }
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        Ok(self.syncs.run(|| rustix::fs::fdatasync(&self.file))?)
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

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc;
    use std::thread;
    use std::time::Duration;

    #[test]
    fn a_sync_does_not_succeed_beside_one_that_has_taken_the_error() {
        let syncs = &Syncs::default();
        let (began, has_begun) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(move || {
                syncs.run(|| {
                    began.send(()).unwrap();
                    thread::sleep(Duration::from_millis(100));
                    Err(Errno::IO)
                })
            });
            has_begun.recv().unwrap();
            assert_eq!(syncs.run(|| Ok(())), Err(Errno::IO));
        });
    }
}
