//! A remote namespace, whose session lasts as long as the process.

use ripstop_bdev::Device;
use ripstop_host::{Handle, Namespace, Session, Uri};
use std::{io, mem};

pub struct Remote {
    pub device: Device,
    pub handle: Handle,
    pub namespace: Namespace,
}

impl Remote {
    /// The namespace that `uri` names, or else the first.
    pub fn connect(uri: &Uri) -> io::Result<Self> {
        with_new_session(uri, |session| Ok(Self::new(session.namespace()?, session)))
    }

    /// The namespace that `uri` names, or else all that there are.
    pub fn connect_all(uri: &Uri) -> io::Result<Vec<Self>> {
        if uri.namespace.is_some() {
            return Ok(vec![Self::connect(uri)?]);
        }
        with_new_session(uri, |session| {
            let namespaces = session.namespaces().to_vec();
            Ok(namespaces.into_iter().map(|namespace| Self::new(namespace, session)).collect())
        })
    }

    fn new(namespace: Namespace, session: &mut Session) -> Self {
        Self { device: session.device(&namespace), handle: session.handle().clone(), namespace }
    }
}

fn with_new_session<T: Send + 'static>(
    uri: &Uri,
    find: fn(&mut Session) -> io::Result<T>,
) -> io::Result<T> {
    let keeper = ripstop_control::Remote::start(uri.clone())?;
    keeper.wait_for_a_path(None)?;
    let found = keeper.with(find)??;
    mem::forget(keeper);
    Ok(found)
}
