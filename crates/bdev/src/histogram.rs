//! How the latencies of requests are spread.

use crate::Op;
use std::mem::discriminant;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a histogram counts, and how finely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistogramConfig {
    /// Counts only requests of this kind, whatever its fields say. By default it counts all.
    pub only: Option<Op>,
    /// Each doubling of the latency has 2 to this power buckets: from 1 to 10, and 7 by default.
    pub granularity: u8,
}

impl Default for HistogramConfig {
    fn default() -> Self {
        Self { only: None, granularity: 7 }
    }
}

/// How many requests took how long to end, whether or not they succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Histogram {
    /// That of its [`HistogramConfig`], brought into range.
    pub granularity: u8,
    /// `65 - granularity` ranges of `2^granularity` buckets each, as SPDK lays them out. A bucket
    /// is one nanosecond wide in the first two ranges, and twice as wide in each further one.
    pub counts: Vec<u64>,
}

impl Histogram {
    /// The nanoseconds that each bucket covers, and its count, from the shortest time up.
    pub fn buckets(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        (0..).zip(&self.counts).map(|(index, &count)| (span(index, self.granularity), count))
    }
}

/// A time keeps its leading `granularity + 1` bits, and the number that it loses picks the range.
fn bucket(time: u64, granularity: u8) -> u64 {
    let lost = (time | 1).ilog2().saturating_sub(granularity.into());
    (u64::from(lost) << granularity) + (time >> lost)
}

fn span(bucket: u64, granularity: u8) -> Range<u64> {
    let lost = (bucket >> granularity).saturating_sub(1);
    let start = (bucket - (lost << granularity)) << lost;
    start..start.saturating_add(1 << lost)
}

/// One thread's share of a histogram. Only that thread counts in it.
pub(crate) struct Recorder {
    config: HistogramConfig,
    counts: Box<[AtomicU64]>,
}

impl Recorder {
    pub fn new(mut config: HistogramConfig) -> Self {
        config.granularity = config.granularity.clamp(1, 10);
        let buckets = 0..=bucket(u64::MAX, config.granularity);
        Self { config, counts: buckets.map(|_| AtomicU64::new(0)).collect() }
    }

    pub fn record(&self, op: Op, nanoseconds: u64) {
        if self.config.only.is_none_or(|only| discriminant(&only) == discriminant(&op))
            && let Ok(index) = usize::try_from(bucket(nanoseconds, self.config.granularity))
        {
            self.counts[index].store(self.counts[index].load(Relaxed) + 1, Relaxed);
        }
    }

    /// Adds what `other` has counted. Nobody else may be counting in `self`.
    pub fn absorb(&self, other: &Self) {
        for (ours, theirs) in self.counts.iter().zip(&other.counts) {
            ours.store(ours.load(Relaxed) + theirs.load(Relaxed), Relaxed);
        }
    }

    pub fn read(&self) -> Histogram {
        let counts = self.counts.iter().map(|count| count.load(Relaxed)).collect();
        Histogram { granularity: self.config.granularity, counts }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buckets_cover_every_time_once() {
        for granularity in 1..=10 {
            let histogram = Recorder::new(HistogramConfig { only: None, granularity }).read();
            assert_eq!(histogram.counts.len(), usize::from(65 - granularity) << granularity);
            let mut end = 0;
            for (index, (span, _)) in (0..).zip(histogram.buckets()) {
                assert_eq!(span.start, end);
                let edges = [span.start, span.end - 1];
                assert_eq!(edges.map(|time| bucket(time, granularity)), [index; 2]);
                end = span.end;
            }
            assert_eq!(end, u64::MAX);
        }
    }

    #[test]
    fn buckets_widen_from_the_third_range_on() {
        let spans = [0, 127, 128, 255, 256, 383, 384, 5 * 128 + 3].map(|bucket| span(bucket, 7));
        let expected =
            [0..1, 127..128, 128..129, 255..256, 256..258, 510..512, 512..516, 2096..2112];
        assert_eq!(spans, expected);
    }
}
