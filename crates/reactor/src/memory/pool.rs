//! One core's supply of buffers.

use super::Buffer;
use super::region::Region;
use std::alloc::{Layout, handle_alloc_error};
use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

const SMALLEST_BLOCK: usize = 4096;
const REGION_SIZE: usize = 32 << 20;
/// A pool of up to this size is never worth giving back.
const KEPT_WHEN_IDLE: usize = 4 << 20;
const TRIM_PERIOD: Duration = Duration::from_secs(1);

/// A page-aligned piece of a region, whose size is a power of two.
pub(super) struct Block {
    pub address: *mut u8,
    pub pool: Weak<Pool>,
    size: usize,
    _region: Rc<Region>,
}

/// Blocks by size, the last one returned first so that it is still in the cache.
///
/// The pool grows on demand and sets no limit: its users bound what they take.
#[derive(Default)]
pub(crate) struct Pool(RefCell<State>);

#[derive(Default)]
struct State {
    /// Indexed by the logarithm of the size.
    free: Vec<Vec<Rc<Block>>>,
    /// The newest region, and how much of it has been cut into blocks.
    region: Option<(Rc<Region>, usize)>,
    total_bytes: usize,
    lent_bytes: usize,
    /// The most that was lent since the last look at whether to trim.
    peak_bytes: usize,
    next_trim: Option<Instant>,
}

impl Pool {
    #[inline]
    pub fn take(self: &Rc<Self>, length: usize) -> Buffer {
        let size = length.next_power_of_two().max(SMALLEST_BLOCK);
        let state = &mut *self.0.borrow_mut();
        state.lent_bytes += size;
        state.peak_bytes = state.peak_bytes.max(state.lent_bytes);
        let free = state.free.get_mut(size.ilog2() as usize).and_then(Vec::pop);
        Buffer::new(free.unwrap_or_else(|| state.cut(size, Rc::downgrade(self))), length)
    }

    #[inline]
    pub(super) fn give_back(&self, block: Rc<Block>) {
        let state = &mut *self.0.borrow_mut();
        state.lent_bytes -= block.size;
        state.free[block.size.ilog2() as usize].push(block);
    }

    #[cfg(feature = "simulation")]
    pub fn lent_bytes(&self) -> usize {
        self.0.borrow().lent_bytes
    }

    /// Returns the memory to the kernel if little of it was needed lately. Says when to call again.
    pub fn trim(&self, now: Instant) -> Option<Instant> {
        let state = &mut *self.0.borrow_mut();
        if state.total_bytes <= KEPT_WHEN_IDLE || state.lent_bytes > 0 {
            return None;
        }
        if state.next_trim.is_none_or(|next| next <= now) {
            if state.peak_bytes <= KEPT_WHEN_IDLE / 4 {
                *state = State::default();
                return None;
            }
            state.peak_bytes = 0;
            state.next_trim = Some(now + TRIM_PERIOD);
        }
        state.next_trim
    }
}

impl State {
    #[cold]
    fn cut(&mut self, size: usize, pool: Weak<Pool>) -> Rc<Block> {
        self.region.take_if(|(region, used)| region.len() - *used < size);
        let (region, used) = self.region.get_or_insert_with(|| {
            // Like any allocation in Rust, this one ends the process if it fails.
            let region = Region::new(size.max(REGION_SIZE))
                .unwrap_or_else(|_| handle_alloc_error(Layout::new::<[u8; REGION_SIZE]>()));
            (Rc::new(region), 0)
        });
        let address = region.at(&(*used..*used + size));
        *used += size;
        self.total_bytes += size;
        self.free.resize_with(self.free.len().max(size.ilog2() as usize + 1), Vec::new);
        Rc::new(Block { address, pool, size, _region: region.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_returned_block_is_used_again() {
        let pool = Rc::<Pool>::default();
        let address = pool.take(5000).as_ptr();
        assert_eq!(address.addr() % 4096, 0);
        assert_eq!(pool.take(8192).as_ptr(), address);
    }

    #[test]
    fn memory_goes_back_to_the_kernel_after_a_quiet_period() {
        let pool = Rc::<Pool>::default();
        let burst: Vec<_> = (0..40).map(|_| pool.take(1 << 20)).collect();
        let start = Instant::now();
        assert_eq!(pool.trim(start), None);
        drop(burst);
        let next = pool.trim(start).unwrap();
        assert_eq!(pool.0.borrow().total_bytes, 40 << 20);
        assert_eq!(pool.trim(next), None);
        assert_eq!(pool.0.borrow().total_bytes, 0);
    }

    #[test]
    fn writing_to_a_shared_buffer_leaves_the_other_alone() {
        let pool = Rc::<Pool>::default();
        let mut first = pool.take(8);
        first.copy_from_slice(b"abcdefgh");
        let second = first.slice(2..5);
        assert_eq!(second.as_ptr(), first[2..].as_ptr());
        first[3] = b'!';
        assert_eq!((&*first, &*second), (&b"abc!efgh"[..], &b"cde"[..]));
        drop((first, second));
        assert_eq!(pool.0.borrow().lent_bytes, 0);
    }
}
