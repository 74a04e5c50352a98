//! A thread of the host that does I/O in bursts, and checks how each request ends.

use crate::chance::{MS, note, now, one_in, pick, up_to};
use crate::faults::Schedule;
use crate::ledger::{self, Debt, Ledger, Version, ZEROES, lbas};
use crate::setup::MAX_REQUEST_BYTES;
use crate::thread::Thread;
use parking_lot::Mutex;
use ripstop_bdev::{Blocks, Channel, Claim, Completion, Error, Extent, Lba, Op};
use ripstop_bdev::{Request, Submitted};
use ripstop_host::{Handle, IoQueue, Namespace};
use ripstop_reactor::Waker;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

/// The two ways to a namespace.
enum Way {
    Queue(Box<IoQueue>),
    Device(Box<Channel>),
}

/// What is known of a request that has not ended.
struct Expected {
    start: Instant,
    op: Op,
    extent: Extent,
    result: Result<(), Error>,
    writes: Option<Version>,
    debt: Debt,
}

pub struct Client {
    way: Way,
    namespace: Namespace,
    ledger: Arc<Mutex<Ledger>>,
    outstanding: BTreeMap<usize, Expected>,
    last_tag: usize,
    /// A request that was handed back, and waits for a wake.
    refused: Option<Request>,
    depth: usize,
    /// How many requests of this burst are still to start.
    burst: u32,
    /// `None` once it has been told to stop.
    pub next_burst: Option<Instant>,
    pub thread: Thread,
}

impl Client {
    pub fn new(
        handle: &Handle,
        claim: &Claim,
        namespace: Namespace,
        ledger: Arc<Mutex<Ledger>>,
    ) -> Self {
        let thread = Thread::new();
        let way = if one_in(2) {
            Way::Queue(handle.io_queue(&thread.waker).into())
        } else {
            Way::Device(claim.channel(&thread.waker).unwrap().into())
        };
        Self {
            way,
            namespace,
            ledger,
            outstanding: BTreeMap::new(),
            last_tag: 0,
            refused: None,
            depth: pick(&[1, 4, 12]),
            burst: 0,
            next_burst: Some(now()),
            thread,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.outstanding.is_empty()
    }

    pub fn next_event(&self) -> Option<Instant> {
        self.thread.next_event(self.next_burst)
    }

    /// Says whether there was anything to do. It polls only when woken, so a lost wake shows.
    pub fn turn(&mut self, schedule: &Schedule) -> bool {
        if !self.thread.may_run() {
            return false;
        }
        // This comes before the turn, as in a program that has been busy with other things.
        if self.next_burst.is_some_and(|next| next <= now()) {
            self.next_burst = Some(now() + 100 * MS + up_to(3000 * MS));
            self.burst = fastrand::u32(1..12);
            self.submit_more(schedule);
            return true;
        }
        if !self.thread.is_woken() {
            return false;
        }
        while let Some(completion) = self.poll() {
            self.check(completion, schedule);
            if one_in(2) {
                self.submit_more(schedule);
            }
        }
        if let Some(request) = self.refused.take() {
            self.submit(request, schedule);
        }
        self.submit_more(schedule);
        true
    }

    pub fn poll_unwoken(&mut self) {
        if self.thread.may_run() {
            self.thread.waker.fresh_now();
            assert!(self.poll().is_none(), "a request has ended without a wake");
        }
    }

    /// Reads the whole disk with one request.
    pub fn read_all(&mut self, schedule: &Schedule) {
        let request = self.prepare(Op::Read, Extent::new(Lba(0), self.namespace.info.size));
        self.submit(request, schedule);
    }

    /// Lets go of the namespace.
    pub fn into_thread(self) -> Thread {
        self.thread
    }

    fn poll(&mut self) -> Option<Completion> {
        match &mut self.way {
            Way::Queue(queue) => queue.poll(),
            Way::Device(channel) => channel.poll(),
        }
    }

    fn submit_more(&mut self, schedule: &Schedule) {
        while self.burst > 0 && self.refused.is_none() && self.outstanding.len() < self.depth {
            self.burst -= 1;
            let (op, extent) = self.draw();
            let request = self.prepare(op, extent);
            self.submit(request, schedule);
        }
    }

    fn submit(&mut self, request: Request, schedule: &Schedule) {
        let submitted = match &mut self.way {
            Way::Queue(queue) => queue.submit(&self.namespace, request),
            Way::Device(channel) => channel.submit(request),
        };
        match submitted {
            Submitted::Pending => {}
            Submitted::Done(completion) => self.check(completion, schedule),
            Submitted::Busy(request) => {
                note("queue full", format_args!("{}", request.tag));
                self.refused = Some(request);
            }
        }
    }

    fn draw(&self) -> (Op, Extent) {
        let (info, ledger) = (&self.namespace.info, self.ledger.lock());
        let start = fastrand::u64(..info.size.0);
        let most = info.block_size.blocks(pick(&[4096, 4096, MAX_REQUEST_BYTES]) as u64).0;
        let count = Blocks(fastrand::u64(1..=most).min(info.size.0 - start));
        let free = ledger.free_run(Extent::new(Lba(start), count));
        let extent = Extent::new(Lba(start), Blocks(free));
        match fastrand::u32(..16) {
            number if number == 0 || free == 0 => (Op::Flush, Extent::default()),
            1 => (Op::Unmap, extent),
            2 => (Op::WriteZeroes { unmap: one_in(2) }, extent),
            3 if ledger.certain(extent).is_some() => (Op::Compare, extent),
            ..8 => (Op::Read, extent),
            _ => (Op::Write, extent),
        }
    }

    /// Makes a request, and notes what to expect of it.
    fn prepare(&mut self, op: Op, extent: Extent) -> Request {
        let ledger = &mut *self.ledger.lock();
        let writes =
            op.modifies().then(|| if op == Op::Write { ledger.new_version() } else { ZEROES });
        let mut result = Ok(());
        let count = lbas(extent).len();
        let contents = match op {
            Op::Write => vec![writes.unwrap(); count],
            // A version that is never written, so a read that leaves the buffer alone shows.
            Op::Read => vec![ledger.new_version(); count],
            Op::Compare => {
                let mut contents = ledger.certain(extent).unwrap();
                if one_in(3) {
                    contents[fastrand::usize(..count)] = ledger.new_version();
                    result = Err(Error::Miscompare);
                }
                contents
            }
            _ => Vec::new(),
        };
        let block_size = self.namespace.info.block_size.get();
        let mut request = request(op, extent, &contents, block_size, &self.thread.waker);
        let can_force = op != Op::Unmap || matches!(self.way, Way::Device(_));
        request.fua = op.modifies() && can_force && one_in(4);
        self.last_tag += 1;
        request.tag = self.last_tag;
        note("request", format_args!("{} {op:?} {:?} {writes:?}", request.tag, lbas(extent)));

        let debt = if op == Op::Flush { ledger.debt() } else { Debt::new() };
        ledger.begin(extent, writes);
        let expected = Expected { start: now(), op, extent, result, writes, debt };
        self.outstanding.insert(request.tag, expected);
        request
    }

    fn check(&mut self, Completion { request, result }: Completion, schedule: &Schedule) {
        let (tag, ledger) = (request.tag, &mut *self.ledger.lock());
        let kind = match result {
            Ok(()) => "succeeded",
            Err(Error::Miscompare) => "miscompared",
            Err(Error::Unreachable) => "gave up",
            Err(_) => "failed",
        };
        note(kind, format_args!("{tag} {:?} {:?}", request.op, lbas(request.extent)));
        let expected = self.outstanding.remove(&tag).expect("a request ends once");
        let Expected { start, op, extent, .. } = expected;
        assert_eq!((request.op, request.extent), (op, extent));
        assert!(schedule.excuses_delay(start), "request {tag} took {:?}", now() - start);
        let has_disk_failed = ledger.end(extent);
        let is_excused = match result {
            Err(Error::Media) => has_disk_failed,
            Err(Error::Unreachable) => schedule.excuses_giving_up(start),
            _ => result == expected.result,
        };
        assert!(is_excused, "request {tag} ended with {result:?} after {:?}", now() - start);
        if result.is_err() {
            return;
        }
        ledger.check_paid(&expected.debt);
        if let Some(version) = expected.writes {
            lbas(extent).for_each(|lba| ledger.written(lba, version, request.fua));
        } else if op == Op::Read {
            let blocks = request.buffer.chunks(self.namespace.info.block_size.get());
            assert_eq!(blocks.len(), lbas(extent).len());
            for (lba, block) in lbas(extent).zip(blocks) {
                ledger.read(lba, ledger::recognise(block, lba));
            }
        }
    }
}

fn request(op: Op, extent: Extent, contents: &[Version], size: usize, waker: &Waker) -> Request {
    let mut request = Request::new(op, extent, Default::default());
    if op.has_data() {
        request.buffer = waker.buffer(contents.len() * size);
        for ((lba, block), &version) in
            lbas(extent).zip(request.buffer.chunks_mut(size)).zip(contents)
        {
            ledger::fill(block, lba, version);
        }
    }
    request
}
