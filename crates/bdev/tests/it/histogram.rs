//! Histograms of latency.

use crate::support::{MIB, ram, rig, writer};
use ripstop_bdev::testing::{TestDisk, blocks};
use ripstop_bdev::{Device, HistogramConfig, Op, Origin};
use std::thread;
use std::time::{Duration, Instant};

fn total(device: &Device) -> Option<u64> {
    device.histogram().map(|histogram| histogram.counts.iter().sum())
}

#[test]
fn it_counts_from_its_start_to_its_stop() {
    let device = ram();
    let mut rig = rig(&writer(&device));
    let mut write = || rig.run(rig.request(Op::Write, blocks(0..1), 1)).unwrap();
    write();
    assert_eq!(total(&device), None);
    for _ in 0..2 {
        device.start_histogram(HistogramConfig::default());
        assert_eq!(total(&device), Some(0));
        write();
        assert_eq!(total(&device), Some(1));
    }
    device.stop_histogram();
    write();
    assert_eq!(total(&device), None);
}

#[test]
fn shortcuts_are_timed_by_the_real_clock_if_they_are_taken() {
    for (device, expected) in [(ram(), 2), (TestDisk::new(MIB).device(), 0)] {
        let mut rig = rig(&writer(&device));
        device.start_histogram(HistogramConfig::default());
        rig.channel.write_now(blocks(0..2048), &vec![1; 1 << 20], Origin(0));
        assert_eq!(device.histogram().unwrap().counts[0], 0, "the copy took no time");
        rig.channel.lend(blocks(0..2), Origin(0));
        assert_eq!(total(&device), Some(expected));
    }
}

#[test]
fn a_request_that_waits_lands_in_the_bucket_of_its_time() {
    const STALL: Duration = Duration::from_millis(20);
    let disk = TestDisk::new(MIB);
    let mut rig = rig(&writer(&disk.device()));
    disk.device().start_histogram(HistogramConfig::default());
    disk.pause();
    // The time since the reactor last turned is not the request's.
    thread::sleep(STALL);
    let start = Instant::now();
    let mut write = rig.request(Op::Write, blocks(0..1), 1);
    write.fua = true;
    rig.start(write);
    thread::sleep(STALL);
    disk.resume();
    rig.completion().result.unwrap();
    let elapsed = start.elapsed();

    let histogram = disk.device().histogram().unwrap();
    let used = Vec::from_iter(histogram.buckets().filter(|(_, count)| *count > 0));
    let [(span, 1)] = &used[..] else { panic!("{used:?}") };
    assert!(Duration::from_nanos(span.end) > STALL && Duration::from_nanos(span.start) <= elapsed);
}

#[test]
fn it_can_count_one_kind_alone() {
    let device = ram();
    let mut config = HistogramConfig::default();
    config.only = Some(Op::WriteZeroes { unmap: false });
    device.start_histogram(config);
    let mut rig = rig(&writer(&device));
    for op in [Op::Read, Op::Write, Op::WriteZeroes { unmap: true }] {
        rig.run(rig.request(op, blocks(0..1), 1)).unwrap();
    }
    assert_eq!(total(&device), Some(1));
}

#[test]
fn threads_add_up_even_when_they_are_gone() {
    let device = ram();
    let claim = writer(&device);
    device.start_histogram(HistogramConfig::default());
    for _ in 0..5 {
        let read = || rig(&claim).channel.lend(blocks(0..1), Origin(0)).is_some();
        assert!(thread::scope(|scope| scope.spawn(read).join().unwrap()));
    }
    assert_eq!(total(&device), Some(5));
}

#[test]
fn the_granularity_is_brought_into_range() {
    let (device, mut config) = (ram(), HistogramConfig::default());
    for (asked, expected) in
        [(config.granularity, (7, 58 * 128)), (0, (1, 128)), (255, (10, 55 << 10))]
    {
        config.granularity = asked;
        device.start_histogram(config);
        let histogram = device.histogram().unwrap();
        assert_eq!((histogram.granularity, histogram.counts.len()), expected);
    }
}
