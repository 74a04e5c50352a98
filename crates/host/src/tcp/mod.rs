//! NVMe/TCP, the host's end.

mod protocol;

use crate::flight::{Flight, Flights};
use crate::transport::Transport;
use crate::{Cause, Options};
use protocol::Protocol;
use ripstop_reactor::Waker;
use ripstop_reactor::net::{Outbox, TcpStream};
use ripstop_tcp::{Digests, Fatal};
use std::io;
use std::net::SocketAddr;

/// The most that one poll receives.
const RECEIVE_BYTES: usize = 256 << 10;

pub(crate) struct Connection {
    protocol: Protocol,
    stream: TcpStream,
    waker: Waker,
    /// What the target did wrong.
    fault: Option<Fatal>,
    released: bool,
}

impl Connection {
    pub fn open(address: SocketAddr, options: &Options, waker: &Waker) -> io::Result<Self> {
        let protocol =
            Protocol::new(Digests { header: options.header_digest, data: options.data_digest });
        let stream = TcpStream::connect(address, waker)?;
        Ok(Self { protocol, stream, waker: waker.clone(), fault: None, released: false })
    }

    /// Sends what is left, then the end of the stream, and discards what comes.
    fn linger(&mut self) -> io::Result<()> {
        let send = |outbox: &mut Outbox| self.stream.send(outbox).map(|()| outbox.is_empty());
        if self.protocol.transmit(send)? {
            self.stream.finish();
        }
        self.stream.receive_placed(&mut [], &mut self.waker.buffer(RECEIVE_BYTES)).map(drop)
    }
}

impl Transport for Connection {
    fn is_established(&self) -> bool {
        self.protocol.is_established()
    }

    fn send(&mut self, flight: &mut Flight, in_capsule: usize) {
        self.protocol.send(flight, in_capsule);
    }

    fn receive(&mut self, flights: &mut Flights) -> Result<(), Cause> {
        if !self.stream.is_readable() {
            return Ok(());
        }
        let mut scratch = self.waker.buffer(RECEIVE_BYTES);
        let (placed, input) =
            self.stream.receive_placed(self.protocol.place(flights), &mut scratch)?;
        self.protocol.placed(placed, flights);
        let consumed = self.protocol.consume(input, flights);
        if let Err(Cause::Protocol(fatal)) = consumed {
            self.fault = Some(fatal);
        }
        consumed
    }

    fn flush(&mut self) -> Result<(), Cause> {
        match self.protocol.transmit(|outbox| self.stream.send(outbox)).map_err(Cause::from) {
            // The next receive ends it, after reading what the target had to say first.
            Err(Cause::Closed) => self.waker.wake(),
            sent => sent?,
        }
        Ok(())
    }

    fn close(&mut self) {
        match self.fault {
            Some(fatal) => self.protocol.terminate(fatal),
            None => drop(self.protocol.transmit(std::mem::take)),
        }
        self.is_released();
    }

    fn is_released(&mut self) -> bool {
        // Any other error says nothing about what the target is doing.
        self.released =
            self.released || matches!(self.linger().map_err(Cause::from), Err(Cause::Closed));
        self.released
    }
}
