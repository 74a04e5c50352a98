//! What several tests need.

use ripstop_bdev::testing::Rig;
use ripstop_bdev::{Access, BlockSize, Claim, Device, FileOptions, OpenError};
use ripstop_reactor::Engine;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, SeccompRule};
use seccompiler::{SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, SeccompCondition};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs, thread};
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

/// Runs `work` on a thread where `F_SETFL` fails, as on a file system without direct I/O.
pub fn without_direct_io<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let sets_flags = SeccompCondition::new(1, Dword, Eq, libc::F_SETFL as u64).unwrap();
    let rules = [(libc::SYS_fcntl, vec![SeccompRule::new(vec![sets_flags]).unwrap()])].into();
    let refuse = SeccompAction::Errno(libc::EINVAL.cast_unsigned());
    let architecture = env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture).unwrap();
    let filtered = || {
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        work()
    };
    thread::scope(|scope| scope.spawn(filtered).join().unwrap())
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

    /// Whether the descriptors that this process has on the image do direct I/O.
    pub fn is_direct(&self) -> bool {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let ours = descriptors
            .filter(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == self.path));
        let mut modes = Vec::from_iter(ours.map(|entry| {
            let info = fs::read_to_string(Path::new("/proc/self/fdinfo").join(entry.file_name()));
            let info = info.unwrap();
            let flags = info.lines().find_map(|line| line.strip_prefix("flags:")).unwrap();
            i32::from_str_radix(flags.trim(), 8).unwrap() & libc::O_DIRECT != 0
        }));
        modes.dedup();
        assert_eq!(modes.len(), 1, "direct and buffered I/O must not be mixed");
        modes[0]
    }
}
