//! Keeps `copy` and `perf` from overwriting somebody's data by mistake.

use anyhow::{Context, ensure};
use ripstop_bdev::{BlockingChannel, Claim, Lba};
use std::fmt::Display;

/// Partition tables, file systems and RAID labels all leave marks this close to an end.
const EDGE_BYTES: usize = 1 << 20;

/// Fails unless the first and the last MiB hold only zeroes and what `perf` writes.
pub fn ensure_expendable(name: &impl Display, claim: &Claim) -> anyhow::Result<()> {
    let mut channel = BlockingChannel::new(claim)?;
    let info = *channel.info();
    let mut edge = vec![0; usize::try_from(info.bytes()).unwrap_or(usize::MAX).min(EDGE_BYTES)];
    let last = Lba(info.size.0 - info.block_size.blocks(edge.len() as u64).0);
    for (which, start) in [("first", Lba(0)), ("last", last)] {
        channel.read(start, &mut edge).with_context(|| format!("cannot read {name}"))?;
        ensure!(
            ripstop_bench::is_blank_or_pattern(&edge),
            "{name} holds data in its {which} MiB; add --force to overwrite it"
        );
    }
    Ok(())
}
