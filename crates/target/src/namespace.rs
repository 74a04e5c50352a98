//! A device as a subsystem exports it.

use ripstop_bdev::{Access, Claim, Device, Info, Uuid};
use ripstop_reactor::LatchGuard;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) struct Namespace {
    pub id: u32,
    pub uuid: Uuid,
    pub claim: Claim,
    /// Tells it from every other namespace of the process, past ones too.
    pub serial: usize,
    /// Its removal waits until no core has it any more. This comes last, to be dropped last.
    _in_use: LatchGuard,
}

impl Namespace {
    pub fn new(id: u32, uuid: Uuid, claim: Claim, in_use: LatchGuard) -> Self {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        Self { id, uuid, claim, serial: SERIAL.fetch_add(1, Ordering::Relaxed), _in_use: in_use }
    }

    pub fn device(&self) -> &Device {
        self.claim.device()
    }

    pub fn info(&self) -> Info {
        self.device().info()
    }

    pub fn is_read_only(&self) -> bool {
        self.claim.access() == Access::Read
    }
}

/// An immutable snapshot of a subsystem's namespaces, in the order of their IDs.
#[derive(Clone, Default)]
pub(crate) struct Namespaces(Arc<[Arc<Namespace>]>);

impl Namespaces {
    #[inline]
    pub fn position(&self, id: u32) -> Option<usize> {
        self.0.binary_search_by_key(&id, |namespace| namespace.id).ok()
    }

    pub fn get(&self, id: u32) -> Option<&Namespace> {
        self.position(id).map(|position| &*self.0[position])
    }

    pub fn serial(&self, id: u32) -> Option<usize> {
        self.get(id).map(|namespace| namespace.serial)
    }

    /// Those whose ID is above `id`.
    pub fn after(&self, id: u32) -> &[Arc<Namespace>] {
        &self.0[self.0.partition_point(|namespace| namespace.id <= id)..]
    }
}

impl std::ops::Deref for Namespaces {
    type Target = [Arc<Namespace>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl FromIterator<Arc<Namespace>> for Namespaces {
    fn from_iter<I: IntoIterator<Item = Arc<Namespace>>>(namespaces: I) -> Self {
        let mut namespaces = Vec::from_iter(namespaces);
        namespaces.sort_by_key(|namespace| namespace.id);
        Self(namespaces.into())
    }
}
