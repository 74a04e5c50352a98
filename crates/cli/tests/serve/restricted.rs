//! Without root, and without io_uring.

use crate::bad_input::assert_refused;
use crate::common::restrict::{serve_unprivileged, with_failing};
use crate::common::{Server, serve};
use crate::hosts::connect;
use ripstop_spec::Status;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use tempfile::{TempDir, tempdir};

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn folder_with_mode(mode: u32) -> TempDir {
    let folder = tempdir().unwrap();
    set_mode(&folder, mode);
    folder
}

/// Runs `test` on a thread whose children cannot have io_uring, as in a default container.
fn without_io_uring(test: impl FnOnce() + Send) {
    with_failing(libc::SYS_io_uring_setup, libc::EPERM, test);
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
