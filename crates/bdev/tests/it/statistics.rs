//! What a device counts.

use crate::support::{MIB, ram, rig, writer};
use ripstop_bdev::testing::{TestDisk, blocks};
use ripstop_bdev::{Device, Error, Op, Origin, Request};
use std::thread;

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
