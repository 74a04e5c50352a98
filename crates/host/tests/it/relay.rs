//! A path to a target that a test can cut and lead elsewhere.
//!
//! Its port stays bound meanwhile, so a host that reconnects never meets another program there.

use parking_lot::Mutex;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, thread};

/// Accepts connections on a port of its own until it is dropped.
pub struct Listener {
    pub address: SocketAddr,
    socket: Arc<TcpListener>,
    is_dropped: Arc<AtomicBool>,
}

impl Listener {
    pub fn new(mut accept: impl FnMut(TcpStream) + Send + 'static) -> Self {
        let socket = Arc::new(TcpListener::bind("127.0.0.1:0").unwrap());
        let is_dropped = Arc::<AtomicBool>::default();
        let (listener, must_end) = (socket.clone(), is_dropped.clone());
        thread::spawn(move || {
            let incoming = listener.incoming().take_while(|_| !must_end.load(Ordering::SeqCst));
            for stream in incoming.flatten() {
                stream.set_nodelay(true).unwrap();
                accept(stream);
            }
        });
        Self { address: socket.local_addr().unwrap(), socket, is_dropped }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::SeqCst);
        socket2::SockRef::from(&*self.socket).shutdown(Shutdown::Both).ok();
    }
}

pub struct Relay {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    _listener: Listener,
}

#[derive(Default)]
struct State {
    target: Option<SocketAddr>,
    to_target: Vec<Arc<TcpStream>>,
    accepted: usize,
}

impl Relay {
    pub fn new(target: SocketAddr) -> Self {
        let state = Arc::new(Mutex::new(State { target: Some(target), ..State::default() }));
        let shared = state.clone();
        let listener = Listener::new(move |host| {
            let mut state = shared.lock();
            state.accepted += 1;
            let Some(Ok(target)) = state.target.map(TcpStream::connect) else { return };
            target.set_nodelay(true).unwrap();
            let (host, target) = (Arc::new(host), Arc::new(target));
            state.to_target.push(target.clone());
            for (from, to) in [(host.clone(), target.clone()), (target, host)] {
                thread::spawn(move || {
                    io::copy(&mut &*from, &mut &*to).ok();
                    to.shutdown(Shutdown::Write).ok();
                });
            }
        });
        Self { address: listener.address, state, _listener: listener }
    }

    /// Ends its connections, and closes new ones at once. The host learns of it when the target
    /// has closed its end.
    pub fn cut(&self) {
        let mut state = self.state.lock();
        state.target = None;
        state.to_target.drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Write));
    }

    pub fn lead_to(&self, target: SocketAddr) {
        self.state.lock().target = Some(target);
    }

    /// How many connections it has had.
    pub fn accepted(&self) -> usize {
        self.state.lock().accepted
    }
}
