//! A relay that notes which PDUs pass, since the kernel does not tell what it negotiated.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{mem, thread};

// These are from the specification, so that they do not depend on the codec under test.
const RESPONSE: u8 = 5;
const H2C_DATA: u8 = 6;
const C2H_DATA: u8 = 7;
pub const HEADER_DIGEST: u8 = 1;
pub const DATA_DIGEST: u8 = 2;
pub const LAST: u8 = 4;
const SUCCESS: u8 = 8;

#[derive(Default)]
pub struct Seen {
    /// Each set of flags that an H2CData PDU had.
    pub data_from_host: BTreeSet<u8>,
    /// The same for C2HData, apart from the success flag.
    pub data_from_target: BTreeSet<u8>,
    /// Whether a C2HData PDU had the success flag.
    pub success_flag: bool,
    /// Whether a completion had the queue head that stands for no flow control.
    pub flow_control_off: bool,
}

impl Seen {
    fn note(&mut self, pdu: &[u8]) {
        match (pdu[0], pdu[1]) {
            (RESPONSE, _) => self.flow_control_off |= pdu[16..18] == [0xff; 2],
            (H2C_DATA, flags) => _ = self.data_from_host.insert(flags),
            (C2H_DATA, flags) => {
                self.data_from_target.insert(flags & !SUCCESS);
                self.success_flag |= flags & SUCCESS != 0;
            }
            _ => {}
        }
    }
}

pub struct Tap {
    pub port: u16,
    seen: Arc<Mutex<Seen>>,
}

impl Tap {
    /// Relays to `target`, until the tests end.
    pub fn new(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tap = Self { port: listener.local_addr().unwrap().port(), seen: Arc::default() };
        let seen = tap.seen.clone();
        thread::spawn(move || {
            for host in listener.incoming() {
                let (host, target) = (host.unwrap(), TcpStream::connect(target).unwrap());
                for (from, to) in [(&host, &target), (&target, &host)] {
                    let [from, to] = [from, to].map(|stream| stream.try_clone().unwrap());
                    let seen = seen.clone();
                    thread::spawn(move || {
                        relay(&from, &to, &seen).or_else(|_| to.shutdown(Shutdown::Write))
                    });
                }
            }
        });
        tap
    }

    /// What has passed since the last call.
    pub fn take(&self) -> Seen {
        mem::take(&mut self.seen.lock().unwrap())
    }
}

fn relay(mut from: &TcpStream, mut to: &TcpStream, seen: &Mutex<Seen>) -> io::Result<()> {
    to.set_nodelay(true)?;
    loop {
        let mut header = [0; 8];
        from.read_exact(&mut header)?;
        let [_, _, _, _, length @ ..] = header;
        let mut pdu = header.to_vec();
        pdu.resize(u32::from_le_bytes(length) as usize, 0);
        from.read_exact(&mut pdu[header.len()..])?;
        seen.lock().unwrap().note(&pdu);
        to.write_all(&pdu)?;
    }
}
