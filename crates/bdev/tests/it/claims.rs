//! One writer per device.

use crate::support::{MIB, ram, rig};
use ripstop_bdev::testing::TestDisk;
use ripstop_bdev::{Access, ClaimError};

#[test]
fn a_second_writer_is_told_who_the_first_is() {
    let device = ram();
    let _first = device.claim(Access::Write, "first").unwrap();
    for _ in 0..2 {
        let refused = device.clone().claim(Access::Write, "second").unwrap_err();
        assert_eq!(refused, ClaimError::Claimed("first".into()));
    }
}

#[test]
fn readers_neither_need_nor_free_the_writers_place() {
    let device = ram();
    let early = device.claim(Access::Read, "early").unwrap();
    let _writer = device.claim(Access::Write, "writer").unwrap();
    let late = device.claim(Access::Read, "late").unwrap();
    drop((early, late));
    assert!(device.claim(Access::Write, "second").is_err());
}

#[test]
fn a_claim_lasts_as_long_as_its_clones_and_channels() {
    let device = ram();
    let claim = device.claim(Access::Write, "first").unwrap();
    let (clone, channel) = (claim.clone(), rig(&claim));
    drop(claim);
    assert!(device.claim(Access::Write, "second").is_err());
    drop(clone);
    assert!(device.claim(Access::Write, "second").is_err());
    drop(channel);
    assert!(device.claim(Access::Write, "second").is_ok());
}

#[test]
fn a_read_only_device_has_no_writer() {
    let mut info = TestDisk::new(MIB).device().info();
    info.read_only = true;
    let device = TestDisk::with_info(info).device();
    assert_eq!(device.claim(Access::Write, "writer").unwrap_err(), ClaimError::ReadOnly);
    assert!(device.claim(Access::Read, "reader").is_ok());
}
