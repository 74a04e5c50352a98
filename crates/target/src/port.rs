//! An address that hosts connect to.

use crate::Error;
use crate::placement::Placement;
use parking_lot::Mutex;
use ripstop_reactor::net::TcpListener;
use std::net::{self, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

const BIND_PATIENCE: Duration = Duration::from_secs(2);
const BIND_RETRY: Duration = Duration::from_millis(10);

/// What subsystems and connections know of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PortInfo {
    pub id: u16,
    pub address: SocketAddr,
}

/// A bound address, from [`Target::bind`](crate::Target::bind).
pub struct Port {
    pub(crate) info: PortInfo,
    unopened: Mutex<Option<net::TcpListener>>,
    placement: Arc<Placement>,
}

impl Port {
    pub(crate) fn bind(id: u16, at: SocketAddr, placement: Arc<Placement>) -> Result<Self, Error> {
        let deadline = Instant::now() + BIND_PATIENCE;
        let in_use = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
        let listener = loop {
            match TcpListener::bind(at) {
                Err(error) if in_use(&error) && Instant::now() < deadline => {
                    thread::sleep(BIND_RETRY);
                }
                bound => break bound.map_err(|error| Error::Listen(at, error))?,
            }
        };
        let address = listener.local_addr().map_err(|error| Error::Listen(at, error))?;
        Ok(Self { info: PortInfo { id, address }, unopened: Mutex::new(Some(listener)), placement })
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn unbound(info: PortInfo, placement: Arc<Placement>) -> Self {
        Self { info, unopened: Mutex::default(), placement }
    }

    /// The address, with the port number that the kernel chose if it was zero.
    pub fn address(&self) -> SocketAddr {
        self.info.address
    }

    /// Starts to accept connections, until the target stops.
    ///
    /// Do this last. A host that reconnects after a restart takes a refusal or a missing
    /// namespace as final, so it must not meet a target that is half configured.
    pub fn open(&self) {
        if let Some(listener) = self.unopened.lock().take() {
            self.placement.listen(listener, self.info);
        }
    }
}
