//! Waiting for work that is spread over cores.

use crate::Waker;
use crate::waker::RemoteWaker;
use parking_lot::{Condvar, Mutex};
use std::sync::Arc;

/// Opens when the last clone of its [`LatchGuard`] has been dropped.
///
/// Send a guard with each message that must be acted on. A receiver keeps it until it is done,
/// and one that goes away drops it, so no acknowledgement can be forgotten.
pub struct Latch(Arc<State>);

/// Keeps a [`Latch`] closed.
#[derive(Clone)]
pub struct LatchGuard {
    _opener: Arc<Opener>,
}

#[derive(Default)]
struct State {
    open: Mutex<bool>,
    opened: Condvar,
    waker: Mutex<Option<RemoteWaker>>,
}

struct Opener(Arc<State>);

impl Drop for Opener {
    fn drop(&mut self) {
        *self.0.open.lock() = true;
        self.0.opened.notify_all();
        if let Some(waker) = self.0.waker.lock().take() {
            waker.wake();
        }
    }
}

impl Latch {
    /// Makes a closed latch and its first guard.
    pub fn new() -> (Self, LatchGuard) {
        let state = Arc::new(State::default());
        (Self(state.clone()), LatchGuard { _opener: Arc::new(Opener(state)) })
    }

    /// Whether the latch is open. If it is not, the latest `waker` is woken when it opens.
    pub fn poll(&self, waker: &Waker) -> bool {
        *self.0.waker.lock() = Some(waker.remote());
        *self.0.open.lock()
    }

    /// Blocks until the latch opens. A thread that turns a reactor must [`poll`](Self::poll).
    pub fn wait(&self) {
        self.0.opened.wait_while(&mut self.0.open.lock(), |open| !*open);
    }
}
