//! Abort, at each stage of a command.

use crate::host::{status::*, *};
use crate::rig::*;
use ripstop_bdev::Op;

const ABORTED: u64 = 0;
const NOT_ABORTED: u64 = 1;

/// Sends Abort for a command of queue 1, and shows that it waits.
#[track_caller]
fn start_abort(admin: &mut Controller, io: &mut Queue, id: u16) -> u16 {
    let abort = admin.submit(Command::abort(1, id), &[]);
    admin.assert_quiet();
    io.assert_quiet();
    admin.assert_quiet();
    abort
}

#[test]
fn what_does_not_exist_or_is_an_abort_is_not_aborted() {
    let rig = Rig::new().with_ram();
    let (mut admin, mut io) = rig.host().attach();
    let ended = io.run(Command::flush(1)).id;
    assert_eq!(admin.result(Command::abort(1, ended)), NOT_ABORTED);
    assert_eq!(admin.result(Command::abort(2, ended)), NOT_ABORTED);
    let itself = admin.run(Command::keep_alive()).id + 1;
    assert_eq!(admin.result(Command::abort(0, itself)), NOT_ABORTED);
}

#[test]
fn an_event_request_is_aborted_and_makes_room() {
    let rig = Rig::new();
    let mut admin = rig.host().enable();
    for _ in 0..6 {
        let request = admin.submit(Command::event_request(), &[]);
        let abort = admin.submit(Command::abort(0, request), &[]);
        assert_eq!(admin.reply_to(request).status, ABORT_REQUESTED);
        assert_eq!(admin.reply_to(abort).ok().result, ABORTED);
    }
}

#[test]
fn a_command_that_waits_for_a_buffer_is_dropped() {
    let rig = Rig::configured(|config| config.limits.host_buffers = 0).with_ram();
    let (mut admin, mut io) = rig.host().attach();
    io.submit_for_r2t(Command::write(1, 0, 512));
    let [large, small] = [MIB, 512].map(|bytes| io.submit(Command::write(1, 0, bytes), &[]));
    io.assert_quiet();
    assert_eq!(admin.result(Command::abort(1, large)), ABORTED);
    assert_eq!(io.reply_to(large).status, ABORT_REQUESTED);
    assert!(matches!(io.next(), Event::R2t(r2t) if r2t.id == small));
}

#[test]
fn a_command_that_waits_for_its_data_is_dropped_when_that_has_come() {
    let rig = Rig::new().with_ram();
    let (mut admin, mut io) = rig.host().attach();
    let r2t = io.submit_for_r2t(Command::write(1, 0, 512));
    let abort = start_abort(&mut admin, &mut io, r2t.id);
    io.supply(r2t, &[7; 512]);
    assert_eq!(io.reply_to(r2t.id).status, ABORT_REQUESTED);
    assert_eq!(admin.reply_to(abort).ok().result, ABORTED);
    assert!(io.read(1, 0, 512).is_zero());
}

#[test]
fn a_write_that_waits_for_the_disk_is_dropped_and_one_that_is_on_it_is_waited_for() {
    let mut rig = Rig::on_two_cores();
    let disk = rig.add_disk();
    let (mut admin, mut io) = rig.host().attach();
    disk.limit_depth(1);
    disk.pause();
    let [running, waiting] = [1, 2].map(|byte| io.submit(Command::write(1, 0, 512), &[byte; 512]));
    io.assert_quiet();
    assert_eq!(admin.result(Command::abort(1, waiting)), ABORTED);
    assert_eq!(io.reply_to(waiting).status, ABORT_REQUESTED);

    let abort = start_abort(&mut admin, &mut io, running);
    disk.resume();
    assert_eq!(admin.reply_to(abort).ok().result, NOT_ABORTED);
    io.reply_to(running).ok();
    assert_eq!(io.read(1, 0, 512), [1; 512]);
}

#[test]
fn a_command_of_several_steps_ends_after_the_one_that_runs() {
    let mut rig = Rig::new();
    let (first, second) = (rig.add_disk(), rig.add_disk());
    let (mut admin, mut io) = rig.host().attach();
    first.pause_if(|seen| seen.op == Op::Flush);
    let flush = io.submit(Command::flush(ALL_NAMESPACES), &[]);
    first.wait_for_in_flight(1);
    let abort = start_abort(&mut admin, &mut io, flush);
    first.resume();
    assert_eq!(io.reply_to(flush).status, ABORT_REQUESTED);
    assert_eq!(admin.reply_to(abort).ok().result, ABORTED);
    assert_eq!(second.take_history(), []);
}

#[test]
fn four_aborts_wait_and_are_answered_when_the_queue_ends() {
    let rig = Rig::new().with_ram();
    let (mut admin, mut io) = rig.host().attach();
    let id = io.submit_for_r2t(Command::write(1, 0, 512)).id;
    let aborts = [(); 4].map(|()| start_abort(&mut admin, &mut io, id));
    assert_eq!(admin.result(Command::abort(1, id)), NOT_ABORTED);
    drop(io);
    for abort in aborts {
        assert_eq!(admin.reply_to(abort).ok().result, NOT_ABORTED);
    }
}
