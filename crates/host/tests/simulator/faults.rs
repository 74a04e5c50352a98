//! What goes wrong in a run and when, and what that excuses.

use crate::chance::{MS, between, now, one_in, pick, up_to};
use crate::network::Reach;
use crate::setup::{PROMPT, Setup};
use std::ops::Range;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Cut(usize, Reach),
    Stall(usize, Reach),
    Flip(usize, Reach),
    /// Cuts a path, and refuses its connections.
    Refuse(usize),
    ResetPath(usize),
    /// Removes a path and adds it again, which moves it to the end of the list.
    ReplacePath(usize),
    PauseTarget,
    CrashTarget,
    NeglectSession,
    PauseClient(usize),
    SlowWrite,
    DiskErrors(u32),
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cut(..) | Self::Stall(..) | Self::Flip(..) | Self::Refuse(_) => "network fault",
            Self::ResetPath(_) => "path reset",
            Self::ReplacePath(_) => "path replaced",
            Self::PauseTarget => "target paused",
            Self::CrashTarget => "target crashed",
            Self::NeglectSession => "session neglected",
            Self::PauseClient(_) => "client paused",
            Self::SlowWrite | Self::DiskErrors(_) => "disk fault",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: Kind,
    pub time: Range<Instant>,
}

impl Fault {
    fn disturbs(&self, path: usize) -> bool {
        match self.kind {
            Kind::Cut(hit, _) | Kind::Stall(hit, _) | Kind::Flip(hit, _) | Kind::Refuse(hit) => {
                hit == path
            }
            Kind::ResetPath(hit) | Kind::ReplacePath(hit) => hit == path,
            Kind::DiskErrors(_) => false,
            _ => true,
        }
    }
}

pub struct Schedule {
    /// In the order of their starts.
    pub faults: Vec<Fault>,
    paths: usize,
    recovery: Duration,
    fail_after: Duration,
}

impl Schedule {
    pub fn empty(setup: &Setup) -> Self {
        let (paths, fail_after) = (setup.uri.paths.len(), setup.uri.options.fail_after);
        Self { faults: Vec::new(), paths, recovery: setup.recovery(), fail_after }
    }

    pub fn draw(setup: &Setup) -> Self {
        let (options, recovery) = (&setup.uri.options, setup.recovery());
        let (mut faults, mut start) = (Vec::<Fault>::new(), now() + 10 * MS + up_to(PROMPT));
        for _ in 0..fastrand::u32(..7) {
            // The hardest case for the fences: a write is on its way, and nobody can be told.
            let is_ambush = matches!(faults.last(), Some(Fault { kind: Kind::SlowWrite, .. }));
            let path = fastrand::usize(..setup.uri.paths.len());
            let kind = match is_ambush && !one_in(3) {
                true if one_in(5) => pick(&[Kind::ResetPath(path), Kind::ReplacePath(path)]),
                true => Kind::Stall(path, Reach::All),
                false => draw_kind(setup, path),
            };
            let fence = 2 * options.keep_alive;
            let lengths = [
                up_to(50 * MS),
                up_to(fence),
                options.timeout + up_to(fence),
                options.timeout + fence + up_to(fence),
                options.fail_after.min(recovery) + up_to(fence),
            ];
            let length = match kind {
                Kind::Cut(..) | Kind::ResetPath(_) | Kind::ReplacePath(_) => Duration::ZERO,
                Kind::Flip(..) | Kind::DiskErrors(_) => 500 * MS,
                Kind::SlowWrite => pick(&lengths[1..]),
                _ if is_ambush => pick(&lengths[2..]),
                _ => pick(&lengths),
            };
            faults.push(Fault { kind, time: start..start + length });
            // The next one comes with this one, during it, during the recovery, or after that.
            let together = up_to(4 * setup.latency);
            start += match kind {
                Kind::SlowWrite => pick(&[together, up_to(100 * MS), up_to(length)]),
                _ => pick(&[
                    together,
                    up_to(length),
                    length + up_to(100 * MS),
                    length + between(recovery..recovery + PROMPT),
                ]),
            };
        }
        Self { faults, ..Self::empty(setup) }
    }

    /// When the host must have got over all of it.
    pub fn calm(&self) -> Option<Instant> {
        self.faults.iter().map(|fault| fault.time.end + self.recovery).max()
    }

    pub fn excuses_loss_of(&self, path: usize) -> bool {
        self.felt_since(now()).any(|fault| fault.disturbs(path))
    }

    /// Whether a request that began at `start` may have taken until now.
    pub fn excuses_delay(&self, start: Instant) -> bool {
        now() - start < PROMPT || self.felt_since(now() - PROMPT).next().is_some()
    }

    /// Whether a request that began at `start` may fail now for want of a path. The trouble must
    /// have lasted long enough, and one fault is not enough if it leaves a path alone.
    pub fn excuses_giving_up(&self, start: Instant) -> bool {
        let mut since = now();
        while let Some(fault) = self.felt_since(since).find(|fault| fault.time.start < since) {
            since = fault.time.start;
        }
        let has_no_path = |fault: &Fault| (0..self.paths).all(|path| fault.disturbs(path));
        let may_be_retried = !self.fail_after.is_zero();
        let is_enough = match self.felt_since(start).collect::<Vec<_>>()[..] {
            [] => false,
            [only] => has_no_path(only) || !may_be_retried,
            _ => true,
        };
        is_enough && now() - since >= self.fail_after
    }

    /// The faults that have begun, and from which the host need not have recovered at `time`.
    fn felt_since(&self, time: Instant) -> impl Iterator<Item = &Fault> {
        let begun = self.faults.iter().filter(|fault| fault.time.start <= now());
        begun.filter(move |fault| time <= fault.time.end + self.recovery)
    }
}

fn draw_kind(setup: &Setup, path: usize) -> Kind {
    let options = &setup.uri.options;
    let reach = pick(&[Reach::Busy, Reach::Any, Reach::All, Reach::All]);
    match fastrand::u32(..20) {
        0..2 => Kind::Cut(path, reach),
        2..5 if options.header_digest && options.data_digest => Kind::Flip(path, reach),
        2..9 => Kind::Stall(path, reach),
        9 => Kind::Refuse(path),
        10 => Kind::PauseTarget,
        11 => Kind::CrashTarget,
        12 => Kind::NeglectSession,
        13 => Kind::PauseClient(fastrand::usize(..setup.clients)),
        14 => Kind::DiskErrors(pick(&[1, 20])),
        15 => Kind::ResetPath(path),
        16 => Kind::ReplacePath(path),
        _ => Kind::SlowWrite,
    }
}
