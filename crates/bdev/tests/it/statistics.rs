//! What a device counts.

use crate::support::{MIB, ram, rig, writer};
use ripstop_bdev::testing::{Rig, TestDisk, blocks};
use ripstop_bdev::{Device, Error, Latency, Op, Origin, Request, Reset, Statistics};
use std::thread;
use std::time::{Duration, Instant};

/// Reads and their bytes, writes and their bytes, and media errors.
fn counts(device: &Device) -> [u64; 5] {
    let all = device.statistics();
    [all.reads, all.bytes_read, all.writes, all.bytes_written, all.media_errors]
}

#[test]
fn requests_count_once_however_many_steps_they_take() {
    let device = TestDisk::new(MIB).device();
    let mut rig = rig(&writer(&device));
    let mut write = rig.request(Op::Write, blocks(0..4), 1);
    write.fua = true;
    rig.run(write).unwrap();
    rig.run(rig.request(Op::Read, blocks(0..2), 0)).unwrap();
    rig.run(rig.request(Op::Compare, blocks(0..1), 1)).unwrap();
    rig.run(rig.request(Op::WriteZeroes { unmap: false }, blocks(0..8), 0)).unwrap();
    assert_eq!(counts(&device), [2, 1536, 1, 2048, 0]);
}

#[test]
fn only_the_medias_failures_are_media_errors() {
    let disk = TestDisk::new(MIB);
    let mut rig = rig(&writer(&disk.device()));
    disk.fail_next(Op::Write, Error::NoSpace);
    rig.run(rig.request(Op::Write, blocks(0..1), 1)).unwrap_err();
    rig.run(rig.request(Op::Compare, blocks(0..1), 1)).unwrap_err();
    rig.run(rig.request(Op::Read, blocks(9999..10000), 1)).unwrap_err();
    assert_eq!(counts(&disk.device()), [0; 5]);

    disk.fail_next(Op::Read, Error::Media);
    disk.fail_next(Op::Flush, Error::SyncFailed);
    rig.run(rig.request(Op::Read, blocks(0..1), 1)).unwrap_err();
    rig.run(Request::flush()).unwrap_err();
    assert_eq!(counts(&disk.device()), [0, 0, 0, 0, 2]);
}

#[test]
fn shortcuts_count_if_they_are_taken() {
    for (device, expected) in [(ram(), [1, 1024, 1, 512, 0]), (TestDisk::new(MIB).device(), [0; 5])]
    {
        let mut rig = rig(&writer(&device));
        rig.channel.lend(blocks(0..2), Origin(0));
        rig.channel.write_now(blocks(0..1), &[1; 512], Origin(0));
        assert_eq!(counts(&device), expected);
    }
}

#[test]
fn channels_add_up_even_when_they_are_gone() {
    let device = ram();
    let claim = writer(&device);
    let write_once = || {
        let mut rig = rig(&claim);
        rig.run(rig.request(Op::Write, blocks(0..1), 1)).unwrap();
        rig
    };
    let _alive = write_once();
    thread::scope(|scope| {
        scope.spawn(|| drop(write_once()));
        scope.spawn(|| drop(write_once()));
    });
    assert_eq!(counts(&device), [0, 0, 3, 1536, 0]);
}

const STALL: Duration = Duration::from_millis(20);

/// Runs a request that the disk keeps for [`STALL`].
fn stall(disk: &TestDisk, rig: &mut Rig, op: Op) -> Result<(), Error> {
    disk.pause();
    rig.waker.fresh_now();
    rig.start(rig.request(op, blocks(0..2), 1));
    thread::sleep(STALL);
    disk.resume();
    rig.completion().result
}

fn latencies(device: &Device) -> [Latency; 3] {
    let all = device.statistics();
    [all.read_latency, all.write_latency, all.unmap_latency]
}

#[test]
fn unmaps_count_the_bytes_of_their_extent() {
    let device = ram();
    let mut rig = rig(&writer(&device));
    rig.run(rig.request(Op::Unmap, blocks(8..11), 0)).unwrap();
    let all = device.statistics();
    assert_eq!((all.unmaps, all.bytes_unmapped, all.writes), (1, 1536, 0));
}

#[test]
fn a_request_that_waits_adds_to_the_latency_of_its_kind() {
    for (index, op) in [Op::Read, Op::Write, Op::Unmap].into_iter().enumerate() {
        let mut info = TestDisk::new(MIB).device().info();
        info.unmap_zeroes = true;
        let disk = TestDisk::with_info(info);
        let (mut rig, start) = (rig(&writer(&disk.device())), Instant::now());
        (0..2).for_each(|_| stall(&disk, &mut rig, op).unwrap());

        let mut all = latencies(&disk.device());
        let Latency { total, min, max, .. } = std::mem::take(&mut all[index]);
        assert!(STALL <= min && min <= max && total <= start.elapsed(), "{op:?}");
        assert_eq!((total, all), (min + max, Default::default()), "{op:?}");
    }
}

#[test]
fn a_request_that_ends_at_once_or_fails_adds_no_latency() {
    let device = ram();
    device.start_histogram(Default::default());
    let mut at_once = rig(&writer(&device));
    at_once.run(at_once.request(Op::Write, blocks(0..1), 1)).unwrap();
    assert_eq!(latencies(&device), [Latency::default(); 3]);

    let disk = TestDisk::new(MIB);
    disk.fail_next(Op::Read, Error::Media);
    stall(&disk, &mut rig(&writer(&disk.device())), Op::Read).unwrap_err();
    assert_eq!(latencies(&disk.device()), [Latency::default(); 3]);
}

#[test]
fn each_reset_clears_its_part_without_the_channels_help() {
    let disk = TestDisk::new(MIB);
    let device = disk.device();
    let mut rig = rig(&writer(&device));
    for what in [Reset::Errors, Reset::Extremes, Reset::All] {
        disk.fail_next(Op::Write, Error::Media);
        stall(&disk, &mut rig, Op::Write).unwrap_err();
        stall(&disk, &mut rig, Op::Read).unwrap();
        let mut expected = device.statistics();
        assert!(expected.media_errors > 0 && expected.read_latency.min >= STALL);
        match what {
            Reset::Errors => expected.media_errors = 0,
            Reset::Extremes => {
                (expected.read_latency.min, expected.read_latency.max) = Default::default();
            }
            Reset::All => expected = Statistics::default(),
        }
        device.reset_statistics(what);
        assert_eq!(device.statistics(), expected);
    }
    stall(&disk, &mut rig, Op::Read).unwrap();
    let Latency { total, min, max, .. } = device.statistics().read_latency;
    assert_eq!((counts(&device), min, max), ([1, 1024, 0, 0, 0], total, total));
}

#[test]
fn threads_are_told_apart_until_they_have_exited() {
    let device = ram();
    let claim = writer(&device);
    let write_once = || {
        let mut rig = rig(&claim);
        rig.run(rig.request(Op::Write, blocks(0..1), 1)).unwrap();
        thread::current().id()
    };
    let by_thread = || device.statistics_by_thread().into_iter().map(|(id, it)| (id, it.writes));
    let elsewhere = || thread::scope(|scope| scope.spawn(write_once).join().unwrap());

    let [ours, _] = [write_once(), write_once()];
    let first = elsewhere();
    assert_eq!(Vec::from_iter(by_thread()), [(ours, 2), (first, 1)]);
    let [.., last] = [(); 20].map(|()| elsewhere());
    assert_eq!(Vec::from_iter(by_thread()), [(ours, 2), (first, 20), (last, 1)]);
}
