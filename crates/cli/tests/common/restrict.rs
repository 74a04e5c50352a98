//! Children that may do less than the test.

use super::{RIPSTOP, serve_with};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

pub const NOBODY: u32 = 65534;

/// The binary, as a user whom permissions bind.
pub fn unprivileged() -> Command {
    if !rustix::process::geteuid().is_root() {
        return Command::new(RIPSTOP);
    }
    // The path to the binary may lead through root's home.
    static BINARY: LazyLock<File> = LazyLock::new(|| File::open(RIPSTOP).unwrap());
    let mut command = Command::new(format!("/proc/self/fd/{}", BINARY.as_raw_fd()));
    command.uid(NOBODY).gid(NOBODY);
    command
}

/// [`serve`](super::serve), as such a user.
pub fn serve_unprivileged(folder: &Path, arguments: &str) -> Command {
    serve_with(unprivileged(), folder, arguments)
}

/// Runs `work` on a thread for which, and for whose children, a system call fails with `errno`.
pub fn with_failing<T: Send>(call: i64, errno: i32, work: impl FnOnce() -> T + Send) -> T {
    let rules = [(call, Vec::new())].into();
    let refuse = SeccompAction::Errno(errno.cast_unsigned());
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture).unwrap();
    let filter = BpfProgram::try_from(filter).unwrap();
    let restricted = || {
        seccompiler::apply_filter(&filter).unwrap();
        work()
    };
    thread::scope(|scope| scope.spawn(restricted).join().unwrap())
}
