//! A read or a write that is out of the core's hands.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::RawFd;

/// Names a file and memory that stay valid, and that nobody else touches, until it has ended.
pub(crate) struct Transfer {
    file: RawFd,
    offset: u64,
    address: *mut u8,
    length: usize,
    is_write: bool,
}

// SAFETY: by the promise of `new`, whoever holds a transfer has its memory to itself.
unsafe impl Send for Transfer {}

impl Transfer {
    /// # Safety
    ///
    /// `file` stays open and `memory` valid until the transfer has been reported as ended.
    /// Until then nothing writes to the memory, nor reads it unless `is_write`.
    pub(super) unsafe fn new(file: RawFd, offset: u64, memory: *mut [u8], is_write: bool) -> Self {
        Self { file, offset, address: memory.cast(), length: memory.len(), is_write }
    }

    pub fn file(&self) -> RawFd {
        self.file
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn address(&self) -> *mut u8 {
        self.address
    }

    pub fn length(&self) -> usize {
        self.length
    }

    pub fn is_write(&self) -> bool {
        self.is_write
    }

    /// Does the transfer on this thread, and returns how many bytes moved.
    pub(super) fn run(self) -> io::Result<usize> {
        let offset = self.offset.try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
        // SAFETY: by the promise of `new`.
        let moved = unsafe {
            if self.is_write {
                libc::pwrite(self.file, self.address.cast(), self.length, offset)
            } else {
                libc::pread(self.file, self.address.cast(), self.length, offset)
            }
        };
        moved.try_into().map_err(|_| io::Error::last_os_error())
    }
}
