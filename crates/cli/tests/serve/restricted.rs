//! Without root, and without io_uring.

use crate::bad_input::assert_refused;
use crate::common::{RIPSTOP, Server, serve, serve_with};
use crate::hosts::connect;
use ripstop_spec::Status;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::thread;
use tempfile::{TempDir, tempdir};

const NOBODY: u32 = 65534;

/// [`serve`], as a user whom permissions bind.
fn serve_unprivileged(folder: &Path, arguments: &str) -> Command {
    if !rustix::process::geteuid().is_root() {
        return serve(folder, arguments);
    }
    // The path to the binary may lead through root's home.
    static BINARY: LazyLock<File> = LazyLock::new(|| File::open(RIPSTOP).unwrap());
    let program = format!("/proc/self/fd/{}", BINARY.as_raw_fd());
    let mut command = serve_with(&program, folder, arguments);
    command.uid(NOBODY).gid(NOBODY);
    command
}

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn folder_with_mode(mode: u32) -> TempDir {
    let folder = tempdir().unwrap();
    set_mode(&folder, mode);
    folder
}

/// Runs `test` on a thread whose children cannot have io_uring, as in a default container.
fn without_io_uring(test: impl FnOnce() + Send + 'static) {
    let rules = [(libc::SYS_io_uring_setup, Vec::new())].into();
    let refuse = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture).unwrap();
    let filter = BpfProgram::try_from(filter).unwrap();
    let thread = thread::spawn(move || {
        seccompiler::apply_filter(&filter).unwrap();
        test();
    });
    thread.join().unwrap();
}

#[test]
fn it_needs_no_root() {
    let folder = folder_with_mode(0o777);
    let server = Server::start(&mut serve_unprivileged(folder.path(), "disk.img --size 1M"));
    assert_eq!(connect(&server, "host"), Status::SUCCESS);
    server.stop();
}

#[test]
fn a_file_that_may_not_be_opened_is_refused() {
    let folder = folder_with_mode(0o755);
    let (folder, file) = (folder.path(), folder.path().join("disk.img"));
    fs::write(&file, [1; 4096]).unwrap();
    for (mode, arguments) in [(0o000, "disk.img --read-only"), (0o444, "disk.img")] {
        set_mode(&file, mode);
        let mut command = serve_unprivileged(folder, arguments);
        assert_refused(&mut command, &["disk.img", "Permission denied", "give this user access"]);
    }
    Server::start(&mut serve_unprivileged(folder, "disk.img --read-only")).stop();
}

#[test]
fn a_folder_that_may_not_be_written_is_refused() {
    let folder = folder_with_mode(0o555);
    let mut command = serve_unprivileged(folder.path(), "disk.img --size 1M");
    assert_refused(&mut command, &["disk.img", "Permission denied", "give this user access"]);
}

#[test]
fn epoll_takes_over_where_io_uring_is_forbidden() {
    without_io_uring(|| {
        let folder = tempdir().unwrap();
        let mut server = Server::start(&mut serve(folder.path(), "disk.img --size 1M"));
        server.process.logged("with the epoll engine");
        assert_eq!(connect(&server, "host"), Status::SUCCESS);
        server.stop();
    });
}

#[test]
fn asking_for_a_forbidden_engine_is_refused() {
    without_io_uring(|| {
        let folder = tempdir().unwrap();
        let mut command = serve(folder.path(), "disk.img --size 1M --engine uring");
        assert_refused(&mut command, &["io_uring is forbidden", "use epoll"]);
    });
}
