//! What stands for one thread of the host: a reactor, which may be left alone for a while.

use crate::bell::Bell;
use crate::chance::now;
use ripstop_reactor::simulation::{Census, has_news, next_deadline};
use ripstop_reactor::{Engine, Reactor, Waker};
use std::time::{Duration, Instant};

pub struct Thread {
    pub waker: Waker,
    reactor: Reactor,
    bell: Bell,
    paused_until: Instant,
}

impl Thread {
    pub fn new() -> Self {
        let reactor = Reactor::new(Engine::Epoll).unwrap();
        Self { waker: reactor.waker(0), reactor, bell: Bell::default(), paused_until: now() }
    }

    pub fn pause(&mut self, until: Instant) {
        self.paused_until = self.paused_until.max(until);
    }

    pub fn is_paused(&self) -> bool {
        now() < self.paused_until
    }

    /// Takes the turn, unless it is paused.
    pub fn may_run(&self) -> bool {
        self.bell.start_running();
        !self.is_paused()
    }

    /// Turns the reactor.
    pub fn is_woken(&mut self) -> bool {
        self.bell.turn_if(has_news(&self.reactor), || {
            let mut woken = Vec::new();
            self.reactor.turn(Some(Duration::ZERO), &mut woken).unwrap();
            !woken.is_empty()
        })
    }

    /// When it must run next, if its owner has a plan for `planned`.
    pub fn next_event(&self, planned: Option<Instant>) -> Option<Instant> {
        if self.is_paused() {
            return Some(self.paused_until);
        }
        next_deadline(&self.reactor).into_iter().chain(planned).min()
    }

    /// Checks that it holds so many sockets, and no buffer.
    pub fn check_at_rest(&self, sockets: usize) {
        assert_eq!(Census::of(&self.reactor), Census { wakers: 1, sockets, buffer_bytes: 0 });
    }

    pub fn check_nothing_left(self) {
        drop(self.waker);
        assert_eq!(Census::of(&self.reactor), Census::default());
    }
}
