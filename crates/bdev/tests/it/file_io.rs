//! What requests do to a file, and what its failures become.

use crate::seccomp::refusing;
use crate::support::{Image, MIB, rig, skip, writer};
use ripstop_bdev::testing::{Rig, blocks, engines};
use ripstop_bdev::{BlockingChannel, Error, Lba, Op, Request, WriteCache};
use ripstop_reactor::Engine;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

#[test]
fn a_file_is_a_raw_image() {
    let image = Image::new();
    let mut disk = BlockingChannel::new(&writer(&image.create(2048).unwrap())).unwrap();
    disk.write(Lba(1), &[7; 1024]).unwrap();
    assert_eq!(fs::read(&image.path).unwrap(), [[0; 512], [7; 512], [7; 512], [0; 512]].concat());
}

#[test]
fn discarding_frees_the_space_and_keeps_the_size() {
    for op in [Op::Unmap, Op::WriteZeroes { unmap: true }] {
        let image = Image::new();
        let device = image.create(2 * MIB).unwrap();
        let hole = rustix::fs::FallocateFlags::PUNCH_HOLE | rustix::fs::FallocateFlags::KEEP_SIZE;
        let file = File::options().write(true).open(&image.path).unwrap();
        if rustix::fs::fallocate(&file, hole, 0, MIB).is_err() {
            return skip("this file system cannot punch holes");
        }
        assert!(device.info().unmap_zeroes);

        let mut rig = rig(&writer(&device));
        // A file system that compresses would store a repeated byte in no space.
        let noise = (0..2 * MIB / 16).flat_map(|_| ripstop_bdev::Uuid::new_v4().into_bytes());
        rig.run(rig.request_with(Op::Write, blocks(0..4096), &Vec::from_iter(noise))).unwrap();
        let mut used_after = |request| {
            rig.run(request).and_then(|()| rig.run(Request::flush())).unwrap();
            file.metadata().unwrap().blocks() * 512
        };
        let full = used_after(Request::flush());
        let half = used_after(Request::new(op, blocks(2048..4096), Default::default()));
        assert!(full >= 2 * MIB && (MIB..MIB * 3 / 2).contains(&half), "{full} became {half}");
        assert_eq!(file.metadata().unwrap().len(), 2 * MIB);
    }
}

#[test]
fn a_file_cut_short_behind_our_back_fails_its_reads() {
    for engine in engines() {
        let image = Image::new();
        let mut rig = Rig::new(&writer(&image.create(MIB).unwrap()), engine);
        rig.run(rig.request(Op::Write, blocks(0..64), 1)).unwrap();
        File::options().write(true).open(&image.path).unwrap().set_len(8 * 512 + 100).unwrap();

        assert_eq!(rig.run(rig.request(Op::Compare, blocks(0..8), 1)), Ok(()));
        for gone in [0..9, 8..9, 4..64, 32..40] {
            // The buffers hold what the blocks held, so stale data would pass for a match.
            for op in [Op::Read, Op::Compare] {
                assert_eq!(rig.run(rig.request(op, blocks(gone.clone()), 1)), Err(Error::Media));
            }
        }
    }
}

#[test]
fn flush_and_fua_sync_the_file_and_a_failure_sticks_until_it_is_reopened() {
    for engine in engines() {
        for first in [Op::Flush, Op::Write] {
            let image = Image::new();
            let device = image.create(MIB).unwrap();
            assert_eq!(device.info().write_cache, WriteCache::Volatile);
            let claim = writer(&device);
            let make_stable = |claim, op| {
                let mut rig = Rig::new(claim, engine);
                let mut request = rig.request(op, blocks(0..(op == Op::Write).into()), 1);
                request.fua = op == Op::Write;
                rig.run(request)
            };

            let failed = refusing(libc::SYS_fdatasync, libc::EIO, || make_stable(&claim, first));
            assert_eq!(failed, Err(Error::SyncFailed));
            // On this thread the kernel would say that all is well.
            assert_eq!(make_stable(&claim, Op::Flush), Err(Error::SyncFailed));
            assert_eq!(make_stable(&claim, Op::Write), Err(Error::SyncFailed));

            drop((device, claim));
            assert_eq!(rig(&writer(&image.open().unwrap())).run(Request::flush()), Ok(()));
        }
    }
}

/// A sync that began before a write ended may not cover it.
#[test]
fn a_flush_does_not_ride_on_a_sync_that_has_begun() {
    let image = Image::new();
    let mut rig = rig(&writer(&image.create(MIB).unwrap()));
    for tag in 0..3 {
        let mut flush = Request::flush();
        flush.tag = tag;
        rig.start(flush);
    }
    // The second sync starts in this poll, so its end cannot be seen before the next turn.
    rig.wait();
    assert_eq!(rig.completion().request.tag, 0);
    assert!(rig.take_completion().is_none());
    assert_eq!(rig.completion().request.tag + rig.completion().request.tag, 1 + 2);
}

#[test]
fn a_failed_write_says_why_and_the_next_one_works() {
    let image = Image::new();
    let claim = writer(&image.create(MIB).unwrap());
    // A filter does not see what goes through io_uring.
    let write = || {
        let mut rig = Rig::new(&claim, Engine::Epoll);
        rig.run(rig.request(Op::Write, blocks(0..1), 1))
    };
    for (errno, error) in [
        (libc::ENOSPC, Error::NoSpace),
        (libc::EDQUOT, Error::NoSpace),
        (libc::EROFS, Error::ReadOnly),
        (libc::EIO, Error::Media),
        (libc::EINVAL, Error::Media),
    ] {
        assert_eq!(refusing(libc::SYS_pwrite64, errno, write), Err(error));
    }
    assert_eq!(write(), Ok(()));
}
