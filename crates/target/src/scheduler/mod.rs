//! Moves I/O queues between cores as their load changes, from a thread of its own.

mod meter;
mod plan;

pub(crate) use meter::Meter;
pub(crate) use plan::Load;

use crate::worker::Order;
use ripstop_reactor::Sender;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// How many periods must pass without a saturated core before any queues are packed.
const CALM_PERIODS: u32 = 5;
const MIN_PERIOD: Duration = Duration::from_millis(10);

/// Whether a connection stays on the core that it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheduler {
    /// It does.
    Static,
    /// With this period, of at least 10 ms, I/O queues are packed onto few cores if their load is
    /// light, and spread if a core is saturated. The other cores sleep.
    Dynamic(Duration),
}

impl Scheduler {
    /// The period of the default scheduler.
    pub const PERIOD: Duration = Duration::from_millis(100);
}

impl Default for Scheduler {
    fn default() -> Self {
        Self::Dynamic(Self::PERIOD)
    }
}

pub(crate) enum News {
    Choice(Scheduler),
    /// A core that had no I/O in the last period has some now.
    Work,
    Stop,
}

/// What a core is asked: to report its load, and to tell of its next I/O if there was none.
pub(crate) struct Survey {
    pub reply: mpsc::Sender<Load>,
    pub news: mpsc::Sender<News>,
}

/// The scheduler's thread, which ends when this is dropped.
pub(crate) struct Running {
    news: mpsc::Sender<News>,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    pub fn start(cores: Vec<Sender<Order>>, choice: Scheduler) -> io::Result<Self> {
        let (news, inbox) = mpsc::channel();
        let own = news.clone();
        let builder = thread::Builder::new().name("ripstop-balance".into());
        Ok(Self { thread: Some(builder.spawn(move || run(&cores, choice, &inbox, &own))?), news })
    }

    pub fn choose(&self, choice: Scheduler) {
        self.news.send(News::Choice(choice)).ok();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.news.send(News::Stop).ok();
        self.thread.take().map(JoinHandle::join);
    }
}

fn run(
    cores: &[Sender<Order>],
    mut choice: Scheduler,
    inbox: &mpsc::Receiver<News>,
    news: &mpsc::Sender<News>,
) {
    let (mut is_idle, mut calm) = (false, 0);
    loop {
        let heard = match choice {
            Scheduler::Dynamic(period) if !is_idle => inbox.recv_timeout(period.max(MIN_PERIOD)),
            _ => inbox.recv().map_err(RecvTimeoutError::from),
        };
        match heard {
            Ok(News::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            Ok(News::Choice(new)) => (choice, is_idle) = (new, false),
            // The period starts now, so that the time without work does not count.
            Ok(News::Work) if is_idle => (_, is_idle) = (survey(cores, news), false),
            Ok(News::Work) => {}
            Err(RecvTimeoutError::Timeout) => {
                let mut loads = survey(cores, news);
                is_idle = loads.iter().all(|load| load.is_idle);
                calm = if loads.iter().any(Load::is_saturated) {
                    0
                } else {
                    CALM_PERIODS.min(calm + 1)
                };
                let moves =
                    if calm < CALM_PERIODS { plan::spread(&mut loads) } else { plan::pack(&loads) };
                moves
                    .iter()
                    .for_each(|it| cores[it.from].send(Order::Move(Some(it.connection), it.to)));
            }
        }
    }
}

fn survey(cores: &[Sender<Order>], news: &mpsc::Sender<News>) -> Vec<Load> {
    let ask = |core: &Sender<Order>| {
        let (reply, answer) = mpsc::channel();
        core.send(Order::Survey(Survey { reply, news: news.clone() }));
        answer
    };
    Vec::from_iter(cores.iter().map(ask))
        .iter()
        .map(|answer| answer.recv().unwrap_or_default())
        .collect()
}
