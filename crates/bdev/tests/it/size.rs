//! Devices that change their size.

use crate::support::{Image, MIB, rig, writer};
use ripstop_bdev::testing::blocks;
use ripstop_bdev::{BlockSize, Blocks, Device, Error, Op, OpenError, Origin};
use std::fs::{self, File};
use std::sync::mpsc;

/// A device of eight blocks that has the memory for more.
fn small() -> Device {
    let device = Device::ram(MIB, BlockSize::DEFAULT).unwrap();
    device.resize(Blocks(8));
    device
}

#[test]
fn a_watch_hears_each_change_until_it_is_dropped() {
    let device = small();
    let (sender, heard) = mpsc::channel();
    let watched = device.clone();
    let watch = device.watch_size(move || {
        // This takes the device's lock.
        watched.statistics();
        sender.send(watched.info().size.0).unwrap();
    });
    [16, 16, 4].into_iter().for_each(|size| device.resize(Blocks(size)));
    drop(watch);
    device.resize(Blocks(32));
    assert_eq!(Vec::from_iter(heard.try_iter()), [16, 4]);
}

#[test]
fn a_new_size_binds_a_channel_that_has_not_polled() {
    let device = small();
    let mut rig = rig(&writer(&device));
    device.resize(Blocks(9));
    assert_eq!(rig.channel.check(Op::Unmap, blocks(8..9), 0), Ok(()));
    assert_eq!(rig.channel.check(Op::Unmap, blocks(9..10), 0), Err(Error::OutOfRange));
    assert_eq!(rig.run(rig.request(Op::Read, blocks(8..9), 0)), Ok(()));
    device.resize(Blocks(10));
    assert!(rig.channel.write_now(blocks(9..10), &[1; 512], Origin(0)));
    device.resize(Blocks(11));
    assert!(rig.channel.lend(blocks(10..11), Origin(0)).is_some());
    device.resize(Blocks(4));
    assert_eq!(rig.run(rig.request(Op::Write, blocks(4..5), 1)), Err(Error::OutOfRange));
}

#[test]
fn a_rescan_follows_the_open_file_and_not_its_path() {
    let image = Image::new();
    let device = image.create(MIB).unwrap();
    let mut rig = rig(&writer(&device));
    let file = File::options().write(true).open(&image.path).unwrap();
    fs::remove_file(&image.path).unwrap();
    fs::write(&image.path, [0; 512]).unwrap();

    file.set_len(2 * MIB + 100).unwrap();
    assert_eq!(device.info().bytes(), MIB);
    device.rescan().unwrap();
    assert_eq!(device.info().bytes(), 2 * MIB);
    assert_eq!(rig.run(rig.request(Op::Write, blocks(4095..4096), 1)), Ok(()));

    file.set_len(1024).unwrap();
    device.rescan().unwrap();
    assert_eq!(rig.run(rig.request(Op::Write, blocks(2..3), 1)), Err(Error::OutOfRange));

    file.set_len(100).unwrap();
    assert!(matches!(device.rescan(), Err(OpenError::BadSize { bytes: 100, .. })));
    assert_eq!(device.info().size, Blocks(2));
}

#[test]
fn a_rescan_leaves_other_devices_alone() {
    let device = small();
    device.rescan().unwrap();
    assert_eq!(device.info().size, Blocks(8));
}
