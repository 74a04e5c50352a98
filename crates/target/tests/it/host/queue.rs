//! One connection. It checks the framing of everything that it receives.

use super::{Command, Fields, PATIENCE, status, wire::*};
use std::collections::HashMap;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

const UNKNOWN_FABRICS_TYPE: u8 = 0xfc;

/// How a command ended.
#[derive(Debug, Default)]
pub struct Reply {
    pub id: u16,
    pub status: u16,
    pub result: u64,
    /// SQHD and SQID, unless the success flag stood in for the response.
    pub position: Option<(u16, u16)>,
    pub data: Vec<u8>,
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, status::SUCCESS, "status {:#x}", self.status);
        self
    }
}

#[derive(Clone, Copy, Debug)]
pub struct R2t {
    pub id: u16,
    pub tag: u16,
    pub length: usize,
}

#[derive(Debug, PartialEq)]
pub struct Termination {
    pub status: u16,
    pub information: u32,
    pub header: Vec<u8>,
}

#[derive(Debug)]
pub enum Event {
    Reply(Reply),
    R2t(R2t),
    Termination(Termination),
    Closed,
}

pub struct Queue {
    pub stream: TcpStream,
    pub digests: u8,
    /// Sends each byte by itself.
    pub trickle: bool,
    alignment: usize,
    last_id: u16,
    /// The data of reads whose response has not come yet.
    data: HashMap<u16, Vec<u8>>,
}

impl Queue {
    /// A connection on which nothing has been said.
    pub fn open(address: SocketAddr) -> Self {
        assert!(address.ip().is_loopback());
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { stream, digests: 0, trickle: false, alignment: 4, last_id: 0, data: HashMap::new() }
    }

    /// Sends ICReq, and returns ICResp.
    pub fn initialize(&mut self, digests: u8, alignment_z: u8) -> Vec<u8> {
        self.send(&ic_request(digests, alignment_z));
        (self.digests, self.alignment) = (digests, (usize::from(alignment_z) + 1) * 4);
        self.receive_pdu().expect("the target closed the connection")
    }

    pub fn send(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(if self.trickle { 1 } else { usize::MAX }) {
            self.stream.write_all(piece).unwrap();
            if self.trickle {
                std::thread::sleep(std::time::Duration::from_micros(50));
            }
        }
    }

    /// Gives `command` the next ID, and puts it in a capsule as it is.
    pub fn capsule(&mut self, command: Command, data: &[u8]) -> Vec<u8> {
        self.last_id = self.last_id.wrapping_add(1);
        pdu(0x04, self.digests, &command.with(2, self.last_id.to_le_bytes()).0, 0, data)
    }

    /// Sends a command, with `data` in its capsule if there is any. Returns its ID.
    pub fn submit(&mut self, command: Command, data: &[u8]) -> u16 {
        let command = if data.is_empty() { command } else { command.in_capsule(0, data.len()) };
        let capsule = self.capsule(command, data);
        self.send(&capsule);
        self.last_id
    }

    /// Sends a command, and waits until the target asks for its data.
    #[track_caller]
    pub fn submit_for_r2t(&mut self, command: Command) -> R2t {
        let id = self.submit(command, &[]);
        match self.next() {
            Event::R2t(r2t) if r2t.id == id => r2t,
            other => panic!("{other:?} in place of an R2T"),
        }
    }

    /// Sends `count` times a command that needs an R2T, and returns those that come at once.
    pub fn submit_many(&mut self, command: Command, count: usize) -> Vec<R2t> {
        (0..count).for_each(|_| _ = self.submit(command, &[]));
        let mut r2ts = Vec::new();
        // Unsent headers count against the budget, so the last R2T may come a turn later.
        for _ in 0..2 {
            let marker = self.submit(Command::fabrics(UNKNOWN_FABRICS_TYPE), &[]);
            loop {
                match self.next() {
                    Event::R2t(r2t) => r2ts.push(r2t),
                    Event::Reply(reply) if reply.id == marker => break,
                    other => panic!("{other:?} in place of an R2T"),
                }
            }
        }
        r2ts
    }

    /// Answers an R2T with one PDU.
    pub fn supply(&mut self, r2t: R2t, data: &[u8]) {
        assert_eq!(r2t.length, data.len());
        self.send(&data_pdu(self.digests | LAST_PDU, r2t.id, r2t.tag, 0, data));
    }

    #[track_caller]
    pub fn run(&mut self, command: Command) -> Reply {
        self.run_with(command, &[])
    }

    #[track_caller]
    pub fn run_with(&mut self, command: Command, data: &[u8]) -> Reply {
        let id = self.submit(command, data);
        self.reply_to(id)
    }

    #[track_caller]
    pub fn run_with_r2t(&mut self, command: Command, data: &[u8]) -> Reply {
        let r2t = self.submit_for_r2t(command);
        self.supply(r2t, data);
        self.reply_to(r2t.id)
    }

    /// The result of a command that must succeed.
    #[track_caller]
    pub fn result(&mut self, command: Command) -> u64 {
        self.run(command).ok().result
    }

    /// The data of a command that must succeed.
    #[track_caller]
    pub fn data(&mut self, command: Command) -> Vec<u8> {
        let data = self.run(command).ok().data;
        assert_eq!(dword(data.len()), command.0.u32_at(32));
        data
    }

    #[track_caller]
    pub fn read(&mut self, namespace: u32, lba: u64, bytes: usize) -> Vec<u8> {
        self.data(Command::read(namespace, lba, bytes))
    }

    #[track_caller]
    pub fn write(&mut self, namespace: u32, lba: u64, data: &[u8]) {
        let command = Command::write(namespace, lba, data.len());
        if data.len() <= 8192 {
            self.run_with(command, data).ok();
        } else {
            self.run_with_r2t(command, data).ok();
        }
    }

    /// Shows that the target has seen all that was sent, and has had nothing else to say. The
    /// command is one that it refuses at once.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        assert_eq!(self.run(Command::fabrics(UNKNOWN_FABRICS_TYPE)).status, status::INVALID_OPCODE);
    }

    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        match self.next() {
            Event::Reply(reply) => reply,
            other => panic!("{other:?} in place of a reply"),
        }
    }

    #[track_caller]
    pub fn reply_to(&mut self, id: u16) -> Reply {
        let reply = self.reply();
        assert_eq!(reply.id, id, "another command ended first, with {:#x}", reply.status);
        reply
    }

    /// Waits for the target to close the connection, without another word.
    #[track_caller]
    pub fn assert_closes(&mut self) {
        let event = self.next();
        assert!(matches!(event, Event::Closed), "{event:?} in place of the end");
    }

    /// Discards what comes until the target has closed the connection.
    #[track_caller]
    pub fn drain(&mut self) {
        while self.receive_pdu().is_some() {}
    }

    /// Closes the host's end, and keeps the socket so that the target's end can be watched.
    pub fn hang_up(&self) {
        // It fails if the target has reset the connection already.
        self.stream.shutdown(Shutdown::Write).ok();
    }

    /// Whether the connection is open and has nothing to read.
    pub fn is_silent(&self) -> bool {
        self.stream.set_nonblocking(true).unwrap();
        let peeked = self.stream.peek(&mut [0]);
        self.stream.set_nonblocking(false).unwrap();
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    #[track_caller]
    pub fn next(&mut self) -> Event {
        loop {
            let Some(pdu) = self.receive_pdu() else { return Event::Closed };
            if pdu[0] == 0x03 {
                assert!(pdu[1..4] == [0, 24, 0] && pdu[14..24].is_zero() && pdu.len() <= 152);
                let (status, information) = (pdu.u16_at(8), pdu.u32_at(10));
                let header = pdu[24..].to_vec();
                return Event::Termination(Termination { status, information, header });
            }
            let (data, id) = (self.unframe(&pdu), pdu.u16_at(8));
            match pdu[0] {
                0x05 => return Event::Reply(self.response(&pdu[8..24])),
                0x09 => {
                    assert_eq!(pdu.u32_at(12), 0, "one R2T asks for everything");
                    let (tag, length) = (pdu.u16_at(10), pdu.u32_at(16) as usize);
                    return Event::R2t(R2t { id, tag, length });
                }
                0x07 => {
                    assert_eq!((pdu.u32_at(12), pdu.u32_at(16)), (0, dword(data.len())));
                    assert_ne!(pdu[1] & LAST_PDU, 0, "one PDU brings everything");
                    if pdu[1] & SUCCESS_FLAG != 0 {
                        return Event::Reply(Reply { id, data: data.to_vec(), ..Reply::default() });
                    }
                    self.data.insert(id, data.to_vec());
                }
                kind => panic!("a PDU of type {kind:#x}"),
            }
        }
    }

    fn response(&mut self, entry: &[u8]) -> Reply {
        let id = entry.u16_at(12);
        Reply {
            id,
            status: entry.u16_at(14) >> 1,
            result: entry.u64_at(0),
            position: Some((entry.u16_at(8), entry.u16_at(10))),
            data: self.data.remove(&id).unwrap_or_default(),
        }
    }

    /// Checks the digests and the alignment of a PDU, and returns its data.
    fn unframe<'a>(&self, pdu: &'a [u8]) -> &'a [u8] {
        let has_data = pdu[0] == 0x07;
        let digests = if has_data { self.digests } else { self.digests & HEADER_DIGEST };
        assert_eq!((pdu[1] & BOTH_DIGESTS, pdu[2]), (digests, 24));
        let mut header_end = 24;
        if digests & HEADER_DIGEST != 0 {
            assert_eq!(pdu.u32_at(24), crc32c(&pdu[..24]));
            header_end += 4;
        }
        if !has_data {
            assert_eq!((pdu[3], pdu.len()), (0, header_end));
            return &[];
        }
        let start = usize::from(pdu[3]);
        assert_eq!(start, header_end.next_multiple_of(self.alignment));
        assert!(pdu[header_end..start].is_zero());
        if digests & DATA_DIGEST == 0 {
            return &pdu[start..];
        }
        let (data, digest) = pdu[start..].split_last_chunk().unwrap();
        assert_eq!(u32::from_le_bytes(*digest), crc32c(data));
        data
    }

    #[track_caller]
    fn receive_pdu(&mut self) -> Option<Vec<u8>> {
        let mut pdu = vec![0; 8];
        let received = self.stream.read_exact(&mut pdu).and_then(|()| {
            pdu.resize(pdu.u32_at(4) as usize, 0);
            self.stream.read_exact(&mut pdu[8..])
        });
        match received.map_err(|error| error.kind()) {
            Ok(()) => Some(pdu),
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => None,
            Err(kind) => panic!("nothing came from the target: {kind}"),
        }
    }
}
