//! How much buffer memory a queue may hold.
//!
//! Each queue has a reserve of its own, enough for the largest command. Beyond that it borrows
//! from its host's share of the core. A queue therefore never waits for another to let go: if it
//! is refused, it holds something itself, and tries again when that is released.

use crate::Limits;
use ripstop_bdev::Origin;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Enough that a queue of small commands never has to borrow.
const MIN_RESERVE: usize = 1 << 20;

/// What the queues of one core have borrowed.
pub(crate) struct Lender {
    limits: Limits,
    total: usize,
    by_host: BTreeMap<Origin, Share>,
}

#[derive(Default)]
struct Share {
    borrowed: usize,
    queues: usize,
}

impl Lender {
    pub fn new(limits: Limits) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self { limits, total: 0, by_host: BTreeMap::new() }))
    }
}

/// One queue's account.
pub(crate) struct Budget {
    lender: Rc<RefCell<Lender>>,
    host: Origin,
    reserve: usize,
    borrowed: usize,
}

impl Budget {
    pub fn new(lender: &Rc<RefCell<Lender>>, host: Origin, max_transfer: u32) -> Self {
        lender.borrow_mut().by_host.entry(host).or_default().queues += 1;
        let reserve = MIN_RESERVE.max(max_transfer as usize);
        Self { lender: lender.clone(), host, reserve, borrowed: 0 }
    }

    /// Asks to hold `bytes` in all, and says whether that is allowed. Holding less always is.
    #[inline]
    pub fn resize(&mut self, bytes: usize) -> bool {
        let wanted = bytes.saturating_sub(self.reserve);
        wanted == self.borrowed || self.borrow(wanted)
    }

    fn borrow(&mut self, wanted: usize) -> bool {
        let lender = &mut *self.lender.borrow_mut();
        let share = lender.by_host.entry(self.host).or_default();
        let [by_host, total] =
            [share.borrowed, lender.total].map(|sum| sum - self.borrowed + wanted);
        let fits = by_host <= lender.limits.host_buffers && total <= lender.limits.core_buffers;
        if fits {
            (self.borrowed, share.borrowed, lender.total) = (wanted, by_host, total);
        }
        fits
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.resize(0);
        let by_host = &mut self.lender.borrow_mut().by_host;
        let share = by_host.entry(self.host).or_default();
        share.queues -= 1;
        if share.queues == 0 {
            by_host.remove(&self.host);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_host_gets_its_share_and_a_queue_always_its_reserve() {
        let lender = Lender::new(Limits {
            host_buffers: 4 * MIB,
            core_buffers: 6 * MIB,
            ..Limits::default()
        });
        let [mut first, mut sibling, mut other] =
            [1, 1, 2].map(|host| Budget::new(&lender, Origin(host), 8192));
        assert!(!first.resize(5 * MIB + 1) && first.resize(5 * MIB));
        assert!(!sibling.resize(MIB + 1) && sibling.resize(MIB));
        assert!(!other.resize(3 * MIB + 1) && other.resize(3 * MIB));
        drop(first);
        assert!(sibling.resize(5 * MIB));
        drop((sibling, other));
        assert!(lender.borrow().by_host.is_empty() && lender.borrow().total == 0);
    }
}
