//! Verified I/O while the target moves its connections from core to core, and without copies.

use crate::churn::{Stop, work};
use crate::host::Host;
use crate::server::{MIB, Server, ram};
use ripstop_bdev::{Access, Device, FileOptions};
use ripstop_reactor::CoreSet;
use ripstop_reactor::net::ZeroCopy;
use ripstop_target::{PortConfig, TargetConfig};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

const MOVES: u64 = 500;

fn verify(device: &Device, options: &str, configure: impl FnOnce(&mut PortConfig)) {
    let mut config = TargetConfig::default();
    config.cores = CoreSet::available();
    let server = Server::on(config, device, configure);
    let mut host = Host::connect(server.address, &format!("queues=2&{options}"));
    let namespace = host.namespace();
    let claim = host.session().device(&namespace).claim(Access::Write, "a test").unwrap();
    let (claim, rounds, must_stop) = (&claim, &AtomicU64::new(0), &AtomicBool::new(false));
    let total = |count: fn(&_) -> u64| server.target.cores().iter().map(count).sum::<u64>();

    thread::scope(|scope| {
        let stop = Stop(must_stop);
        let workers = [0, 1].map(|part| scope.spawn(move || work(claim, part, rounds, must_stop)));
        while total(|core| core.moves) < MOVES && !workers.iter().any(|it| it.is_finished()) {
            server.target.shuffle();
            let goal = rounds.load(SeqCst) + 1;
            host.wait_for(|_| rounds.load(SeqCst) >= goal || workers[0].is_finished());
        }
        drop(stop);
        host.wait_for(|_| workers.iter().all(|worker| worker.is_finished()));
    });
    // The host would hide a broken connection by making another.
    assert_eq!((total(|core| core.admin_queues_made), total(|core| core.io_queues_made)), (1, 6));
}

fn with_file(test: impl FnOnce(&Device)) {
    let folder = tempfile::tempdir().unwrap();
    let mut options = FileOptions::default();
    options.create = Some(MIB);
    test(&Device::file(folder.path().join("disk.img"), options).unwrap());
}

#[test]
fn with_data_in_capsules_and_lent_memory() {
    verify(&ram(MIB), "", |port| port.in_capsule_size = 32 << 10);
}

#[test]
fn with_data_by_r2t_on_a_file_and_digests() {
    with_file(|file| verify(file, "digest=both", |port| port.max_data_pdu = 4096));
}

#[test]
fn with_zero_copy_forced_on_at_both_ends() {
    let always = |port: &mut PortConfig| port.zero_copy = ZeroCopy::Always;
    verify(&ram(MIB), "zero-copy=always", always);
    with_file(|file| verify(file, "zero-copy=always&digest=both", always));
}

#[test]
fn with_zero_copy_that_backs_off() {
    with_file(|file| verify(file, "zero-copy=on", |port| port.zero_copy = ZeroCopy::ON));
}
