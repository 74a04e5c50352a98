//! The engine for where io_uring is forbidden or too old.

use super::{Driver, Event, Interrupter, Readiness, SocketKey};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

const INTERRUPT: Token = Token(usize::MAX);
const EVENTS_PER_WAIT: usize = 1024;

pub(super) struct Epoll {
    poll: Poll,
    events: Events,
    interrupt: Arc<mio::Waker>,
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let interrupt = Arc::new(mio::Waker::new(poll.registry(), INTERRUPT)?);
        Ok(Self { poll, events: Events::with_capacity(EVENTS_PER_WAIT), interrupt })
    }
}

impl Driver for Epoll {
    fn watch(&mut self, socket: RawFd, key: SocketKey) -> io::Result<()> {
        let token = Token(key.try_into().map_err(io::Error::other)?);
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut SourceFd(&socket), token, interest)
    }

    fn unwatch(&mut self, socket: RawFd, _key: SocketKey) {
        // Closing the socket removes it anyway.
        self.poll.registry().deregister(&mut SourceFd(&socket)).ok();
    }

    fn wait(&mut self, timeout: Option<Duration>, events: &mut Vec<Event>) -> io::Result<()> {
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        for event in self.events.iter().filter(|event| event.token() != INTERRUPT) {
            let readiness = Readiness {
                readable: event.is_readable(),
                writable: event.is_writable(),
                closed: event.is_read_closed(),
                has_report: event.is_error(),
            };
            events.push(Event::Socket(event.token().0 as u64, readiness));
        }
        Ok(())
    }

    fn interrupter(&self) -> Interrupter {
        let interrupt = self.interrupt.clone();
        // It writes to an eventfd that it keeps open, which cannot fail.
        Box::new(move || drop(interrupt.wake()))
    }
}
