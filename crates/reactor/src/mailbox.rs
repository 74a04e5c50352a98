//! Messages between cores.

use crate::Waker;
use crate::waker::RemoteWaker;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

struct Mailbox<T> {
    /// Lets the receiver see that there is nothing, without the lock and without a write.
    has_mail: AtomicBool,
    /// `None` once the receiver is gone.
    messages: Mutex<Option<VecDeque<T>>>,
    waker: RemoteWaker,
}

/// Makes a mailbox that wakes `waker` when it stops being empty.
pub fn mailbox<T>(waker: &Waker) -> (Sender<T>, Receiver<T>) {
    let mailbox = Arc::new(Mailbox {
        has_mail: AtomicBool::new(false),
        messages: Mutex::new(Some(VecDeque::new())),
        waker: waker.remote(),
    });
    (Sender(mailbox.clone()), Receiver { mailbox, _waker: waker.clone() })
}

/// The end of a [`mailbox`] that any thread can send to.
pub struct Sender<T>(Arc<Mailbox<T>>);

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Sender<T> {
    /// Delivers `message`, or drops it if the receiver is gone.
    pub fn send(&self, message: T) {
        if let Some(messages) = self.0.messages.lock().as_mut() {
            messages.push_back(message);
            if !self.0.has_mail.swap(true, Ordering::Release) {
                self.0.waker.wake();
            }
        }
    }
}

/// The end of a [`mailbox`] that its core reads. Dropping it drops the unread messages.
pub struct Receiver<T> {
    mailbox: Arc<Mailbox<T>>,
    _waker: Waker,
}

impl<T> Receiver<T> {
    /// The oldest message. Finding none costs one load, so the I/O path can afford to ask.
    /// After a wake, call this until it returns `None`.
    #[inline]
    pub fn receive(&self) -> Option<T> {
        if self.mailbox.has_mail.load(Ordering::Acquire) { self.pop() } else { None }
    }

    #[cold]
    fn pop(&self) -> Option<T> {
        let mut messages = self.mailbox.messages.lock();
        let messages = messages.as_mut()?;
        self.mailbox.has_mail.store(messages.len() > 1, Ordering::Relaxed);
        messages.pop_front()
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        // Dropping a message may send another, so the lock is released first.
        let unread = self.mailbox.messages.lock().take();
        drop(unread);
    }
}
