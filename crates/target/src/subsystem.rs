//! A subsystem: its namespaces, who may reach it and where, and its controllers.

use crate::controller::{Controller, Message};
use crate::directory::Directory;
use crate::namespace::{Namespace, Namespaces};
use crate::port::PortInfo;
use crate::{Error, Limits, NamespaceConfig, Port, SubsystemConfig};
use parking_lot::Mutex;
use ripstop_bdev::{Access, BlockingChannel, Claim, Device, WriteCache};
use ripstop_reactor::Latch;
use ripstop_spec::Nqn;
use ripstop_spec::fabrics::MAX_CONTROLLER_ID;
use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Weak};

/// A set of namespaces with one name, from [`Target::add_subsystem`](crate::Target::add_subsystem).
///
/// Clones are the same subsystem. A change binds every command that arrives after it returns.
#[derive(Clone)]
pub struct Subsystem(Arc<Shared>);

struct Shared {
    config: SubsystemConfig,
    is_discovery: bool,
    directory: Weak<Directory>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    namespaces: Namespaces,
    /// For each namespace ID, opens when the namespace is no longer in use.
    unused: BTreeMap<u32, Latch>,
    hosts: HashSet<Nqn>,
    ports: Vec<PortInfo>,
    controllers: BTreeMap<u16, Arc<Controller>>,
    last_controller_id: u16,
}

impl Subsystem {
    /// Its name.
    pub fn nqn(&self) -> &Nqn {
        &self.0.config.nqn
    }

    /// Claims `device` and exports it. Returns the namespace's ID.
    pub fn add_namespace(&self, device: &Device, config: NamespaceConfig) -> Result<u32, Error> {
        let mut state = self.0.state.lock();
        let mut valid = 1..=Limits::MAX_NAMESPACE_ID;
        let id = match config.id {
            Some(id) if state.unused.contains_key(&id) => return Err(Error::NamespaceExists(id)),
            Some(id) => valid.contains(&id).then_some(id),
            None => valid.find(|id| !state.unused.contains_key(id)),
        };
        let id = id.ok_or(Error::Invalid("namespace IDs go from 1 to 1024"))?;
        let uuid = config.uuid.unwrap_or(device.info().id);
        if uuid.is_nil() {
            return Err(Error::Invalid("a namespace's UUID must not be all zeroes"));
        }
        if let Some(twin) = state.namespaces.iter().find(|namespace| namespace.uuid == uuid) {
            return Err(Error::SameIdentity(twin.id));
        }
        let read_only = config.read_only || device.info().read_only;
        let access = if read_only { Access::Read } else { Access::Write };
        let claim = device.claim(access, &format!("namespace {id} of {}", self.nqn()))?;

        let (unused, in_use) = Latch::new();
        let namespace = Arc::new(Namespace::new(id, uuid, claim, in_use));
        state.namespaces = state.namespaces.iter().cloned().chain([namespace]).collect();
        state.unused.insert(id, unused);
        drop(state);
        self.broadcast(|| Message::NamespaceChanged(id));
        Ok(id)
    }

    /// Stops exporting a namespace. Returns when its I/O has ended and has been flushed.
    pub fn remove_namespace(&self, id: u32) -> Result<(), Error> {
        let mut state = self.0.state.lock();
        let claim = state.namespaces.get(id).map(|namespace| namespace.claim.clone());
        let (claim, unused) =
            claim.zip(state.unused.remove(&id)).ok_or(Error::NoSuchNamespace(id))?;
        state.namespaces =
            state.namespaces.iter().filter(|other| other.id != id).cloned().collect();
        drop(state);
        self.broadcast(|| Message::NamespaceChanged(id));
        unused.wait();
        self.flush(id, &claim)
    }

    /// Lets the host of that name connect.
    pub fn allow_host(&self, host: Nqn) {
        self.change_access(|state| state.hosts.insert(host));
    }

    /// Lets hosts reach the subsystem through `port`.
    pub fn add_port(&self, port: &Port) {
        self.change_access(|state| {
            let is_new = !state.ports.contains(&port.info);
            state.ports.extend(is_new.then_some(port.info));
            is_new
        });
    }

    pub(crate) fn new(config: SubsystemConfig, directory: Weak<Directory>) -> Self {
        let is_discovery = config.nqn == Nqn::discovery();
        Self(Arc::new(Shared { config, is_discovery, directory, state: Mutex::default() }))
    }

    pub(crate) fn config(&self) -> &SubsystemConfig {
        &self.0.config
    }

    pub(crate) fn is_discovery(&self) -> bool {
        self.0.is_discovery
    }

    pub(crate) fn namespaces(&self) -> Namespaces {
        self.0.state.lock().namespaces.clone()
    }

    pub(crate) fn ports(&self) -> Vec<PortInfo> {
        self.0.state.lock().ports.clone()
    }

    pub(crate) fn admits(&self, host: &Nqn) -> bool {
        self.0.config.allow_any_host || self.0.state.lock().hosts.contains(host)
    }

    /// Lists the controller that `make` makes for a free ID, unless there is none.
    pub(crate) fn add_controller(
        &self,
        make: impl FnOnce(u16) -> Controller,
    ) -> Option<Arc<Controller>> {
        let mut state = self.0.state.lock();
        // IDs go round, so that a late Connect does not find another controller under its ID.
        let last = state.last_controller_id;
        let mut ids = (last + 1..=MAX_CONTROLLER_ID).chain(1..=last);
        let id = ids.find(|id| !state.controllers.contains_key(id))?;
        state.last_controller_id = id;
        Some(state.controllers.entry(id).or_insert(Arc::new(make(id))).clone())
    }

    pub(crate) fn controller(&self, id: u16) -> Option<Arc<Controller>> {
        self.0.state.lock().controllers.get(&id).cloned()
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn controller_count(&self) -> usize {
        self.0.state.lock().controllers.len()
    }

    pub(crate) fn remove_controller(&self, id: u16) {
        self.0.state.lock().controllers.remove(&id);
    }

    /// Sends a message to every queue of every controller.
    pub(crate) fn broadcast(&self, message: impl Fn() -> Message) {
        let controllers: Vec<_> = self.0.state.lock().controllers.values().cloned().collect();
        controllers.iter().for_each(|controller| controller.broadcast(&message));
    }

    /// Flushes and lets go of all namespaces, once the cores have stopped.
    pub(crate) fn close(&self) -> Result<(), Error> {
        let namespaces = std::mem::take(&mut *self.0.state.lock()).namespaces;
        let results: Vec<_> =
            namespaces.iter().map(|each| self.flush(each.id, &each.claim)).collect();
        results.into_iter().collect()
    }

    fn flush(&self, namespace: u32, claim: &Claim) -> Result<(), Error> {
        if claim.access() == Access::Read || claim.device().info().write_cache == WriteCache::None {
            return Ok(());
        }
        BlockingChannel::new(claim)
            .and_then(|mut channel| channel.flush())
            .map_err(|error| Error::Flush { subsystem: self.nqn().to_string(), namespace, error })
    }

    /// Changes who can reach it or where. `change` says whether it changed anything.
    fn change_access(&self, change: impl FnOnce(&mut State) -> bool) {
        if let Some(directory) = self.0.directory.upgrade() {
            directory.change_discovery_log(|| change(&mut self.0.state.lock()));
        }
    }
}
