//! Stands between host and target, to see PDUs, change them, or be the path that is lost.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

// These are from the specification, so that they do not depend on the codec under test.
pub const COMMAND: u8 = 4;
pub const H2C_DATA: u8 = 6;
pub const C2H_DATA: u8 = 7;
pub const HEADER_DIGEST: u8 = 1;
pub const DATA_DIGEST: u8 = 2;

/// What the common header of a PDU says.
#[derive(Clone, Copy)]
pub struct Header {
    /// Connections are numbered from zero, as they arrive.
    pub connection: usize,
    pub kind: u8,
    pub flags: u8,
    pub has_data: bool,
}

#[derive(Default)]
struct State {
    seen: Vec<Header>,
    streams: Vec<TcpStream>,
    is_cut: bool,
}

pub struct Relay {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn new(target: SocketAddr) -> Self {
        Self::editing(target, |_| {})
    }

    /// Passes the data of each C2HData PDU through `edit`. It relays until the tests end.
    pub fn editing(target: SocketAddr, edit: fn(&mut [u8])) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = relay.state.clone();
        thread::spawn(move || {
            for (connection, host) in listener.incoming().flatten().enumerate() {
                let mut locked = state.lock().unwrap();
                if locked.is_cut {
                    continue;
                }
                let target = TcpStream::connect(target).unwrap();
                for ends in [[&host, &target], [&target, &host]] {
                    let ([from, to], state) =
                        (ends.map(|it| it.try_clone().unwrap()), state.clone());
                    thread::spawn(move || {
                        pass_on(&from, &to, connection, edit, &state)
                            .or_else(|_| to.shutdown(Shutdown::Write))
                    });
                }
                locked.streams.push(host);
            }
        });
        relay
    }

    /// The PDUs that have passed, either way, and that `matches` picks.
    pub fn seen(&self, matches: impl Fn(&Header) -> bool) -> Vec<Header> {
        self.state.lock().unwrap().seen.iter().copied().filter(matches).collect()
    }

    /// Breaks every connection, and hangs up on new ones.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = true;
        for stream in state.streams.drain(..) {
            stream.shutdown(Shutdown::Both).ok();
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
    }
}

fn pass_on(
    mut from: &TcpStream,
    mut to: &TcpStream,
    connection: usize,
    edit: fn(&mut [u8]),
    state: &Mutex<State>,
) -> io::Result<()> {
    to.set_nodelay(true)?;
    loop {
        let mut header = [0; 8];
        from.read_exact(&mut header)?;
        let [kind, flags, _, data_offset, length @ ..] = header;
        let mut pdu = header.to_vec();
        pdu.resize(u32::from_le_bytes(length) as usize, 0);
        from.read_exact(&mut pdu[header.len()..])?;
        if kind == C2H_DATA {
            edit(&mut pdu[data_offset.into()..]);
        }
        let has_data = data_offset > 0;
        state.lock().unwrap().seen.push(Header { connection, kind, flags, has_data });
        to.write_all(&pdu)?;
    }
}
