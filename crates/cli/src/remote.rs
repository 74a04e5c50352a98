//! A remote namespace, whose session lasts as long as the process.

use ripstop_bdev::Device;
use ripstop_host::{Handle, Namespace, Uri};
use std::{io, mem};

pub struct Remote {
    pub device: Device,
    pub handle: Handle,
    pub namespace: Namespace,
}

impl Remote {
    pub fn connect(uri: &Uri) -> io::Result<Self> {
        let keeper = ripstop_control::Remote::start(uri.clone())?;
        keeper.wait_for_a_path(None)?;
        let found = keeper.with(|session| {
            let namespace = session.namespace()?;
            io::Result::Ok(Self {
                device: session.device(&namespace),
                handle: session.handle().clone(),
                namespace,
            })
        })??;
        mem::forget(keeper);
        Ok(found)
    }
}
