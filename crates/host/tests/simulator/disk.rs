//! A disk on which a request takes effect when it completes, in any order.

use crate::chance::{note, now, one_in, pick, up_to};
use crate::ledger::{self, Ledger, ZEROES, lbas};
use crate::setup::Setup;
use parking_lot::Mutex;
use ripstop_bdev::{Backend, BackendChannel, Completion, Device, Error, Op, Request, Submitted};
use ripstop_reactor::Waker;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

#[derive(Clone)]
pub struct Disk {
    pub ledger: Arc<Mutex<Ledger>>,
    pub troubles: Arc<Mutex<Troubles>>,
    block_size: usize,
    latency: Duration,
    /// How many requests it takes at once.
    room: usize,
    /// Leaves all but read, write and flush to the block layer's emulation.
    is_plain: bool,
}

#[derive(Default)]
pub struct Troubles {
    /// The next write takes until then.
    pub slow_write: Option<Instant>,
    /// So many of the next requests for blocks fail.
    pub errors: u32,
}

impl Disk {
    pub fn new(setup: &Setup) -> (Self, Device) {
        let disk = Self {
            ledger: Arc::new(Mutex::new(Ledger::new(&setup.disk))),
            troubles: Arc::default(),
            block_size: setup.disk.block_size.get(),
            latency: setup.latency,
            room: pick(&[2, 8, 1000]),
            is_plain: one_in(3),
        };
        (disk.clone(), Device::new(setup.disk, disk))
    }

    fn run(&self, Job { mut request, landings }: Job) -> Completion {
        let (ledger, troubles) = (&mut *self.ledger.lock(), &mut *self.troubles.lock());
        let (op, blocks) = (request.op, lbas(request.extent));
        note("disk", format_args!("{op:?} {blocks:?}"));
        let fails = op != Op::Flush && troubles.errors > 0;
        if fails {
            note("disk error", format_args!("{op:?} {blocks:?}"));
            troubles.errors -= 1;
            ledger.fail(request.extent);
        }
        let mut result = if fails { Err(Error::Media) } else { Ok(()) };
        // A request that fails may have done any part of its work.
        for (index, lba) in blocks.enumerate().filter(|_| !fails || one_in(2)) {
            let bytes = index * self.block_size..(index + 1) * self.block_size;
            match op {
                Op::Read => ledger::fill(&mut request.buffer[bytes], lba, ledger.on_disk(lba)),
                Op::Write => {
                    ledger.land(lba, ledger::recognise(&request.buffer[bytes], lba), request.fua)
                }
                Op::Compare => {
                    if ledger::recognise(&request.buffer[bytes], lba) != ledger.on_disk(lba) {
                        result = result.and(Err(Error::Miscompare));
                    }
                }
                _ => ledger.land(lba, ZEROES, request.fua),
            }
        }
        if op == Op::Flush {
            ledger.flush(landings);
        }
        request.complete(result)
    }
}

impl Backend for Disk {
    fn channel(&self, waker: &Waker) -> io::Result<Box<dyn BackendChannel>> {
        let (disk, waker) = (self.clone(), waker.clone());
        Ok(Box::new(DiskChannel { disk, jobs: BTreeMap::new(), serial: 0, waker }))
    }
}

struct Job {
    request: Request,
    /// A flush covers only what had landed when it began.
    landings: u64,
}

struct DiskChannel {
    disk: Disk,
    jobs: BTreeMap<(Instant, u64), Job>,
    serial: u64,
    waker: Waker,
}

impl BackendChannel for DiskChannel {
    fn submit(&mut self, request: Request) -> Submitted {
        if self.disk.is_plain && !matches!(request.op, Op::Read | Op::Write | Op::Flush) {
            return Submitted::Done(request.complete(Err(Error::Unsupported)));
        }
        if self.jobs.len() >= self.disk.room {
            note("disk busy", format_args!("{:?}", request.op));
            return Submitted::Busy(request);
        }
        let slow = self.disk.troubles.lock().slow_write.take_if(|_| request.op.modifies());
        let job = Job { request, landings: self.disk.ledger.lock().landings() };
        let due = match slow.filter(|&until| until > now()) {
            Some(until) => {
                note("slow write", format_args!("{:?}", lbas(job.request.extent)));
                until
            }
            None if one_in(8) => return Submitted::Done(self.disk.run(job)),
            None => now() + up_to(self.disk.latency),
        };
        self.serial += 1;
        self.jobs.insert((due, self.serial), job);
        self.waker.wake_at(due);
        Submitted::Pending
    }

    fn poll(&mut self) -> Option<Completion> {
        let first = self.jobs.first_entry()?;
        let (due, _) = *first.key();
        if due > now() {
            self.waker.wake_at(due);
            return None;
        }
        Some(self.disk.run(first.remove()))
    }
}

/// A process that is killed leaves each of its requests done or undone.
impl Drop for DiskChannel {
    fn drop(&mut self) {
        while let Some((_, job)) = self.jobs.pop_first() {
            if one_in(2) && !std::thread::panicking() {
                self.disk.run(job);
            }
        }
    }
}
