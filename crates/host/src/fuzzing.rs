//! The parts that read what a target says, with no socket behind them.

use crate::controller::Controller;
use crate::flight::{Flight, Flights};
use crate::tcp::protocol::Protocol;
use crate::{Cause, Namespace, Options, namespace};
use ripstop_reactor::Buffer;
use ripstop_spec::{Command, Completion, identify};
use ripstop_tcp::Digests;
use std::ops::Range;

pub use namespace::ana_states;

/// The host's end of an NVMe/TCP connection.
pub struct Connection(Protocol, Flights, Vec<Command>);

impl Connection {
    /// Queues the ICReq.
    pub fn new(digests: Digests) -> Self {
        Self(Protocol::new(digests), Flights::default(), Vec::new())
    }

    /// Queues a command that moves the part `data` of `buffer`.
    pub fn submit(&mut self, command: Command, buffer: Buffer, data: Range<usize>, capsule: usize) {
        let flight = Flight { data, ..Flight::new(command, buffer, self.2.len(), None) };
        let flight = self.1.insert(flight);
        self.0.send(flight, capsule);
        self.2.push(flight.command);
    }

    /// Takes all that is queued as sent, and says how much that was.
    pub fn send(&mut self) -> usize {
        self.0.transmit(std::mem::take).len()
    }

    /// Receives `bytes`. If `direct`, those that have a place go straight there.
    pub fn receive(&mut self, bytes: &[u8], direct: bool) -> Result<(), Cause> {
        let Self(protocol, flights, _) = self;
        let place = protocol.place(flights);
        let (placed, rest) = bytes.split_at(if direct { place.len().min(bytes.len()) } else { 0 });
        place[..placed.len()].copy_from_slice(placed);
        protocol.placed(placed.len(), flights);
        protocol.consume(rest, flights)
    }

    /// The commands that have ended, and then those that have not.
    pub fn finish(mut self) -> impl Iterator<Item = (Command, Buffer, Option<Completion>)> {
        let unanswered = self.1.take_unanswered().into_iter().map(|flight| (flight.land(), None));
        let ended = self.1.ended.into_iter().map(|(flight, completion)| (flight, Some(completion)));
        ended
            .chain(unanswered)
            .map(move |(landed, answer)| (self.2[landed.owner], landed.buffer, answer))
    }
}

/// The namespace that these answers describe, if it can be used, and the largest transfer.
pub fn describe(
    capabilities: u64,
    controller: &identify::Controller,
    data: &identify::Namespace,
    descriptors: &[u8],
) -> Option<(Namespace, usize)> {
    let controller = Controller::new(0, capabilities.into(), *controller, Options::MAX_TIME);
    Some((namespace::describe(&controller, 1, data, descriptors).ok()?, controller.max_transfer))
}
