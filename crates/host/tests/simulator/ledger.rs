//! What each block holds, and what the promises allow it to hold.
//!
//! Every write has its own version, from which its bytes follow. No two requests touch a block at
//! once, so there is one right answer except after a write that failed. The disk reports here
//! too, which catches a late write when it lands, whether or not anybody reads it.

use crate::chance::note;
use ripstop_bdev::{Extent, Info};
use std::ops::Range;

/// Names the contents of a write.
pub type Version = u64;
pub const ZEROES: Version = 0;

pub fn lbas(extent: Extent) -> Range<usize> {
    let index = |number: u64| usize::try_from(number).unwrap();
    index(extent.start.0)..index(extent.start.0 + extent.count.0)
}

/// Writes what `version` puts into the block at `lba`.
pub fn fill(block: &mut [u8], lba: usize, version: Version) {
    let step = version.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_mul(2 * lba as u64 + 1);
    let mut word = version;
    for bytes in block.as_chunks_mut().0 {
        *bytes = word.to_le_bytes();
        word = word.wrapping_add(step);
    }
}

/// The version in a block, all of which must be right for `lba`.
pub fn recognise(block: &[u8], lba: usize) -> Version {
    let version = Version::from_le_bytes(*block.first_chunk().unwrap());
    let mut expected = vec![0; block.len()];
    fill(&mut expected, lba, version);
    assert!(block == expected, "the data of block {lba} is damaged or misplaced");
    version
}

#[derive(Clone, Default)]
struct Block {
    on_disk: Version,
    /// Which landing put it there. Zero if it went straight to stable media.
    landing: u64,
    /// What the host last knew it to hold.
    known: Version,
    /// The writes since then: the one that is outstanding, and those that failed.
    unsettled: Vec<Version>,
    is_busy: bool,
    /// The disk has failed a part of the request that has it.
    has_failed: bool,
}

pub struct Ledger {
    blocks: Vec<Block>,
    last_version: Version,
    landings: u64,
    /// The landings up to this one are stable.
    flushed: u64,
}

/// The landing of each block that a flush must cover.
pub type Debt = Vec<(usize, u64)>;

/// The host's side.
impl Ledger {
    pub fn new(disk: &Info) -> Self {
        let blocks = vec![Block::default(); disk.size.0.try_into().unwrap()];
        Self { blocks, last_version: ZEROES, landings: 0, flushed: 0 }
    }

    pub fn new_version(&mut self) -> Version {
        self.last_version += 1;
        self.last_version
    }

    /// How many blocks at the start of `extent` no request has.
    pub fn free_run(&self, extent: Extent) -> u64 {
        self.blocks[lbas(extent)].iter().take_while(|block| !block.is_busy).count() as u64
    }

    /// What the blocks hold, unless a failed write has left that open.
    pub fn certain(&self, extent: Extent) -> Option<Vec<Version>> {
        let certain = |block: &Block| block.unsettled.is_empty().then_some(block.known);
        self.blocks[lbas(extent)].iter().map(certain).collect()
    }

    pub fn begin(&mut self, extent: Extent, writes: Option<Version>) {
        for block in &mut self.blocks[lbas(extent)] {
            block.is_busy = true;
            block.unsettled.extend(writes);
        }
    }

    /// Frees the blocks of a request, and says whether the disk failed any of them.
    pub fn end(&mut self, extent: Extent) -> bool {
        self.blocks[lbas(extent)].iter_mut().fold(false, |has_failed, block| {
            block.is_busy = false;
            has_failed | std::mem::take(&mut block.has_failed)
        })
    }

    pub fn written(&mut self, lba: usize, version: Version, fua: bool) {
        let block = &mut self.blocks[lba];
        assert_eq!(block.on_disk, version, "block {lba} lacks a write that was acknowledged");
        assert!(!fua || block.landing <= self.flushed, "block {lba} is not stable after FUA");
        block.known = version;
        block.unsettled.clear();
    }

    /// A read settles whether the writes that failed have happened.
    pub fn read(&mut self, lba: usize, version: Version) {
        let Block { known, unsettled, .. } = &mut self.blocks[lba];
        assert!(
            version == *known || unsettled.contains(&version),
            "block {lba} reads as version {version}, not {known} or one of {unsettled:?}"
        );
        *known = version;
        unsettled.clear();
    }

    /// What a flush that starts now must make stable.
    pub fn debt(&self) -> Debt {
        let settled = self.blocks.iter().enumerate().filter(|(_, it)| it.unsettled.is_empty());
        settled.map(|(lba, block)| (lba, block.landing)).collect()
    }

    pub fn check_paid(&self, debt: &Debt) {
        for &(lba, landing) in debt {
            let is_replaced = self.blocks[lba].landing != landing;
            assert!(landing <= self.flushed || is_replaced, "a flush has missed block {lba}");
        }
    }
}

/// The disk's side.
impl Ledger {
    pub fn on_disk(&self, lba: usize) -> Version {
        self.blocks[lba].on_disk
    }

    pub fn land(&mut self, lba: usize, version: Version, is_stable: bool) {
        let block = &mut self.blocks[lba];
        assert!(
            block.unsettled.contains(&version),
            "version {version} lands on block {lba} after the host was told that it holds {}",
            block.known
        );
        if version != ZEROES && version == block.on_disk {
            note("block written again", format_args!("{lba}"));
        }
        self.landings += 1;
        (block.on_disk, block.landing) = (version, if is_stable { 0 } else { self.landings });
    }

    pub fn fail(&mut self, extent: Extent) {
        self.blocks[lbas(extent)].iter_mut().for_each(|block| block.has_failed = block.is_busy);
    }

    pub fn landings(&self) -> u64 {
        self.landings
    }

    pub fn flush(&mut self, landings: u64) {
        self.flushed = self.flushed.max(landings);
    }
}
