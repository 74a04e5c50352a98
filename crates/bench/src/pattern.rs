//! What a load writes. Each sector says who wrote it, where and when, so that a wrong one can be
//! explained, and so that a disk which holds nothing else can be overwritten without asking.

use std::fmt;

pub(crate) const SECTOR: usize = 512;
const MAGIC: [u8; 8] = *b"ripstop!";

/// Whether each sector of `data` is all zeroes or was written by a load.
pub fn is_blank_or_pattern(data: &[u8]) -> bool {
    data.chunks(SECTOR)
        .all(|sector| sector.starts_with(&MAGIC) || sector.iter().all(|&byte| byte == 0))
}

/// What makes a sector's content.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// Differs from job to job.
    pub run: u64,
    /// Its place on the device, in bytes.
    pub offset: u64,
    /// How often the job has written it.
    pub generation: u64,
}

/// What is wrong with a sector that was read back.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Damage {
    Lost,
    Misplaced { from: u64 },
    Stale { found: u64, expected: u64 },
    Corrupt,
}

impl Stamp {
    /// Fills `data` with this sector and those that follow it.
    pub fn write(self, data: &mut [u8]) {
        for (sector, stamp) in data.as_chunks_mut().0.iter_mut().zip(self.onwards()) {
            *sector = stamp.sector();
        }
    }

    /// Finds the first sector of `data` that is not what [`write`](Self::write) makes, and its offset.
    pub fn check(self, data: &[u8]) -> Option<(u64, Damage)> {
        let mut sectors = data.as_chunks::<SECTOR>().0.iter().zip(self.onwards());
        let (sector, expected) = sectors.find(|(sector, stamp)| **sector != stamp.sector())?;
        let [run, offset, generation] =
            [1, 2, 3].map(|word| u64::from_le_bytes(sector.as_chunks().0[word]));
        let found = Self { run, offset, generation };
        let damage = if run != self.run && !sector.ends_with(&expected.sector()[SECTOR - 8..]) {
            Damage::Lost
        } else if *sector != found.sector() {
            Damage::Corrupt
        } else if offset != expected.offset {
            Damage::Misplaced { from: offset }
        } else {
            Damage::Stale { found: generation, expected: self.generation }
        };
        Some((expected.offset, damage))
    }

    fn onwards(self) -> impl Iterator<Item = Self> {
        (self.offset..).step_by(SECTOR).map(move |offset| Self { offset, ..self })
    }

    /// The stamp, and then noise that depends on it and that no device can compress.
    fn sector(self) -> [u8; SECTOR] {
        let mut sector = [0; SECTOR];
        let (head, noise) = sector.split_at_mut(32);
        let words = [
            MAGIC,
            self.run.to_le_bytes(),
            self.offset.to_le_bytes(),
            self.generation.to_le_bytes(),
        ];
        head.copy_from_slice(words.as_flattened());
        fastrand::Rng::with_seed(self.run ^ self.offset ^ self.generation.reverse_bits())
            .fill(noise);
        sector
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lost => f.write_str("lost: it holds nothing that this run wrote"),
            Self::Misplaced { from } => {
                write!(f, "misplaced: it holds what was written to byte {from}")
            }
            Self::Stale { found, expected } => {
                write!(f, "stale: it holds write {found}, not write {expected}")
            }
            Self::Corrupt => f.write_str("corrupt: it holds only a part of what was written"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAMP: Stamp = Stamp { run: 7, offset: 4096, generation: 3 };

    /// What is found when the second of two sectors is changed.
    fn damage(change: impl FnOnce(&mut [u8])) -> Option<(u64, Damage)> {
        let mut data = [0; 2 * SECTOR];
        STAMP.write(&mut data);
        change(&mut data[SECTOR..]);
        STAMP.check(&data)
    }

    #[test]
    fn each_kind_of_damage_is_named() {
        let second = Stamp { offset: 4608, ..STAMP };
        assert_eq!(damage(|_| {}), None);
        assert_eq!(damage(|sector| sector.fill(0)), Some((4608, Damage::Lost)));
        assert_eq!(
            damage(|sector| Stamp { run: 8, ..second }.write(sector)),
            Some((4608, Damage::Lost))
        );
        assert_eq!(
            damage(|sector| STAMP.write(sector)),
            Some((4608, Damage::Misplaced { from: 4096 }))
        );
        let stale = Damage::Stale { found: 2, expected: 3 };
        assert_eq!(
            damage(|sector| Stamp { generation: 2, ..second }.write(sector)),
            Some((4608, stale))
        );
        for byte in [0, 8, 16, 24, 300, 511] {
            assert_eq!(damage(|sector| sector[byte] ^= 1), Some((4608, Damage::Corrupt)), "{byte}");
        }
    }

    #[test]
    fn one_foreign_byte_is_somebodys_data() {
        let mut data = [0; 3 * SECTOR];
        STAMP.write(&mut data[..SECTOR]);
        assert!(is_blank_or_pattern(&data));
        data[3 * SECTOR - 1] = 1;
        assert!(!is_blank_or_pattern(&data));
    }
}
