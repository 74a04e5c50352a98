//! Hearing that a device has changed its size.

use std::fmt;
use std::sync::{Arc, Weak};

type Callback = dyn Fn() + Send + Sync;

/// Keeps a callback of [`Device::watch_size`](crate::Device::watch_size) in force. It does not
/// keep the device open. A resize that is under way when it is dropped may still call back.
#[must_use]
pub struct SizeWatch {
    _callback: Arc<Callback>,
}

impl fmt::Debug for SizeWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SizeWatch").finish_non_exhaustive()
    }
}

/// A device's watches.
#[derive(Clone, Default)]
pub(crate) struct Watchers(Vec<Weak<Callback>>);

impl Watchers {
    pub fn add(&mut self, callback: Arc<Callback>) -> SizeWatch {
        self.0.retain(|watcher| watcher.strong_count() > 0);
        self.0.push(Arc::downgrade(&callback));
        SizeWatch { _callback: callback }
    }

    pub fn call(&self) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|callback| callback());
    }
}
