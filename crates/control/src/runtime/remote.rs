//! A session with a remote subsystem, on a thread of its own.

use ripstop_bdev::Uuid;
use ripstop_host::{Event, Session, Uri};
use ripstop_reactor::{Engine, Reactor, Sender, mailbox};
use std::collections::HashMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

/// It is tried after each turn of the session, until it says that it is done.
type Errand = Box<dyn FnMut(&mut Session) -> bool + Send>;

/// A session that keeps itself connected until this is dropped.
pub struct Remote {
    /// `None` ends the thread.
    errands: Sender<Option<Errand>>,
    thread: Option<JoinHandle<()>>,
}

impl Remote {
    /// Starts to connect.
    pub fn start(uri: Uri) -> io::Result<Self> {
        let (report, started) = mpsc::channel();
        let thread = thread::Builder::new().name("ripstop-admin".into()).spawn(move || {
            if let Err(error) = tend(&uri, &report) {
                tracing::error!("the session with {} has ended: {error}", uri.subsystem);
            }
        })?;
        Ok(Self { errands: started.recv().map_err(|_| ended())?, thread: Some(thread) })
    }

    /// Waits until each path has been tried. If none works, it says why the first does not.
    pub fn wait_for_a_path(&self, deadline: Option<Instant>) -> io::Result<()> {
        self.until(deadline, |session| {
            let paths = session.paths();
            let is_known = paths.iter().all(|it| it.controller.is_some() || it.failure.is_some());
            let works = paths.iter().any(|it| it.controller.is_some());
            let first = paths.into_iter().next().filter(|_| !works);
            let failure = first.and_then(|it| Some(it.failure?.at(it.address).into()));
            is_known.then(|| failure.map_or(Ok(()), Err))
        })?
    }

    /// Runs `errand` on the session's thread.
    pub fn with<T: Send + 'static>(
        &self,
        mut errand: impl FnMut(&mut Session) -> T + Send + 'static,
    ) -> io::Result<T> {
        self.until(None, move |session| Some(errand(session)))
    }

    /// Runs `errand` now, and whenever the session has moved on, until it has an answer.
    pub(crate) fn until<T: Send + 'static>(
        &self,
        deadline: Option<Instant>,
        mut errand: impl FnMut(&mut Session) -> Option<T> + Send + 'static,
    ) -> io::Result<T> {
        let (report, answer) = mpsc::channel();
        let waiting = Arc::new(());
        let waiter = Arc::downgrade(&waiting);
        self.errands.send(Some(Box::new(move |session| {
            waiter.strong_count() == 0 || errand(session).map(|it| report.send(it)).is_some()
        })));
        match deadline {
            None => answer.recv().map_err(|_| ended()),
            Some(deadline) => answer
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .map_err(|_| io::ErrorKind::TimedOut.into()),
        }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.errands.send(None);
        self.thread.take().map(JoinHandle::join);
    }
}

fn ended() -> io::Error {
    io::Error::other("the session has ended; the log says why")
}

fn tend(uri: &Uri, report: &mpsc::Sender<Sender<Option<Errand>>>) -> io::Result<()> {
    let (mut reactor, mut woken) = (Reactor::new(Engine::Auto)?, Vec::new());
    let waker = reactor.waker(0);
    let (sender, inbox) = mailbox(&waker);
    report.send(sender).ok();
    let (mut session, mut errands) = (Session::new(uri, &waker), Vec::<Errand>::new());
    let (mut has_started, mut gone) = (false, HashMap::new());
    loop {
        reactor.turn(None, &mut woken)?;
        while let Some(event) = session.poll() {
            has_started |= matches!(event, Event::Started(_));
            if let Some((id, news)) = news(&event, &mut gone).filter(|_| has_started) {
                tracing::warn!("namespace {id} of {} {news}", uri.subsystem);
            }
        }
        while let Some(errand) = inbox.receive() {
            let Some(errand) = errand else { return Ok(()) };
            errands.push(errand);
        }
        errands.retain_mut(|errand| !errand(&mut session));
    }
}

/// `gone` has the identity that each namespace had when it went.
fn news(event: &Event, gone: &mut HashMap<u32, Uuid>) -> Option<(u32, String)> {
    Some(match event {
        Event::NamespaceRemoved(it) => {
            gone.insert(it.id, it.info.id);
            (it.id, "has gone".into())
        }
        Event::NamespaceAdded(it) if gone.get(&it.id)? == &it.info.id => (it.id, "is back".into()),
        Event::NamespaceAdded(it) => {
            (it.id, "is another disk now, which those who used the old one refuse".into())
        }
        Event::NamespaceChanged(it) => {
            let access = if it.info.read_only { ", and is read-only" } else { "" };
            (it.id, format!("has {} bytes now{access}", it.info.bytes()))
        }
        _ => return None,
    })
}
