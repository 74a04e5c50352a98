//! A completed flush, or a write with FUA, survives a power cut.

use crate::support::{MIB, rig, writer};
use ripstop_bdev::testing::{Rig, TestDisk, blocks};
use ripstop_bdev::{Error, Op, Request, Submitted, WriteCache};
use std::thread;

fn disk_with(write_cache: WriteCache) -> (TestDisk, Rig) {
    let mut info = TestDisk::new(4 * MIB).device().info();
    (info.write_cache, info.unmap_zeroes) = (write_cache, true);
    let disk = TestDisk::with_info(info);
    let rig = rig(&writer(&disk.device()));
    (disk, rig)
}

fn write(rig: &Rig, byte: u8) -> Request {
    rig.request(Op::Write, blocks(0..1), byte)
}

fn fua(mut request: Request) -> Request {
    request.fua = true;
    request
}

fn history(disk: &TestDisk) -> Vec<(Op, bool)> {
    disk.take_history().iter().map(|seen| (seen.op, seen.fua)).collect()
}

fn after_power_cut(disk: &TestDisk) -> u8 {
    disk.cut_power();
    disk.current(0..1)[0]
}

#[test]
fn only_what_was_flushed_survives() {
    let (disk, mut rig) = disk_with(WriteCache::Volatile);
    rig.run(write(&rig, 1)).unwrap();
    rig.run(Request::flush()).unwrap();
    rig.run(write(&rig, 2)).unwrap();
    assert_eq!(after_power_cut(&disk), 1);
}

#[test]
fn a_flush_covers_the_writes_of_another_core() {
    let disk = TestDisk::new(MIB);
    let claim = writer(&disk.device());
    let mut flusher = rig(&claim);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut rig = rig(&claim);
            rig.run(write(&rig, 1)).unwrap();
        });
    });
    flusher.run(Request::flush()).unwrap();
    assert_eq!(after_power_cut(&disk), 1);
}

#[test]
fn fua_costs_each_kind_of_cache_just_what_it_needs() {
    for (write_cache, steps) in [
        (WriteCache::None, &[(Op::Write, false)][..]),
        (WriteCache::Volatile, &[(Op::Write, false), (Op::Flush, false)]),
        (WriteCache::VolatileWithFua, &[(Op::Write, true)]),
    ] {
        let (disk, mut rig) = disk_with(write_cache);
        rig.run(fua(write(&rig, 1))).unwrap();
        assert_eq!(after_power_cut(&disk), 1, "{write_cache:?}");
        assert_eq!(history(&disk), steps);
    }
}

#[test]
fn a_disk_without_a_cache_sees_no_flush() {
    let (disk, mut rig) = disk_with(WriteCache::None);
    rig.run(Request::flush()).unwrap();
    assert_eq!(history(&disk), []);
}

#[test]
fn fua_flushes_after_the_write_and_ends_after_the_flush() {
    let (disk, mut rig) = disk_with(WriteCache::Volatile);
    disk.pause();
    rig.start(fua(write(&rig, 1)));
    for step in [Op::Write, Op::Flush] {
        assert_eq!((rig.settle(), disk.in_flight()), (0, 1));
        disk.resume_if(|seen| seen.op == step);
    }
    assert_eq!(rig.completion().result, Ok(()));
}

#[test]
fn fua_covers_every_step_of_emulated_zeroes() {
    for write_cache in [WriteCache::Volatile, WriteCache::VolatileWithFua] {
        for op in [Op::WriteZeroes { unmap: false }, Op::Unmap] {
            let (disk, mut rig) = disk_with(write_cache);
            rig.run(fua(rig.request(Op::Write, blocks(0..5001), 1))).unwrap();
            rig.run(fua(rig.request(op, blocks(0..5000), 0))).unwrap();
            let stable = disk.stable(0..5001 * 512);
            assert_eq!(stable.iter().position(|&byte| byte != 0), Some(5000 * 512));
        }
    }
}

#[test]
fn a_read_with_fua_returns_only_what_is_stable() {
    let (disk, mut rig) = disk_with(WriteCache::Volatile);
    rig.run(write(&rig, 1)).unwrap();
    rig.run(fua(rig.request(Op::Read, blocks(0..1), 0))).unwrap();
    assert_eq!(after_power_cut(&disk), 1);
}

#[test]
fn a_step_that_fails_fails_its_request() {
    let zeroes = Op::WriteZeroes { unmap: true };
    for (op, step, error) in [
        (Op::Flush, Op::Flush, Error::SyncFailed),
        (Op::Write, Op::Flush, Error::SyncFailed),
        (Op::Write, Op::Write, Error::NoSpace),
        (zeroes, Op::Write, Error::NoSpace),
        (zeroes, Op::Flush, Error::SyncFailed),
        (Op::Compare, Op::Read, Error::Media),
    ] {
        let (disk, mut rig) = disk_with(WriteCache::Volatile);
        let extent = blocks(0..if op == Op::Flush { 0 } else { 5000 });
        disk.fail_next(step, error);
        assert_eq!(rig.run(fua(rig.request(op, extent, 0))), Err(error), "{op:?}");
    }
}

#[test]
fn the_flush_of_fua_waits_for_room() {
    let (disk, mut rig) = disk_with(WriteCache::Volatile);
    disk.pause_if(|seen| seen.op == Op::Read);
    rig.start(rig.request(Op::Read, blocks(0..1), 0));
    rig.start(fua(write(&rig, 1)));
    disk.limit_depth(1);
    assert_eq!(rig.settle(), 0);
    assert!(matches!(rig.channel.submit(Request::flush()), Submitted::Busy(_)));
    disk.resume();
    assert_eq!([(); 2].map(|()| rig.completion().request.op), [Op::Read, Op::Write]);
    assert_eq!(after_power_cut(&disk), 1);
}
