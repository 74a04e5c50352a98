//! A target that works out an honest reply, and then lets a script change it.

mod connection;
pub mod model;
pub mod pdu;

use crate::relay::Listener;
use model::Model;
use parking_lot::{Mutex, MutexGuard};
use pdu::{Pdu, Replies};
use ripstop_spec::identify::Cns;
use ripstop_spec::log::{GetLogPage, LogId};
use ripstop_spec::{AdminOpcode, Command, IoOpcode, Status};
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

pub struct Mock {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    _listener: Listener,
}

type Script = Box<dyn FnMut(&Exchange, &mut Vec<Pdu>, &mut Model) + Send>;

#[derive(Default)]
pub struct State {
    pub model: Model,
    /// Each command that has come, in order.
    pub seen: Vec<Exchange>,
    /// Each H2CTermReq that has come.
    pub terminations: Vec<Pdu>,
    /// The rules that the host has broken, which fail the test unless it `forgives`.
    complaints: Vec<&'static str>,
    pub forgives: bool,
    /// Whether it keeps an I/O connection open when the host has closed its end.
    pub lingers: bool,
    /// Those connections. Dropping one closes it.
    pub lingering: Vec<Arc<TcpStream>>,
    script: Option<Script>,
    event_request: Option<(Arc<TcpStream>, Replies)>,
    event: Option<u32>,
}

/// What the host has asked for.
#[derive(Clone)]
pub struct Exchange {
    /// `None` for the ICReq.
    pub command: Option<Command>,
    /// As much of the command's data as has come.
    pub data: Vec<u8>,
    pub is_io_queue: bool,
    pub replies: Replies,
    pub time: Instant,
}

impl Exchange {
    pub fn is_io(&self, opcode: IoOpcode) -> bool {
        self.is_io_queue && self.command.is_some_and(|command| command.opcode == opcode.0)
    }

    pub fn is_admin(&self, opcode: AdminOpcode) -> bool {
        !self.is_io_queue && self.command.is_some_and(|command| command.opcode == opcode.0)
    }

    pub fn identifies(&self, cns: Cns) -> bool {
        self.is_admin(AdminOpcode::IDENTIFY) && self.command.unwrap().dword10 == u32::from(cns.0)
    }

    /// The offset, if it reads this log page.
    pub fn reads_log(&self, id: LogId) -> Option<u64> {
        let command: GetLogPage = zerocopy::transmute!(self.command?);
        (self.is_admin(AdminOpcode::GET_LOG_PAGE) && command.id == id).then(|| command.offset.get())
    }

    pub fn refusal(&self, status: Status) -> Vec<Pdu> {
        vec![self.replies.response(status, 0)]
    }
}

impl Mock {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Model)) -> Self {
        let state = Arc::<Mutex<State>>::default();
        change(&mut state.lock().model);
        let shared = state.clone();
        let listener = Listener::new(move |stream| {
            let state = shared.clone();
            thread::spawn(move || connection::serve(stream, &state));
        });
        Self { address: listener.address, state, _listener: listener }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Lets `script` change every reply from now on.
    pub fn script(
        &self,
        script: impl FnMut(&Exchange, &mut Vec<Pdu>, &mut Model) + Send + 'static,
    ) {
        self.state().script = Some(Box::new(script));
    }

    /// Lets `change` change the next reply that `picks` picks.
    pub fn once(
        &self,
        picks: impl Fn(&Exchange) -> bool + Send + 'static,
        change: impl FnOnce(&Exchange, &mut Vec<Pdu>) + Send + 'static,
    ) {
        let mut change = Some(change);
        self.script(move |exchange, reply, _| {
            if let Some(change) = change.take_if(|_| picks(exchange)) {
                change(exchange, reply);
            }
        });
    }

    /// The I/O commands of this kind that have come.
    pub fn seen(&self, opcode: IoOpcode) -> Vec<Exchange> {
        self.state().seen.iter().filter(|exchange| exchange.is_io(opcode)).cloned().collect()
    }

    /// Reports an asynchronous event, as soon as the host has asked for one.
    pub fn notify(&self, event: u32) {
        let mut state = self.state();
        state.event = Some(event);
        state.report_event();
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        let State { complaints, forgives, .. } = &*self.state();
        let is_fine = complaints.is_empty() || *forgives || thread::panicking();
        assert!(is_fine, "the host sent {complaints:?}");
    }
}

impl State {
    fn report_event(&mut self) {
        if let Some(event) = self.event
            && let Some((stream, replies)) = self.event_request.take()
        {
            self.event = None;
            (&*stream).write_all(&replies.response(Status::SUCCESS, event.into()).to_bytes()).ok();
        }
    }
}
