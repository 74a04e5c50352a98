//! A disk with a volatile cache, which a test can stall, fail and cut the power of.

use super::PATIENCE;
use crate::{Backend, BackendChannel, BlockSize, Completion, Device, Error, Extent, Info, Op};
use crate::{Origin, Request, Submitted, Uuid, WriteCache};
use parking_lot::{Condvar, Mutex};
use ripstop_reactor::{Receiver, Sender, Waker, mailbox};
use slab::Slab;
use std::ops::Range;
use std::sync::Arc;
use std::{io, mem};

/// The controls of a disk in memory. Clones control the same disk, from any thread.
///
/// The disk only reads, writes and flushes, so the rest is emulated. A request takes effect when
/// it is submitted or, if it is stalled, when it is resumed. It always completes through `poll`.
///
/// ```
/// use ripstop_bdev::testing::TestDisk;
/// use ripstop_bdev::{Access, BlockingChannel, Lba};
///
/// let disk = TestDisk::new(1 << 20);
/// let mut channel = BlockingChannel::new(&disk.device().claim(Access::Write, "a test")?)?;
/// channel.write(Lba(0), &[1; 512])?;
/// channel.flush()?;
/// channel.write(Lba(0), &[2; 512])?;
/// assert_eq!(disk.current(0..512), [2; 512]);
/// disk.cut_power();
/// assert_eq!(disk.current(0..512), [1; 512]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct TestDisk {
    device: Device,
    shared: Arc<Shared>,
}

/// A read, write or flush as the disk saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    /// What it does.
    pub op: Op,
    /// To which blocks.
    pub extent: Extent,
    /// Whose it is.
    pub origin: Origin,
    /// Whether the disk was asked for FUA.
    pub fua: bool,
}

struct Shared {
    state: Mutex<State>,
    stalled_more: Condvar,
}

type Filter = Box<dyn FnMut(&Seen) -> bool + Send>;

struct State {
    info: Info,
    current: Vec<u8>,
    stable: Vec<u8>,
    stalls: Option<Filter>,
    stalled: Vec<Job>,
    failures: Vec<(Op, Error)>,
    depth: usize,
    history: Vec<Seen>,
}

/// A request apart from its buffer, which cannot leave its thread.
struct Job {
    seen: Seen,
    data: Vec<u8>,
    key: usize,
    channel: Sender<Outcome>,
}

/// The key of a request, and what it read.
type Outcome = (usize, Result<Vec<u8>, Error>);

impl TestDisk {
    /// A disk of `bytes` zeroes in blocks of 512, with a volatile cache and no FUA of its own.
    pub fn new(bytes: u64) -> Self {
        let size = BlockSize::DEFAULT.whole_blocks(bytes).unwrap();
        Self::with_info(Info::new(Uuid::new_v4(), BlockSize::DEFAULT, size))
    }

    /// A disk of zeroes that is as `info` describes.
    pub fn with_info(info: Info) -> Self {
        let bytes = usize::try_from(info.bytes()).unwrap();
        let state = Mutex::new(State {
            info,
            current: vec![0; bytes],
            stable: vec![0; bytes],
            stalls: None,
            stalled: Vec::new(),
            failures: Vec::new(),
            depth: usize::MAX,
            history: Vec::new(),
        });
        let shared = Arc::new(Shared { state, stalled_more: Condvar::new() });
        Self { device: Device::new(info, shared.clone()), shared }
    }

    /// The device, which is the same one each time.
    pub fn device(&self) -> Device {
        self.device.clone()
    }

    /// What a read of these bytes would give.
    pub fn current(&self, bytes: Range<usize>) -> Vec<u8> {
        self.shared.state.lock().current[bytes].to_vec()
    }

    /// What these bytes would hold after a power cut.
    pub fn stable(&self, bytes: Range<usize>) -> Vec<u8> {
        self.shared.state.lock().stable[bytes].to_vec()
    }

    /// Loses what was not flushed. Stalled requests stay stalled.
    pub fn cut_power(&self) {
        let state = &mut *self.shared.state.lock();
        state.current.copy_from_slice(&state.stable);
    }

    /// Stalls every request from now on.
    pub fn pause(&self) {
        self.pause_if(|_| true);
    }

    /// Stalls the requests from now on that `matches` picks. It must not call the disk.
    pub fn pause_if(&self, matches: impl FnMut(&Seen) -> bool + Send + 'static) {
        self.shared.state.lock().stalls = Some(Box::new(matches));
    }

    /// Lets new requests through, to overtake the ones that are stalled.
    pub fn let_new_through(&self) {
        self.shared.state.lock().stalls = None;
    }

    /// Ends the pause and runs the stalled requests in order, even if their channel is gone.
    /// They have taken effect when this returns.
    pub fn resume(&self) {
        self.let_new_through();
        self.resume_if(|_| true);
    }

    /// Runs the stalled requests that `matches` picks, and leaves the pause as it is.
    pub fn resume_if(&self, mut matches: impl FnMut(&Seen) -> bool) {
        let mut state = self.shared.state.lock();
        let jobs: Vec<_> = state.stalled.extract_if(.., |job| matches(&job.seen)).collect();
        jobs.into_iter().for_each(|job| state.run(job));
    }

    /// How many requests are stalled.
    pub fn in_flight(&self) -> usize {
        self.shared.state.lock().stalled.len()
    }

    /// Blocks until at least `count` requests are stalled.
    #[track_caller]
    pub fn wait_for_in_flight(&self, count: usize) {
        let mut state = self.shared.state.lock();
        let too_few = |state: &mut State| state.stalled.len() < count;
        self.shared.stalled_more.wait_while_for(&mut state, too_few, PATIENCE);
        let stalled = state.stalled.len();
        assert!(stalled >= count, "only {stalled} of {count} requests reached the disk");
    }

    /// Makes the next read, write or flush that would take effect end with `error` instead.
    /// Each call fails one request.
    pub fn fail_next(&self, op: Op, error: Error) {
        assert!(matches!(op, Op::Read | Op::Write | Op::Flush), "the disk never sees {op:?}");
        self.shared.state.lock().failures.push((op, error));
    }

    /// Makes a channel answer [`Submitted::Busy`] while it has `depth` requests.
    pub fn limit_depth(&self, depth: usize) {
        assert!(depth > 0, "only a completion wakes a channel that was full");
        self.shared.state.lock().depth = depth;
    }

    /// The requests that have taken effect since the last call, in that order.
    pub fn take_history(&self) -> Vec<Seen> {
        mem::take(&mut self.shared.state.lock().history)
    }
}

impl State {
    fn run(&mut self, job: Job) {
        let result = match self.failures.iter().position(|&(op, _)| op == job.seen.op) {
            Some(index) => Err(self.failures.remove(index).1),
            None => Ok(self.apply(job.seen, &job.data)),
        };
        job.channel.send((job.key, result));
    }

    fn apply(&mut self, seen: Seen, data: &[u8]) -> Vec<u8> {
        self.history.push(seen);
        let range = self.info.block_size.range(seen.extent);
        let range = usize::try_from(range.start).unwrap()..usize::try_from(range.end).unwrap();
        match seen.op {
            Op::Read => return self.current[range].to_vec(),
            Op::Write => {
                self.current[range.clone()].copy_from_slice(data);
                if seen.fua || self.info.write_cache == WriteCache::None {
                    self.stable[range].copy_from_slice(data);
                }
            }
            _ => self.stable.copy_from_slice(&self.current),
        }
        Vec::new()
    }
}

impl Backend for Arc<Shared> {
    fn channel(&self, waker: &Waker) -> io::Result<Box<dyn BackendChannel>> {
        let (sender, outcomes) = mailbox(waker);
        Ok(Box::new(DiskChannel { shared: self.clone(), running: Slab::new(), sender, outcomes }))
    }
}

struct DiskChannel {
    shared: Arc<Shared>,
    running: Slab<Request>,
    sender: Sender<Outcome>,
    outcomes: Receiver<Outcome>,
}

impl BackendChannel for DiskChannel {
    fn submit(&mut self, request: Request) -> Submitted {
        let Request { op, extent, origin, fua, .. } = request;
        if !matches!(op, Op::Read | Op::Write | Op::Flush) {
            return Submitted::Done(request.complete(Err(Error::Unsupported)));
        }
        let mut state = self.shared.state.lock();
        if self.running.len() >= state.depth {
            return Submitted::Busy(request);
        }
        let job = Job {
            seen: Seen { op, extent, origin, fua },
            data: if op == Op::Write { request.buffer.to_vec() } else { Vec::new() },
            key: self.running.insert(request),
            channel: self.sender.clone(),
        };
        if state.stalls.as_mut().is_some_and(|matches| matches(&job.seen)) {
            state.stalled.push(job);
            self.shared.stalled_more.notify_all();
        } else {
            state.run(job);
        }
        Submitted::Pending
    }

    fn poll(&mut self) -> Option<Completion> {
        let (key, result) = self.outcomes.receive()?;
        let mut request = self.running.remove(key);
        if let (Op::Read, Ok(data)) = (request.op, &result) {
            request.buffer.copy_from_slice(data);
        }
        Some(request.complete(result.map(drop)))
    }
}
