//! All subsystems of a target, by name.

use crate::controller::Message;
use crate::{Error, Limits, Subsystem, SubsystemConfig};
use parking_lot::RwLock;
use ripstop_spec::Nqn;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering};

pub(crate) struct Directory {
    pub limits: Limits,
    subsystems: RwLock<BTreeMap<Nqn, Subsystem>>,
    discovery: Subsystem,
    generation: AtomicU64,
    last_port_id: AtomicU16,
}

impl Directory {
    pub fn new(limits: Limits) -> Self {
        let mut config = SubsystemConfig::new(Nqn::discovery());
        config.allow_any_host = true;
        Self {
            limits,
            subsystems: RwLock::default(),
            discovery: Subsystem::new(config, std::sync::Weak::new()),
            generation: AtomicU64::new(0),
            last_port_id: AtomicU16::new(0),
        }
    }

    pub fn add(self: &Arc<Self>, config: SubsystemConfig) -> Result<Subsystem, Error> {
        match self.subsystems.write().entry(config.nqn.clone()) {
            Entry::Vacant(entry) if config.nqn != Nqn::discovery() => {
                Ok(entry.insert(Subsystem::new(config, Arc::downgrade(self))).clone())
            }
            _ => Err(Error::SubsystemExists(config.nqn.to_string())),
        }
    }

    /// The subsystem of that name, which may be the discovery subsystem.
    pub fn find(&self, nqn: &Nqn) -> Option<Subsystem> {
        if nqn == self.discovery.nqn() {
            return Some(self.discovery.clone());
        }
        self.subsystems.read().get(nqn).cloned()
    }

    /// Visits each subsystem but the discovery subsystem, in the order of their names. Returns
    /// the generation of the discovery log that they make.
    pub fn survey(&self, visit: impl FnMut(&Subsystem)) -> u64 {
        let subsystems = self.subsystems.read();
        subsystems.values().for_each(visit);
        self.generation.load(Ordering::Relaxed)
    }

    pub fn take_all(&self) -> Vec<Subsystem> {
        std::mem::take(&mut *self.subsystems.write()).into_values().collect()
    }

    pub fn next_port_id(&self) -> Result<u16, Error> {
        let last = self
            .last_port_id
            .try_update(Ordering::Relaxed, Ordering::Relaxed, |id| id.checked_add(1));
        last.map(|id| id + 1).map_err(|_| Error::Invalid("a target has at most 65535 ports"))
    }

    /// Runs `change`, which says whether it changed who can reach what. The generation moves
    /// under the same lock, so that no reader sees new content with the old number.
    pub fn change_discovery_log(&self, change: impl FnOnce() -> bool) {
        let exclusive = self.subsystems.write();
        if change() {
            self.generation.fetch_add(1, Ordering::Relaxed);
            drop(exclusive);
            self.discovery.broadcast(|| Message::DiscoveryChanged);
        }
    }
}
