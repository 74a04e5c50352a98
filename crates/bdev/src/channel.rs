//! One core's handle on a device: the checks, holds and counting that all backends share.

use crate::emulation::{Next, Progress};
use crate::hold::{HoldId, Notice, Scope};
use crate::statistics::Counters;
use crate::{Access, BackendChannel, Claim, Completion, Error, Extent, Info, Op, Origin};
use crate::{Request, Submitted, WriteCache};
use ripstop_reactor::{LatchGuard, Loan, Receiver, Waker, mailbox};
use slab::Slab;
use std::collections::VecDeque;
use std::sync::Arc;

/// One core's handle on a device, from [`Claim::channel`].
///
/// Requests may complete in any order. Call [`poll`](Self::poll) after each wake, even with
/// nothing outstanding, because a [`Hold`](crate::Hold) waits for every channel to notice it.
/// Let the requests end before dropping it: they still run, but no hold waits for them.
pub struct Channel {
    backend: Box<dyn BackendChannel>,
    info: Info,
    writable: bool,
    waker: Waker,
    running: Slab<Running>,
    /// Later steps of running requests, for which the backend had no room.
    stalled: VecDeque<Request>,
    holds: Vec<(HoldId, Scope)>,
    notices: Receiver<Notice>,
    counters: Arc<Counters>,
    claim: Claim,
    key: usize,
}

struct Running {
    progress: Progress,
    /// The holds that wait for this request.
    awaited_by: Vec<LatchGuard>,
}

impl Channel {
    pub(crate) fn new(claim: Claim, backend: Box<dyn BackendChannel>, waker: &Waker) -> Self {
        let (sender, notices) = mailbox(waker);
        let counters = Arc::<Counters>::default();
        let (key, holds) = claim.device().register(sender, counters.clone());
        Self {
            backend,
            info: claim.device().info(),
            writable: claim.access() == Access::Write,
            waker: waker.clone(),
            running: Slab::new(),
            stalled: VecDeque::new(),
            holds,
            notices,
            counters,
            claim,
            key,
        }
    }

    /// The device's description.
    #[inline]
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Whether such a request, with a buffer of `length` bytes, would be accepted. A caller can
    /// ask before it gets the buffer.
    #[inline]
    pub fn check(&self, op: Op, extent: Extent, length: usize) -> Result<(), Error> {
        if op.modifies() && !self.writable {
            Err(Error::ReadOnly)
        } else if !extent.fits(self.info.size) {
            Err(Error::OutOfRange)
        } else if op.has_data() && self.info.block_size.bytes(extent.count) != length as u64 {
            Err(Error::WrongLength)
        } else {
            Ok(())
        }
    }

    /// Starts `request`.
    pub fn submit(&mut self, request: Request) -> Submitted {
        if let Err(error) = self.check(request.op, request.extent, request.buffer.len()) {
            return Submitted::Done(request.complete(Err(error)));
        }
        // A request that has started gets room before a new one does.
        if self.is_held(request.extent, request.origin) || !self.stalled.is_empty() {
            return Submitted::Busy(request);
        }
        let has_nothing_to_do = match request.op {
            Op::Flush => self.info.write_cache == WriteCache::None || self.info.read_only,
            _ => request.extent.count.0 == 0,
        };
        if has_nothing_to_do {
            return Submitted::Done(request.complete(Ok(())));
        }
        let (progress, first) = Progress::start(request, self.running.vacant_key(), &self.info);
        let submitted = match self.backend.submit(first) {
            Submitted::Busy(first) => return Submitted::Busy(progress.abandon(first)),
            submitted => submitted,
        };
        self.running.insert(Running { progress, awaited_by: Vec::new() });
        self.advance(submitted).map_or(Submitted::Pending, Submitted::Done)
    }

    /// The next request that has ended. After a wake, call this until it returns `None`.
    pub fn poll(&mut self) -> Option<Completion> {
        self.read_notices();
        while let Some(step) = self.backend.poll() {
            if let Some(completion) = self.advance(Submitted::Done(step)) {
                return Some(completion);
            }
        }
        for _ in 0..self.stalled.len() {
            let submitted = self.backend.submit(self.stalled.pop_front()?);
            if let Some(completion) = self.advance(submitted) {
                return Some(completion);
            }
        }
        None
    }

    /// Reads without a copy, if the device can. If not, for any reason, submit a request.
    #[inline]
    pub fn lend(&mut self, extent: Extent, origin: Origin) -> Option<Loan> {
        if !extent.fits(self.info.size) || extent.count.0 == 0 || self.is_held(extent, origin) {
            return None;
        }
        let loan = self.backend.lend(extent)?;
        self.counters.count(Op::Read, loan.len(), Ok(()));
        Some(loan)
    }

    /// Writes `data` from where it lies, if the device can finish at once. If not, for any
    /// reason, it returns false: submit a request.
    #[inline]
    pub fn write_now(&mut self, extent: Extent, data: &[u8], origin: Origin) -> bool {
        let written = self.check(Op::Write, extent, data.len()).is_ok()
            && !data.is_empty()
            && !self.is_held(extent, origin)
            && self.backend.write_now(extent, data);
        if written {
            self.counters.count(Op::Write, data.len(), Ok(()));
        }
        written
    }

    /// Runs a request's steps until one has to wait, or the request ends.
    fn advance(&mut self, mut submitted: Submitted) -> Option<Completion> {
        loop {
            let step = match submitted {
                Submitted::Done(step) => step,
                Submitted::Pending => return None,
                Submitted::Busy(step) => {
                    self.stalled.push_back(step);
                    return None;
                }
            };
            let key = step.request.tag;
            match self.running.get_mut(key)?.progress.next(step, &self.info, &self.waker) {
                Next::Step(step) => submitted = self.backend.submit(step),
                Next::End(result) => {
                    let request = self.running.remove(key).progress.request;
                    self.counters.count(request.op, request.buffer.len(), result);
                    return Some(request.complete(result));
                }
            }
        }
    }

    /// Reads the notices first, so that a hold binds from the moment that it is taken.
    #[inline]
    fn is_held(&mut self, extent: Extent, origin: Origin) -> bool {
        self.read_notices();
        self.holds.iter().any(|(_, scope)| scope.covers(extent, origin))
    }

    #[inline]
    fn read_notices(&mut self) {
        while let Some(notice) = self.notices.receive() {
            self.apply(notice);
        }
    }

    #[cold]
    fn apply(&mut self, notice: Notice) {
        match notice {
            Notice::Hold(id, scope, guard) => {
                self.holds.push((id, scope));
                for (_, running) in &mut self.running {
                    let request = &running.progress.request;
                    if scope.covers(request.extent, request.origin) {
                        running.awaited_by.push(guard.clone());
                    }
                }
            }
            Notice::Resize(size) => self.info.size = size,
            Notice::Release(id) => {
                self.holds.retain(|(held, _)| *held != id);
                self.waker.wake();
            }
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.claim.device().unregister(self.key);
    }
}
