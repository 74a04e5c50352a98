//! Starting, stopping and reaching a target through calls.

use crate::common::restrict::{NOBODY, unprivileged, with_failing};
use crate::common::{PATIENCE, Process, ReservedPort};
use crate::rig::*;
use rustix::process::Signal;
use serde_json::json;
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::net::UnixStream;
use std::thread;
use tempfile::tempdir;

#[test]
fn no_host_is_let_in_before_framework_start_init() {
    let (folder, port) = (tempdir().unwrap(), ReservedPort::new());
    let arguments = format!("null:1M --nqn {NQN} --listen {} --wait-for-rpc", port.address());
    let target = Target::start(folder.path(), &arguments);
    let options = ("bdev_set_options", json!({"bdev_io_pool_size": 1024}));
    thread::scope(|scope| {
        let waiter = scope.spawn(|| target.get("framework_wait_init"));
        target.call(options.clone());
        assert!(target.refuse(null("a")).contains("after framework_start_init"));
        assert!(!waiter.is_finished() && !target.process.stderr().contains("listening on"));
        target.get("framework_start_init");
        assert_eq!(waiter.join().unwrap(), true);
    });
    assert_eq!(seen(port.address(), NQN).len(), 1);
    assert!(target.refuse(options).contains("before framework_start_init"));
}

#[test]
fn spdk_kill_instance_is_answered_and_stops_it_cleanly() {
    let folder = tempdir().unwrap();
    for signal in ["SIGTERM", "SIGINT", "15"] {
        let mut target = Target::start(folder.path(), "disk --size 1M --listen 127.0.0.1:0");
        assert_eq!(target.call(("spdk_kill_instance", json!({"sig_name": signal}))), true);
        assert_eq!(target.process.wait().code(), Some(0));
        assert!(!folder.path().join("rpc.sock").exists());
    }
}

#[test]
fn spdk_kill_instance_flushes() {
    let folder = tempdir().unwrap();
    make_disk(folder.path().join("disk"));
    // Without a ring, a flush is a system call, and it shows by failing.
    let start = || Target::start(folder.path(), "disk --listen 127.0.0.1:0");
    let without_sync = || with_failing(libc::SYS_fdatasync, libc::EIO, start);
    let mut target = with_failing(libc::SYS_io_uring_setup, libc::EPERM, without_sync);
    target.call(("spdk_kill_instance", json!({"sig_name": "SIGTERM"})));
    assert_eq!(target.process.wait().code(), Some(1));
    assert!(target.process.stderr().contains("cannot flush"));
}

#[test]
fn sigterm_does_not_wait_for_a_peer_that_never_answers() {
    let (folder, peer) = (tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut target = Target::start(folder.path(), "");
    let attach = attach("far", peer.local_addr().unwrap(), NQN);
    let (method, params) = with(attach, "tcp_connect_timeout_ms", 3_600_000);
    let mut client = target.client();
    let caller = thread::spawn(move || client.call(method, Some(&params)));
    let _silent = peer.accept().unwrap();
    target.process.signal(Signal::TERM);
    assert_eq!(target.process.wait().code(), Some(0));
    assert!(caller.join().unwrap().unwrap().unwrap_err().message.contains("stopping"));
}

#[test]
fn log_set_level_takes_effect() {
    let folder = tempdir().unwrap();
    let mut target = Target::start(folder.path(), "");
    let ports = [(); 2].map(|()| ReservedPort::new());
    target.call_all([transport(), subsystem(NQN)]);
    for (level, port) in ["ERROR", "NOTICE"].into_iter().zip(&ports) {
        target
            .call_all([("log_set_level", json!({"level": level})), listener(NQN, port.address())]);
    }
    let first = target.process.logged("listening on");
    assert!(first.ends_with(&ports[1].address().to_string()));
}

#[test]
fn idle_clients_hold_up_neither_calls_nor_the_end() {
    let folder = tempdir().unwrap();
    let mut target = Target::start(folder.path(), "");
    let connect = |_| UnixStream::connect(folder.path().join("rpc.sock")).unwrap();
    let mut idle = Vec::from_iter((0..ripstop_jsonrpc::MAX_CONNECTIONS + 10).map(connect));
    idle.last_mut().unwrap().write_all(br#"{"jsonrpc": "2.0", "meth"#).unwrap();
    assert_eq!(target.call(null("a")), "a");
    target.process.signal(Signal::TERM);
    assert_eq!(target.process.wait().code(), Some(0));
}

#[test]
fn the_default_socket_is_private_and_in_the_runtime_directory() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    if rustix::process::geteuid().is_root() {
        chown(folder, Some(NOBODY), None).unwrap();
    }
    let mut process = Process::spawn(unprivileged().arg("serve").env("XDG_RUNTIME_DIR", folder));
    let socket = folder.join("ripstop/rpc.sock");
    assert!(process.logged("taking calls").contains(socket.to_str().unwrap()));
    assert_eq!(socket.metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn http_needs_credentials() {
    let (folder, port) = (tempdir().unwrap(), ReservedPort::new());
    let (folder, http) = (folder.path(), format!("--http {}", port.address()));
    assert!(refusal(folder, &http).contains("add --http-credentials"));
    fs::write(folder.join("users"), "user:password\n").unwrap();
    fs::set_permissions(folder.join("users"), Permissions::from_mode(0o600)).unwrap();
    let target = Target::start(folder, &format!("{http} --http-credentials users"));

    let post = |header: &str| {
        let (method, params) = null("a");
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let length = body.to_string().len();
        let head = format!("POST / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n{header}");
        let mut stream = TcpStream::connect(port.address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
            .write_all(format!("{head}Content-Length: {length}\r\n\r\n{body}").as_bytes())
            .unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        (String::from_utf8_lossy(&status[9..]).into_owned(), target.config().len())
    };
    assert_eq!(post(""), ("401".into(), 0));
    // These are user:wrong and user:password.
    assert_eq!(post("Authorization: Basic dXNlcjp3cm9uZw==\r\n"), ("401".into(), 0));
    assert_eq!(post("Authorization: Basic dXNlcjpwYXNzd29yZA==\r\n"), ("200".into(), 1));
}
