//! A remote namespace, whose session has a thread of its own for the life of the process.

use ripstop_bdev::Device;
use ripstop_host::{Event, Handle, Namespace, Session, Uri};
use ripstop_reactor::{Engine, Reactor};
use std::sync::mpsc;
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
            if let Err(error) = tend(&uri, &report) {
                report
                    .send(Err(error))
                    .unwrap_or_else(|_| tracing::error!("{} has ended", uri.subsystem));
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

    let is_ours = |other: &Namespace| other.id == namespace.id;
    loop {
        reactor.turn(None, &mut woken)?;
        while let Some(event) = session.poll() {
            let news = match event {
                Event::NamespaceRemoved(other) if is_ours(&other) => "has gone".into(),
                Event::NamespaceAdded(other)
                    if is_ours(&other) && other.info.id != namespace.info.id =>
                {
                    "is another disk now, and is refused".into()
                }
                Event::NamespaceChanged(other) if is_ours(&other) => {
                    format!("has {} bytes now", other.info.bytes())
                }
                _ => continue,
            };
            tracing::warn!("namespace {} of {} {news}", namespace.id, uri.subsystem);
        }
    }
}
