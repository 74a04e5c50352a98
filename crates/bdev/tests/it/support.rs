//! What several tests need.

use ripstop_bdev::testing::Rig;
use ripstop_bdev::{Access, BlockSize, Claim, Device, FileOptions, OpenError};
use ripstop_reactor::Engine;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fs, thread};
use tempfile::TempDir;

pub const MIB: u64 = 1 << 20;

pub fn writer(device: &Device) -> Claim {
    device.claim(Access::Write, "a test").unwrap()
}

pub fn rig(claim: &Claim) -> Rig {
    Rig::new(claim, Engine::Auto)
}

pub fn ram() -> Device {
    Device::ram(MIB, BlockSize::DEFAULT).unwrap()
}

/// Says so past the test harness, which would hide what `eprintln!` prints.
pub fn skip(reason: &str) {
    let test = thread::current().name().unwrap_or_default().to_owned();
    writeln!(io::stderr(), "skipped: {test}: {reason}").ok();
}

/// The place of an image, which does not exist at first.
pub struct Image {
    pub path: PathBuf,
    pub folder: TempDir,
}

impl Image {
    /// Beside the build, since `/tmp` is often in memory.
    pub fn new() -> Self {
        Self::under(Path::new(env!("CARGO_TARGET_TMPDIR"))).unwrap()
    }

    pub fn under(parent: &Path) -> io::Result<Self> {
        let folder = TempDir::new_in(parent)?;
        Ok(Self { path: folder.path().canonicalize()?.join("disk.img"), folder })
    }

    pub fn open_with(&self, set: impl FnOnce(&mut FileOptions)) -> Result<Device, OpenError> {
        let mut options = FileOptions::default();
        set(&mut options);
        Device::file(&self.path, options)
    }

    pub fn open(&self) -> Result<Device, OpenError> {
        self.open_with(|_| {})
    }

    pub fn open_read_only(&self) -> Result<Device, OpenError> {
        self.open_with(|options| options.read_only = true)
    }

    pub fn create(&self, bytes: u64) -> Result<Device, OpenError> {
        self.create_in_blocks(bytes, 512)
    }

    pub fn create_in_blocks(&self, bytes: u64, block_size: u64) -> Result<Device, OpenError> {
        self.open_with(|options| {
            options.create = Some(bytes);
            options.block_size = BlockSize::new(block_size);
        })
    }

    /// Whether the one descriptor that this process has on the image does direct I/O.
    pub fn is_direct(&self) -> bool {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let ours: Vec<_> = descriptors
            .filter(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == self.path))
            .collect();
        assert_eq!(ours.len(), 1, "two descriptors could mix direct and buffered I/O");
        let info = fs::read_to_string(Path::new("/proc/self/fdinfo").join(ours[0].file_name()));
        let info = info.unwrap();
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:")).unwrap();
        i32::from_str_radix(flags.trim(), 8).unwrap() & libc::O_DIRECT != 0
    }
}
