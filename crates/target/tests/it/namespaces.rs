//! Namespaces that come and go under a host.

use crate::host::{status::*, *};
use crate::rig::*;
use ripstop_bdev::Access;
use std::thread;

#[test]
fn a_change_binds_the_next_command_on_every_core() {
    let rig = Rig::on_two_cores();
    let admin = rig.host().enable();
    let mut queues = [admin.queue(1), admin.queue(2)];
    let device = ram(MIB);
    for _ in 0..20 {
        rig.add(&device);
        queues.iter_mut().for_each(|io| io.write(1, 0, &[7; 512]));
        rig.subsystem.remove_namespace(1).unwrap();
        for io in &mut queues {
            assert_eq!(io.run(Command::read(1, 0, 512)).status, INVALID_NAMESPACE);
        }
    }
}

#[test]
fn removal_waits_for_the_disk_and_not_for_the_host() {
    let mut rig = Rig::new();
    let disk = rig.add_disk();
    let (_admin, mut io) = rig.host().attach();
    io.submit_for_r2t(Command::write(1, 1, 512));
    disk.pause();
    let running = io.submit(Command::write(1, 0, 512), &[7; 512]);
    disk.wait_for_in_flight(1);
    disk.let_new_through();

    let subsystem = rig.subsystem.clone();
    let removal = thread::spawn(move || subsystem.remove_namespace(1));
    eventually(|| io.run(Command::read(1, 0, 512)).status == INVALID_NAMESPACE);
    assert!(!removal.is_finished());
    disk.resume();
    removal.join().unwrap().unwrap();
    io.reply_to(running).ok();
    assert_eq!(disk.stable(0..512), [7; 512]);
    assert!(disk.device().claim(Access::Write, "the next user").is_ok());
}

#[test]
fn a_command_never_reaches_the_disk_that_took_over_its_namespace_id() {
    let rig = Rig::configured(|config| config.limits.host_buffers = 0).with_ram().with_ram();
    let (admin, mut io) = rig.host().attach();
    let (deallocate, ranges) = Command::deallocate(1, &[(1, 1)]);
    let [deallocate, write, elsewhere] =
        [deallocate, Command::write(1, 0, 512), Command::write(2, 0, 512)]
            .map(|command| io.submit_for_r2t(command));
    // With FUA, a read needs a buffer.
    let read = io.submit(Command::read(1, 0, MIB).fua(), &[]);
    io.assert_quiet();

    rig.subsystem.remove_namespace(1).unwrap();
    assert_eq!(rig.add(&ram(MIB)), 1);
    let mut successor = admin.queue(2);
    successor.write(1, 0, &[9; 1024]);

    for (r2t, data, expected) in [
        (write, &[7; 512][..], INVALID_NAMESPACE),
        (deallocate, &ranges, INVALID_NAMESPACE),
        (elsewhere, &[7; 512], SUCCESS),
    ] {
        io.supply(r2t, data);
        assert_eq!(io.reply_to(r2t.id).status, expected);
    }
    assert_eq!(io.reply_to(read).status, INVALID_NAMESPACE);
    assert_eq!(io.read(1, 0, 1024), [9; 1024]);
}
