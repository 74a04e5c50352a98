//! Starting, configuring and stopping a target.

use crate::directory::Directory;
use crate::placement::Placement;
use crate::worker::{self, Order};
use crate::{Error, Port, Subsystem, SubsystemConfig, TargetConfig};
use ripstop_reactor::{Engine, Sender};
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;

/// A running target. Dropping it is [`stop`](Self::stop) with errors logged.
pub struct Target {
    directory: Arc<Directory>,
    placement: Arc<Placement>,
    threads: Threads,
    engine: Engine,
}

/// The cores' threads, which end when this is dropped.
#[derive(Default)]
struct Threads(Vec<(Sender<Order>, JoinHandle<()>)>);

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.iter().for_each(|(orders, _)| orders.send(Order::Stop));
        for (_, thread) in self.0.drain(..) {
            if let Err(panic) = thread.join()
                && !std::thread::panicking()
            {
                std::panic::resume_unwind(panic);
            }
        }
    }
}

impl Target {
    /// Starts the threads. There is no subsystem and no port yet.
    pub fn start(config: TargetConfig) -> Result<Self, Error> {
        config.limits.validate()?;
        let directory = Arc::new(Directory::new(config.limits));
        let (mut threads, mut engine) = (Threads::default(), config.engine);
        for &core in config.cores.cores() {
            let started = worker::spawn(core, config.engine, directory.clone())?;
            threads.0.push((started.orders, started.thread));
            engine = started.engine;
        }
        let orders = threads.0.iter().map(|(orders, _)| orders.clone());
        let placement = Arc::new(Placement::new(orders, config.limits.connections_per_address));
        Ok(Self { directory, placement, threads, engine })
    }

    /// The engine in use.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// Adds a subsystem, which has no namespace and no port yet.
    pub fn add_subsystem(&self, config: SubsystemConfig) -> Result<Subsystem, Error> {
        config.validate()?;
        self.directory.add(config)
    }

    /// Binds a TCP address. If it is in use, this tries for two seconds, because a process that
    /// was just killed may still have it. Connections wait until the port is [opened](Port::open).
    pub fn bind(&self, address: SocketAddr) -> Result<Port, Error> {
        Port::bind(self.directory.next_port_id()?, address, self.placement.clone())
    }

    /// Closes all connections, waits for the I/O that has started, and flushes every namespace.
    pub fn stop(mut self) -> Result<(), Error> {
        self.finish()
    }

    fn finish(&mut self) -> Result<(), Error> {
        drop(std::mem::take(&mut self.threads));
        // One failure must not keep the others from being flushed.
        let results: Vec<_> = self.directory.take_all().iter().map(Subsystem::close).collect();
        results.into_iter().collect()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            tracing::error!("{error}");
        }
    }
}
