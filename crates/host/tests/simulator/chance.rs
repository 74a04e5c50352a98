//! What every part of a run shares: the dice, the clock and the record.
//!
//! All three belong to the thread, so that several seeds can run at once.

use ripstop_reactor::simulation;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

pub const MS: Duration = Duration::from_millis(1);

pub fn now() -> Instant {
    simulation::now().expect("a run has begun")
}

pub fn one_in(count: u32) -> bool {
    fastrand::u32(..count) == 0
}

pub fn pick<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

pub fn between(range: Range<Duration>) -> Duration {
    range.start + (range.end - range.start).mul_f64(fastrand::f64())
}

pub fn up_to(most: Duration) -> Duration {
    between(Duration::ZERO..most)
}

/// What a run keeps of its events, apart from counting them.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Tracing {
    #[default]
    Off,
    Keep,
    Print,
}

/// How often each kind of event has happened.
pub type Counts = BTreeMap<&'static str, u64>;

#[derive(Default)]
pub struct Record {
    pub counts: Counts,
    pub trace: Vec<String>,
    tracing: Tracing,
    start: Option<Instant>,
}

thread_local! {
    static RECORD: RefCell<Record> = RefCell::default();
}

pub fn begin(seed: u64, tracing: Tracing) {
    fastrand::seed(seed);
    simulation::set_now(Instant::now());
    RECORD.set(Record { tracing, start: Some(now()), ..Record::default() });
}

pub fn end() -> Record {
    RECORD.take()
}

pub fn note(kind: &'static str, details: fmt::Arguments<'_>) {
    RECORD.with_borrow_mut(|record| {
        *record.counts.entry(kind).or_default() += 1;
        let time = record.start.map(|start| now() - start).unwrap_or_default();
        let line = || format!("{:12.6} {kind}: {details}", time.as_secs_f64());
        match record.tracing {
            Tracing::Off => {}
            Tracing::Keep => record.trace.push(line()),
            Tracing::Print => println!("{}", line()),
        }
    });
}
