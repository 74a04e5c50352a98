//! Sending without a copy. The kernel reads the buffers until the peer has acknowledged them, and
//! says so on the socket's error queue.

#![allow(unsafe_code)]

use super::Outbox;
use crate::{Buffer, Waker};
use socket2::Socket;
use std::collections::VecDeque;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{io, mem};

/// From `linux/socket.h` and `linux/errqueue.h`.
const SO_ZEROCOPY: libc::c_int = 60;
const ORIGIN_ZERO_COPY: u8 = 5;
const CODE_COPIED: u8 = 1;

/// How many large sends copy after the kernel has had to. It grows each time that happens again.
const MIN_PAUSE: u32 = 64;
const MAX_PAUSE: u32 = 1 << 20;
/// How long the peer of a connection that we have dropped may take to acknowledge.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(10);
const ORPHAN_INTERVAL: Duration = Duration::from_millis(100);

/// When a connection sends without a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ZeroCopy {
    /// Never.
    #[default]
    Off,
    /// When the payloads of a send average at least so many bytes. It backs off where the kernel
    /// reports that it copied anyway, as it does on loopback.
    From(u32),
    /// Whatever that costs. This is for tests.
    Always,
}

impl ZeroCopy {
    /// For payloads that are large enough that pinning their pages costs less than copying them.
    pub const ON: Self = Self::From(16 << 10);
}

/// The part of a connection's zero-copy state that goes with it to another core.
#[derive(Clone, Copy, Default)]
pub(super) struct Record {
    mode: ZeroCopy,
    /// The kernel numbers the sends of a socket from zero.
    next_id: u32,
    /// How many more sends copy, and how many did the last time.
    pause: u32,
    last_pause: u32,
}

/// The buffers that the kernel may still read, each with the ID of its send.
type Pinned = VecDeque<(u32, Buffer)>;

/// A connection's zero-copy sends.
pub(super) struct Pins {
    pub record: Record,
    buffers: Pinned,
    socket: Rc<Socket>,
    waker: Waker,
}

impl Record {
    /// Allows zero-copy on `socket`, if `mode` asks for it and the kernel can.
    pub fn enable(socket: &Socket, mode: ZeroCopy) -> Option<Self> {
        let (on, size): (libc::c_int, _) = (1, size_of::<libc::c_int>().try_into().ok()?);
        let value = (&raw const on).cast();
        // SAFETY: the kernel reads `size` bytes of `on` during the call.
        let set = || unsafe {
            libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, SO_ZEROCOPY, value, size)
        };
        (mode != ZeroCopy::Off && set() == 0).then_some(Self { mode, ..Self::default() })
    }

    fn back_off(&mut self) {
        // The sends that were on their way at the first report say nothing new.
        if self.pause == 0 && self.mode != ZeroCopy::Always {
            self.last_pause = (self.last_pause * 4).clamp(MIN_PAUSE, MAX_PAUSE);
            self.pause = self.last_pause;
        }
    }
}

impl Pins {
    pub fn new(record: Record, socket: Rc<Socket>, waker: &Waker) -> Self {
        Self { record, buffers: VecDeque::new(), socket, waker: waker.clone() }
    }

    pub fn is_empty(&self) -> bool {
        self.buffers.is_empty()
    }

    /// Sends once, without a copy if that is worth it.
    pub fn send(&mut self, outbox: &mut Outbox) -> io::Result<()> {
        if !self.is_worth_it(outbox) {
            return outbox.send_to(&*self.socket, 0).map(|sent| outbox.consume(sent));
        }
        outbox.freeze(&self.waker);
        let sent = match outbox.send_to(&*self.socket, libc::MSG_ZEROCOPY) {
            // The process may not lock more memory.
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                self.record.back_off();
                outbox.send_to(&*self.socket, 0)?
            }
            result => {
                let (sent, id) = (result?, self.record.next_id);
                self.record.next_id = id.wrapping_add((sent > 0).into());
                self.buffers.extend(outbox.first_buffers(sent).map(|buffer| (id, buffer)));
                sent
            }
        };
        outbox.consume(sent);
        Ok(())
    }

    /// Lets go of the buffers that the kernel is done with.
    pub fn release(&mut self) {
        match release(&self.socket, &mut self.buffers) {
            Some(true) => self.record.back_off(),
            Some(false) => self.record.last_pause = 0,
            None => {}
        }
    }

    fn is_worth_it(&mut self, outbox: &Outbox) -> bool {
        match self.record.mode {
            // Frozen headers leave `written_len`, by which the owner bounds what is left unread.
            _ if outbox.is_backed_up() => false,
            // Lent memory would have to be copied first.
            ZeroCopy::From(bytes)
                if !outbox.has_loans() && outbox.mean_payload() >= bytes as usize =>
            {
                self.record.pause.checked_sub(1).map(|rest| self.record.pause = rest).is_none()
            }
            mode => mode == ZeroCopy::Always,
        }
    }
}

/// If a buffer went back to the pool now, the peer could be sent its next user's data.
impl Drop for Pins {
    fn drop(&mut self) {
        self.release();
        if !self.buffers.is_empty() {
            // Either fails only if the connection is gone already.
            self.socket.set_tcp_user_timeout(Some(ORPHAN_PATIENCE)).ok();
            self.socket.shutdown(Shutdown::Both).ok();
            let orphans = &mut *self.waker.shared().orphans.borrow_mut();
            orphans.release(self.waker.now());
            orphans.0.push((self.socket.clone(), mem::take(&mut self.buffers)));
        }
    }
}

/// Connections that were dropped while the kernel had buffers of theirs.
#[derive(Default)]
pub(crate) struct Orphans(Vec<(Rc<Socket>, Pinned)>);

impl Orphans {
    /// Closes those that have none any more. Says when to call again.
    pub fn release(&mut self, now: Instant) -> Option<Instant> {
        self.0.retain_mut(|(socket, buffers)| {
            release(socket, buffers);
            !buffers.is_empty()
        });
        (!self.0.is_empty()).then(|| now + ORPHAN_INTERVAL)
    }
}

/// Reads the error queue. If that had a report, it says whether the kernel copied.
fn release(socket: &Socket, buffers: &mut Pinned) -> Option<bool> {
    let mut has_copied = None;
    while let Some(report) = next_report(socket) {
        if report.ee_origin == ORIGIN_ZERO_COPY {
            let (first, last) = (report.ee_info, report.ee_data);
            buffers.retain(|(id, _)| id.wrapping_sub(first) > last.wrapping_sub(first));
            *has_copied.get_or_insert(false) |= report.ee_code & CODE_COPIED != 0;
        }
    }
    has_copied
}

fn next_report(socket: &Socket) -> Option<libc::sock_extended_err> {
    /// The one control message of a report, which an address follows.
    #[repr(C)]
    struct Control(libc::cmsghdr, libc::sock_extended_err, libc::sockaddr_in6);

    // SAFETY: all of these are integers and raw pointers, for which zeroes are valid.
    let (mut control, mut message): (Control, libc::msghdr) = unsafe { mem::zeroed() };
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = size_of::<Control>();
    // SAFETY: the kernel writes no more than `msg_controllen` bytes, during the call.
    let result = unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_ERRQUEUE) };
    (result >= 0).then_some(control.1)
}
