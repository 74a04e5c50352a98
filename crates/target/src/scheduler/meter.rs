//! A core's answer to the scheduler.

use super::{Load, News, Survey};
use crate::queue::Queue;
use ripstop_reactor::Reactor;
use std::mem;
use std::sync::mpsc;
use std::time::Duration;

/// What the core had done at the last survey.
#[derive(Default)]
pub(crate) struct Meter {
    busy: Duration,
    idle: Duration,
    commands: u64,
    /// Set while the core has no I/O, so that the scheduler can sleep too.
    news: Option<mpsc::Sender<News>>,
}

impl Meter {
    /// Reports the time since the last survey, shared out by each queue's commands.
    pub fn answer<'a>(
        &mut self,
        survey: Survey,
        reactor: &Reactor,
        commands: u64,
        queues: impl Iterator<Item = (usize, &'a mut Queue)>,
    ) {
        let since = |last: &mut Duration, now: Duration| {
            now.saturating_sub(mem::replace(last, now)).as_nanos()
        };
        let busy = since(&mut self.busy, reactor.busy_time());
        let busy = busy * 1000 / (busy + since(&mut self.idle, reactor.idle_time())).max(1);
        let total = commands - mem::replace(&mut self.commands, commands);
        let share = |count: u64| {
            (busy * u128::from(count.min(total)) / u128::from(total.max(1))).try_into().unwrap_or(0)
        };
        let queues = queues.filter_map(|(connection, queue)| {
            let count = queue.take_command_count();
            (count > 0 && queue.may_move()).then(|| (connection, share(count)))
        });
        let load = Load {
            busy: busy.try_into().unwrap_or(0),
            queues: queues.collect(),
            is_idle: total == 0,
        };
        self.news = load.is_idle.then_some(survey.news);
        survey.reply.send(load).ok();
    }

    /// Wakes the scheduler at the first I/O after a period without any.
    #[inline]
    pub fn notice(&mut self, commands: u64) {
        if let Some(news) = self.news.take_if(|_| commands != self.commands) {
            news.send(News::Work).ok();
        }
    }
}
