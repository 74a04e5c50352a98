//! Starting, stopping and starting again.

use crate::common::{ReservedPort, Server, serve};
use crate::hosts::{connect, connect_over};
use ripstop_spec::Status;
use rustix::process::Signal;
use std::fs;
use std::net::TcpStream;
use tempfile::tempdir;

#[test]
fn sigterm_and_sigint_stop_it_cleanly_with_a_host_connected() {
    let folder = tempdir().unwrap();
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start(&mut serve(folder.path(), "disk.img --size 1M"));
        let host = TcpStream::connect(server.address).unwrap();
        assert_eq!(connect_over(&host, &server.nqn, "host"), Status::SUCCESS);
        server.process.signal(signal);
        assert_eq!(server.process.wait().code(), Some(0), "{signal:?}");
    }
}

#[test]
fn it_starts_again_right_after_a_kill() {
    let (folder, port) = (tempdir().unwrap(), ReservedPort::new());
    let arguments = format!("disk.img --size 1M --listen {}", port.address());
    let mut server = Server::start(&mut serve(folder.path(), &arguments));
    let nqn = server.nqn.clone();
    for _ in 0..5 {
        // A connection keeps the port busy after the process has gone.
        let host = TcpStream::connect(port.address()).unwrap();
        assert_eq!(connect_over(&host, &nqn, "host"), Status::SUCCESS);
        server.process.signal(Signal::KILL);
        server = Server::start(&mut serve(folder.path(), &arguments));
    }
}

#[test]
fn the_nqn_belongs_to_the_file_and_not_to_its_name() {
    let folder = tempdir().unwrap();
    let nqn = |arguments| Server::start(&mut serve(folder.path(), arguments)).nqn;
    let first = nqn("disk.img --size 1M");
    assert_eq!(nqn("disk.img"), first);
    fs::rename(folder.path().join("disk.img"), folder.path().join("moved.img")).unwrap();
    assert_eq!(nqn("moved.img"), first);
    assert_ne!(nqn("disk.img --size 1M"), first);
}

#[test]
fn a_ram_disk_has_a_new_nqn_each_time() {
    let folder = tempdir().unwrap();
    let nqn = || Server::start(&mut serve(folder.path(), "ram:1M")).nqn;
    assert_ne!(nqn(), nqn());
}

#[test]
fn readers_share_a_file() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("disk.img"), [1; 4096]).unwrap();
    let start = || Server::start(&mut serve(folder.path(), "disk.img --read-only"));
    for server in [start(), start()] {
        assert_eq!(connect(&server, "host"), Status::SUCCESS);
    }
}
