//! A change that fails, or cannot be stored, leaves nothing behind.

use crate::common::restrict::with_failing;
use crate::common::{PATIENCE, ReservedPort, Server, eventually, serve};
use crate::rig::*;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::json;
use std::fs::{self, File};
use std::net::TcpStream;
use tempfile::tempdir;

#[test]
fn a_change_is_not_acknowledged_unless_it_is_synced() {
    for sync in [libc::SYS_fdatasync, libc::SYS_fsync] {
        let folder = tempdir().unwrap();
        let start = || Target::start(folder.path(), "--state .");
        let target = with_failing(sync, libc::EIO, start);
        for _ in 0..2 {
            assert!(target.refuse(null("a")).contains("Input/output error"));
        }
        assert_eq!(target.get("bdev_get_bdevs"), json!([]));
        target.kill();
        assert_eq!(start().get("bdev_get_bdevs"), json!([]));
    }
}

#[test]
fn a_full_disk_refuses_changes_and_loses_nothing() {
    let (folder, ports) = (tempdir().unwrap(), [(); 2].map(|()| ReservedPort::new()));
    let (folder, [port, other]) = (folder.path(), ports.each_ref().map(ReservedPort::address));
    let target = Target::start(folder, "--state state");
    make_disk(folder.join("disk"));
    target.call_all([
        transport(),
        subsystem(NQN),
        listener(NQN, port),
        ram("a"),
        namespace(NQN, "a"),
    ]);
    let (config, identities) = (target.config(), seen(port, NQN));

    let pid = Pid::from_raw(target.process.id().cast_signed());
    let usual = getrlimit(Resource::Fsize);
    let length = fs::metadata(folder.join("state/state")).unwrap().len();
    // First there is room for a part of a line, and then not even for what is there.
    for room in [length + 10, 100] {
        prlimit(pid, Resource::Fsize, Rlimit { current: Some(room), ..usual }).unwrap();
        for call in [
            ("bdev_malloc_delete", json!({"name": "a"})),
            ("nvmf_delete_subsystem", json!({"nqn": NQN})),
            ("nvmf_subsystem_allow_any_host", json!({"nqn": NQN, "allow_any_host": false})),
            load([file("disk"), namespace(NQN, "disk"), listener(NQN, other)]),
        ] {
            assert!(target.refuse(call).contains("File too large"));
            assert_eq!(target.config(), config);
        }
        assert_eq!(seen(port, NQN), identities);
        assert!(TcpStream::connect(other).is_err());
        assert_eq!(fs::read_dir(folder.join("state")).unwrap().count(), 1);
    }

    prlimit(pid, Resource::Fsize, usual).unwrap();
    target.call(file("disk"));
    let config = target.config();
    target.kill();
    assert_eq!(Target::start(folder, "--state state").config(), config);
}

#[test]
fn a_file_that_fails_at_its_end_leaves_no_port_lock_thread_or_controller() {
    let (folder, ports) = (tempdir().unwrap(), [(); 2].map(|()| ReservedPort::new()));
    let (folder, [port, dead]) = (folder.path(), ports.each_ref().map(ReservedPort::address));
    let peer = Server::start(&mut serve(folder, "null:1M"));
    let target = Target::start(folder, "--state state");
    make_disk(folder.join("disk"));
    let sound = [
        transport(),
        file("disk"),
        attach("far", peer.address, &peer.nqn),
        subsystem(NQN),
        namespace(NQN, "disk"),
        namespace(NQN, "farn1"),
        listener(NQN, port),
    ];
    let disk = File::open(folder.join("disk")).unwrap();
    let remote_threads = || {
        let threads = fs::read_dir(format!("/proc/{}/task", target.process.id())).unwrap();
        let names = threads.flat_map(|it| fs::read_to_string(it?.path().join("comm")));
        names.filter(|name| name.contains("ripstop-admin")).count()
    };
    for fault in [file("absent"), attach("dead", dead, NQN), listener(NQN, peer.address)] {
        let message = target.refuse(load(sound.iter().cloned().chain([fault])));
        assert!(message.contains("config[7]"), "{message}");
        assert!(target.config().is_empty());
        assert!(TcpStream::connect(port).is_err());
        disk.try_lock().unwrap();
        disk.unlock().unwrap();
        assert!(eventually(PATIENCE, || (remote_threads() == 0).then_some(())).is_some());
    }
    target.call(load(sound));
    assert_eq!((seen(port, NQN).len(), remote_threads()), (2, 1));
}

#[test]
fn a_start_that_fails_leaves_the_folder_free_for_other_arguments() {
    let folder = tempdir().unwrap();
    let (folder, rest) = (folder.path(), "--listen 127.0.0.1:0 --state state");
    let peer = Server::start(&mut serve(folder, "null:1M"));
    let message = refusal(folder, &format!("disk --size 1M {rest} --listen {}", peer.address));
    assert!(message.contains("in use") && !folder.join("disk").exists());
    let target = Target::start(folder, &format!("ram:1M {rest}"));
    assert_eq!(target.get("bdev_get_bdevs")[0]["name"], "Malloc0");
}
