//! A remote namespace, whose session has a thread of its own for the life of the process.

use ripstop_bdev::Device;
use ripstop_host::{Event, Handle, Namespace, Session, Uri};
use ripstop_reactor::{Engine, Reactor};
use std::sync::mpsc::{self, SendError};
use std::{io, thread};

pub struct Remote {
    pub device: Device,
    pub handle: Handle,
    pub namespace: Namespace,
}

impl Remote {
    pub fn connect(uri: &Uri) -> io::Result<Self> {
        let (report, connected) = mpsc::channel();
        let uri = uri.clone();
        thread::Builder::new().name("ripstop-admin".into()).spawn(move || {
            // Once it has connected, nobody waits for a report.
            if let Err(error) = tend(&uri, &report)
                && let Err(SendError(Err(error))) = report.send(Err(error))
            {
                tracing::error!("the session with {} has ended: {error}", uri.subsystem);
            }
        })?;
        connected.recv().map_err(io::Error::other)?
    }
}

fn tend(uri: &Uri, report: &mpsc::Sender<io::Result<Remote>>) -> io::Result<()> {
    let (mut reactor, mut woken) = (Reactor::new(Engine::Auto)?, Vec::new());
    let mut session = Session::connect(uri, &mut reactor)?;
    let namespace = session.namespace()?;
    let (device, handle) = (session.device(&namespace), session.handle().clone());
    report.send(Ok(Remote { device, handle, namespace })).ok();

    loop {
        reactor.turn(None, &mut woken)?;
        while let Some(event) = session.poll() {
            if let Some(news) = news(&event, &namespace) {
                tracing::warn!("namespace {} of {} {news}", namespace.id, uri.subsystem);
            }
        }
    }
}

/// What `event` means for the namespace that was opened, if anything.
fn news(event: &Event, ours: &Namespace) -> Option<String> {
    let disk = |it: &Namespace| (it.id, it.info.id, it.info.block_size);
    Some(match event {
        Event::NamespaceRemoved(it) if disk(it) == disk(ours) => "has gone".into(),
        Event::NamespaceAdded(it) if disk(it) == disk(ours) => "is back".into(),
        Event::NamespaceAdded(it) if it.id == ours.id => {
            "is another disk now, and is refused".into()
        }
        Event::NamespaceChanged(it) if disk(it) == disk(ours) => {
            let access = if it.info.read_only { ", and is read-only" } else { "" };
            format!("has {} bytes now{access}", it.info.bytes())
        }
        _ => return None,
    })
}
