//! Who has touched whose sockets. Asking the kernel in every round would take most of a run's time.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// Tells a part that its sockets may have changed.
#[derive(Clone, Default)]
pub struct Bell(Rc<Cell<bool>>);

thread_local! {
    static RUNNING: RefCell<Bell> = RefCell::default();
}

impl Bell {
    /// That of the part which has the turn.
    pub fn of_running() -> Self {
        RUNNING.with_borrow(Self::clone)
    }

    pub fn start_running(&self) {
        RUNNING.set(self.clone());
    }

    pub fn ring(&self) {
        self.0.set(true);
    }

    /// Runs `turn` if the bell has been rung or the reactor has news, and says whether it did
    /// anything. If so, the part may have changed its own sockets, and gets another turn.
    pub fn turn_if(&self, has_news: bool, turn: impl FnOnce() -> bool) -> bool {
        let is_busy = (self.answer() || has_news) && turn();
        self.0.set(is_busy);
        is_busy
    }

    /// Whether it has been rung since the last call.
    pub fn answer(&self) -> bool {
        self.0.take()
    }
}
