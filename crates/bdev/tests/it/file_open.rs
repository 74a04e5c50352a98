//! Creating, locking and recognising files, and the sizes that devices accept.

use crate::seccomp::refusing;
use crate::support::{Image, MIB, ram, skip};
use ripstop_bdev::{BlockSize, Blocks, Device, FileOptions, OpenError};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

macro_rules! assert_fails {
    ($opened:expr, $error:pat) => {
        let opened = $opened;
        assert!(matches!(opened, Err($error)), "{opened:?}");
    };
}

#[test]
fn a_new_file_is_sparse_and_private() {
    let image = Image::new();
    let info = image.open_with(|options| options.create = Some(1 << 30)).unwrap().info();
    assert_eq!((info.block_size.get(), info.size), (512, Blocks(1 << 21)));
    let metadata = fs::metadata(&image.path).unwrap();
    assert_eq!((metadata.len(), metadata.mode() & 0o077), (1 << 30, 0));
    assert!(metadata.blocks() * 512 < MIB);
}

#[test]
fn an_existing_file_keeps_its_size_and_its_data() {
    let image = Image::new();
    fs::write(&image.path, [7; 4096 + 100]).unwrap();
    for wanted in [512, MIB] {
        assert_eq!(image.create(wanted).unwrap().info().size, Blocks(8));
        assert_eq!(fs::read(&image.path).unwrap(), [7; 4096 + 100]);
    }
}

#[test]
fn an_empty_file_is_given_the_size() {
    let image = Image::new();
    File::create(&image.path).unwrap();
    assert_fails!(image.open(), OpenError::BadSize { bytes: 0, .. });
    assert_eq!(image.create(MIB).unwrap().info().bytes(), MIB);
}

#[test]
fn a_file_shorter_than_a_block_is_refused_and_left_alone() {
    let image = Image::new();
    fs::write(&image.path, "notes").unwrap();
    assert_fails!(image.create(MIB), OpenError::BadSize { bytes: 5, .. });
    assert_eq!(fs::read(&image.path).unwrap(), b"notes");
}

#[test]
fn a_failed_creation_leaves_nothing() {
    let image = Image::new();
    let nothing_is_left = || fs::read_dir(&image.folder).unwrap().next().is_none();
    for (bytes, block_size) in [(0, 512), (511, 512), (1000, 512), (512, 4096)] {
        assert_fails!(image.create_in_blocks(bytes, block_size), OpenError::BadSize { .. });
        assert!(nothing_is_left());
    }
    assert_fails!(image.create(1 << 63), OpenError::TooLarge(_));
    assert!(nothing_is_left());
    assert_fails!(refusing(libc::SYS_fsync, libc::EIO, || image.create(MIB)), OpenError::Io(_));
    assert!(nothing_is_left());

    assert_fails!(image.open(), OpenError::Missing);
    let read_only =
        |options: &mut FileOptions| (options.create, options.read_only) = (Some(MIB), true);
    assert_fails!(image.open_with(read_only), OpenError::Missing);
    assert!(nothing_is_left());
}

#[test]
fn a_path_that_cannot_be_an_image_says_why() {
    let mut image = Image::new();
    // Root may open anything, so the refusal is staged.
    assert_fails!(
        refusing(libc::SYS_openat, libc::EACCES, || image.create(MIB)),
        OpenError::Denied(_)
    );

    let (fifo, mode) = (rustix::fs::FileType::Fifo, rustix::fs::Mode::RWXU);
    rustix::fs::mknodat(rustix::fs::CWD, &image.path, fifo, mode, 0).unwrap();
    assert_fails!(image.open_read_only(), OpenError::WrongKind);
    image.path = image.folder.path().into();
    assert_fails!(image.open(), OpenError::WrongKind);
    image.path.push("absent/disk.img");
    assert_fails!(image.create(MIB), OpenError::MissingFolder);
}

#[test]
fn a_mistyped_disk_does_not_become_a_file() {
    let mut options = FileOptions::default();
    options.create = Some(MIB);
    // Without its folder it cannot be created even if the guard fails.
    assert_fails!(Device::file("/dev/no-such-folder/disk", options), OpenError::Missing);
}

#[test]
fn a_writer_and_anyone_else_exclude_each_other_after_two_seconds() {
    thread::scope(|scope| {
        for (first_reads, second_reads) in [(false, false), (false, true), (true, false)] {
            scope.spawn(move || {
                let image = Image::new();
                fs::write(&image.path, [0; 512]).unwrap();
                let open = |reads| image.open_with(|options| options.read_only = reads);
                let _first = open(first_reads).unwrap();
                let start = Instant::now();
                assert_fails!(open(second_reads), OpenError::Locked);
                assert!(start.elapsed() >= Duration::from_secs(2));
                assert!(image.path.exists());
            });
        }
    });
}

#[test]
fn a_lock_that_is_released_in_time_is_taken() {
    let image = Image::new();
    let first = image.create(MIB).unwrap();
    thread::spawn(|| {
        thread::sleep(Duration::from_millis(50));
        drop(first);
    });
    assert!(image.open().is_ok());
}

#[test]
fn readers_share_a_file() {
    let image = Image::new();
    image.create(MIB).unwrap();
    let readers = [image.open_read_only().unwrap(), image.open_read_only().unwrap()];
    assert!(readers.iter().all(|reader| reader.info().read_only));
}

/// Whether a direct read of one block, at an odd block, works in this folder.
fn direct_works(image: &Image, block_size: usize) -> bool {
    let mut memory = vec![0; 3 * block_size];
    let start = memory.as_ptr().align_offset(block_size);
    fs::write(&image.path, &memory).unwrap();
    let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(&image.path);
    let block = &mut memory[start..][..block_size];
    file.and_then(|file| file.read_exact_at(block, block_size as u64)).is_ok()
}

#[test]
fn io_is_direct_where_it_works() {
    let image = Image::new();
    let preferred = fs::metadata(&image.folder).unwrap().blksize();
    if preferred > 4096 || !direct_works(&image, 4096) {
        return skip("this file system has no direct I/O in blocks of 4096");
    }
    let _device = image.create_in_blocks(MIB, 4096).unwrap();
    assert!(image.is_direct());
}

/// A file system in memory names no alignment, so its page is taken for one.
#[test]
fn io_is_buffered_where_the_alignment_exceeds_the_block() {
    let Ok(image) = Image::under(Path::new("/dev/shm")) else { return skip("no /dev/shm") };
    let _device = image.create_in_blocks(MIB, 512).unwrap();
    assert!(!image.is_direct());
}

#[test]
fn a_files_identity_follows_it_and_no_other() {
    let mut image = Image::new();
    let id = image.create(MIB).unwrap().info().id;
    assert_eq!(image.open_read_only().unwrap().info().id, id);

    let old_path = image.path.clone();
    image.path.set_file_name("renamed.img");
    fs::rename(&old_path, &image.path).unwrap();
    fs::write(&image.path, [1; 8192]).unwrap();
    assert_eq!(image.create_in_blocks(MIB, 4096).unwrap().info().id, id);

    fs::copy(&image.path, &old_path).unwrap();
    assert_ne!(Device::file(old_path, FileOptions::default()).unwrap().info().id, id);
}

#[test]
fn a_file_that_is_made_again_has_a_new_identity() {
    let image = Image::new();
    let id = image.create(MIB).unwrap().info().id;
    if fs::metadata(&image.path).unwrap().created().is_err() {
        return skip("this file system keeps no birth times");
    }
    // The inode number is often the same, and birth times advance only with the kernel's tick.
    thread::sleep(Duration::from_millis(25));
    fs::remove_file(&image.path).unwrap();
    assert_ne!(image.create(MIB).unwrap().info().id, id);
}

#[test]
fn each_ram_disk_has_a_new_identity() {
    assert_ne!(ram().info().id, ram().info().id);
}

#[test]
fn memory_devices_refuse_bad_sizes() {
    for (bytes, block_size) in [(0, 512), (513, 512), (2048, 4096), (u64::MAX, 512)] {
        let block_size = BlockSize::new(block_size).unwrap();
        assert_fails!(Device::ram(bytes, block_size), OpenError::BadSize { .. });
        assert_fails!(Device::null(bytes, block_size), OpenError::BadSize { .. });
    }
    for bytes in [1 << 62, u64::MAX - 511] {
        assert_fails!(Device::ram(bytes, BlockSize::DEFAULT), OpenError::TooLarge(_));
    }
    assert_eq!([0, 256, 520, 1 << 17].map(BlockSize::new), [None; 4]);
}

#[test]
fn patience_says_how_long_a_lock_is_waited_for() {
    let image = Image::new();
    let first = image.create(MIB).unwrap();
    thread::scope(|scope| {
        // The lock is released well within the default patience.
        let (tried, has_tried) = std::sync::mpsc::channel::<()>();
        scope.spawn(move || {
            has_tried.recv_timeout(Duration::from_millis(1500)).ok();
            drop(first);
        });
        let hasty = image.open_with(|options| options.patience = Duration::ZERO);
        drop(tried);
        assert_fails!(hasty, OpenError::Locked);
        image.open_with(|options| options.patience = Duration::MAX).unwrap();
    });
}
