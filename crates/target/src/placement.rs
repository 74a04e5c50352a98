//! Which core gets a new connection, and whether there is room for it.

use crate::port::PortInfo;
use crate::transport::Endpoints;
use crate::worker::Order;
use parking_lot::Mutex;
use ripstop_reactor::Sender;
use std::collections::HashMap;
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::Arc;

pub(crate) struct Placement {
    cores: Vec<Sender<Order>>,
    per_address: usize,
    counts: Mutex<Counts>,
}

struct Counts {
    /// For each core, the connections that carry I/O or may yet do so.
    load: Vec<usize>,
    by_address: HashMap<IpAddr, usize>,
}

impl Placement {
    pub fn new(cores: impl Iterator<Item = Sender<Order>>, per_address: usize) -> Self {
        let cores: Vec<_> = cores.collect();
        let counts = Counts { load: vec![0; cores.len()], by_address: HashMap::new() };
        Self { cores, per_address, counts: Mutex::new(counts) }
    }

    pub fn listen(self: &Arc<Self>, listener: TcpListener, port: PortInfo) {
        self.cores[0].send(Order::Listen(listener, port, self.clone()));
    }

    /// Gives `stream` to the core with the least load, or closes it.
    pub fn place(self: &Arc<Self>, stream: TcpStream, endpoints: Endpoints) {
        let address = endpoints.peer.ip();
        let mut counts = self.counts.lock();
        let from_address = counts.by_address.get(&address).copied().unwrap_or(0);
        if from_address >= self.per_address {
            return tracing::warn!("refused {address}, which has {from_address} connections");
        }
        counts.by_address.insert(address, from_address + 1);
        let core = (0..self.cores.len()).min_by_key(|&core| counts.load[core]).unwrap_or(0);
        counts.load[core] += 1;
        drop(counts);
        let seat = Seat { placement: self.clone(), address, loads: Some(core) };
        self.cores[core].send(Order::Adopt(stream, endpoints, seat));
    }
}

/// Counts one connection for as long as it lives.
pub(crate) struct Seat {
    placement: Arc<Placement>,
    address: IpAddr,
    loads: Option<usize>,
}

impl Seat {
    /// Stops counting the connection as load. If admin queues counted, hosts with one I/O queue
    /// each would put all their I/O on every second core.
    pub fn weigh_nothing(&mut self) {
        if let Some(core) = self.loads.take() {
            self.placement.counts.lock().load[core] -= 1;
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.weigh_nothing();
        let by_address = &mut self.placement.counts.lock().by_address;
        if let Some(count) = by_address.remove(&self.address).filter(|&count| count > 1) {
            by_address.insert(self.address, count - 1);
        }
    }
}
