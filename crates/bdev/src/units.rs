//! Block addresses, counts and sizes, kept apart from each other and from bytes.

use crate::OpenError;
use std::fmt;
use std::ops::Range;

/// The address of a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lba(pub u64);

/// A number of blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blocks(pub u64);

/// A run of blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// The first block.
    pub start: Lba,
    /// How many there are.
    pub count: Blocks,
}

impl Extent {
    /// The `count` blocks from `start`.
    #[inline]
    pub fn new(start: Lba, count: Blocks) -> Self {
        Self { start, count }
    }

    /// Whether it lies within a device of `size` blocks.
    #[inline]
    pub fn fits(self, size: Blocks) -> bool {
        self.start.0.checked_add(self.count.0).is_some_and(|end| end <= size.0)
    }

    /// Whether the two have a block in common.
    pub fn overlaps(self, other: Self) -> bool {
        let end = |extent: Self| extent.start.0.saturating_add(extent.count.0);
        self.start.0.max(other.start.0) < end(self).min(end(other))
    }

    /// The first `limit` blocks, or all if there are fewer, and the rest.
    pub fn split(self, limit: Blocks) -> (Self, Self) {
        let head = self.count.min(limit);
        let rest = Self::new(Lba(self.start.0 + head.0), Blocks(self.count.0 - head.0));
        (Self::new(self.start, head), rest)
    }
}

/// The size of a block: a power of two from 512 bytes to 64 KiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockSize {
    shift: u8,
}

impl BlockSize {
    /// 512 bytes, which every host accepts.
    pub const DEFAULT: Self = Self { shift: 9 };

    /// The block size of `bytes`, if that is one.
    pub fn new(bytes: u64) -> Option<Self> {
        (9..=16).find(|shift| 1 << shift == bytes).map(|shift| Self { shift })
    }

    /// The size in bytes.
    #[inline]
    pub fn get(self) -> usize {
        1 << self.shift
    }

    /// The logarithm of the size.
    pub fn shift(self) -> u8 {
        self.shift
    }

    /// How many bytes `count` blocks hold.
    #[inline]
    pub fn bytes(self, count: Blocks) -> u64 {
        count.0 << self.shift
    }

    /// How many whole blocks `bytes` hold.
    #[inline]
    pub fn blocks(self, bytes: u64) -> Blocks {
        Blocks(bytes >> self.shift)
    }

    /// The size of a new device of `bytes`, which must be one or more whole blocks.
    pub(crate) fn whole_blocks(self, bytes: u64) -> Result<Blocks, OpenError> {
        Some(self.blocks(bytes))
            .filter(|&blocks| blocks.0 > 0 && self.bytes(blocks) == bytes)
            .ok_or(OpenError::BadSize { bytes, block_size: self })
    }

    /// The bytes of an extent that fits its device.
    #[inline]
    pub fn range(self, extent: Extent) -> Range<u64> {
        let start = extent.start.0 << self.shift;
        start..start + self.bytes(extent.count)
    }
}

impl fmt::Display for BlockSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
