//! One connection of the mock, which also checks what the host sends.

use super::pdu::{DATA_DIGEST, HEADER_DIGEST, LAST, Pdu, Replies, at};
use super::{Exchange, State};
use parking_lot::Mutex;
use ripstop_spec::fabrics::{Connect, FabricsType};
use ripstop_spec::{AdminOpcode, Command, Direction, Status};
use std::collections::HashMap;
use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Instant;
use zerocopy::FromBytes;

struct Connection {
    stream: Arc<TcpStream>,
    digests: u8,
    is_io_queue: bool,
    /// The commands whose data is still to come.
    writes: HashMap<u16, Exchange>,
}

pub fn serve(stream: TcpStream, state: &Mutex<State>) {
    let stream = Arc::new(stream);
    let mut connection =
        Connection { stream: stream.clone(), digests: 0, is_io_queue: false, writes: [].into() };
    while let Ok(pdu) = Pdu::read(&*stream) {
        let reply = connection.reply(pdu, &mut state.lock());
        // If this fails, a termination request may still be there to read.
        (&*stream).write_all(&Vec::from_iter(reply.iter().map(Pdu::to_bytes)).concat()).ok();
    }
    let mut state = state.lock();
    if state.lingers && connection.is_io_queue {
        state.lingering.push(stream);
    } else {
        stream.shutdown(Shutdown::Both).ok();
    }
}

impl Connection {
    fn reply(&mut self, pdu: Pdu, state: &mut State) -> Vec<Pdu> {
        let exchange = match pdu.header[at::TYPE] {
            0 => {
                self.digests = pdu.header[at::DGST];
                Some(self.exchange(None, Vec::new()))
            }
            2 => {
                state.terminations.push(pdu);
                None
            }
            4 => Some(self.command(pdu, state)),
            6 => self.data(&pdu, state),
            _ => {
                state.complaints.push("a PDU that is not a host's");
                None
            }
        };
        let Some(exchange) = exchange else { return Vec::new() };
        let mut reply = self.honest_reply(&exchange, state);
        if let Some(script) = &mut state.script {
            script(&exchange, &mut reply, &mut state.model);
        }
        reply
    }

    fn exchange(&self, command: Option<Command>, data: Vec<u8>) -> Exchange {
        let command_id = command.unwrap_or_default().id.get();
        let replies = Replies { digests: self.digests, command_id };
        Exchange { command, data, is_io_queue: self.is_io_queue, replies, time: Instant::now() }
    }

    fn command(&mut self, pdu: Pdu, state: &mut State) -> Exchange {
        self.check_framing(&pdu, state);
        let command = Command::read_from_bytes(&pdu.header[8..]).unwrap();
        if command.fabrics_type() == Some(FabricsType::CONNECT) {
            let connect: Connect = zerocopy::transmute!(command);
            self.is_io_queue = connect.queue_id != 0;
        }
        let exchange = self.exchange(Some(command), pdu.payload);
        state.seen.push(exchange.clone());
        exchange
    }

    /// Returns the command if this is the last PDU that its R2T asked for.
    fn data(&mut self, pdu: &Pdu, state: &mut State) -> Option<Exchange> {
        self.check_framing(pdu, state);
        let id = pdu.u16(at::CCCID);
        let exchange = self.writes.get_mut(&id)?;
        let described = (pdu.u16(at::TTAG), pdu.u32(at::OFFSET), pdu.u32(at::LENGTH));
        if described != (Replies::TAG, exchange.data.len(), pdu.payload.len()) {
            state.complaints.push("data that no R2T asked for");
        }
        if pdu.payload.len() > state.model.max_data_pdu {
            state.complaints.push("more than MAXH2CDATA");
        }
        exchange.data.extend(&pdu.payload);
        (pdu.header[at::FLAGS] & LAST != 0).then(|| self.writes.remove(&id))?
    }

    fn check_framing(&self, pdu: &Pdu, state: &mut State) {
        let digests =
            if pdu.payload.is_empty() { HEADER_DIGEST } else { HEADER_DIGEST | DATA_DIGEST };
        if pdu.damaged != 0 || pdu.header[at::FLAGS] & !LAST != self.digests & digests {
            state.complaints.push("wrong digests");
        }
        if !usize::from(pdu.header[at::PDO])
            .is_multiple_of(4 * usize::from(state.model.alignment_z) + 4)
        {
            state.complaints.push("data that is not aligned as CPDA says");
        }
    }

    fn honest_reply(&mut self, exchange: &Exchange, state: &mut State) -> Vec<Pdu> {
        let (model, replies, data) = (&mut state.model, exchange.replies, &exchange.data);
        let Some(command) = &exchange.command else {
            let mut greeting = Pdu::new(1, 128, 0, &[]);
            greeting.set(at::CPDA, [model.alignment_z, self.digests]);
            greeting.set_u32(at::MAXH2CDATA, model.max_data_pdu);
            return vec![greeting];
        };
        let length = command.sgl.length.get() as usize;
        if command.direction() == Direction::ToController && data.len() < length {
            self.writes.insert(replies.command_id, exchange.clone());
            return vec![replies.r2t(data.len(), model.max_r2t.min(length - data.len()))];
        }
        if exchange.is_admin(AdminOpcode::ASYNC_EVENT_REQUEST) {
            state.event_request = Some((self.stream.clone(), replies));
            state.report_event();
            return Vec::new();
        }
        let answer = match command.fabrics_type() {
            Some(_) => model.fabrics(command),
            None if self.is_io_queue => model.io(command, data),
            None => model.admin(command),
        };
        match answer {
            Err(status) => exchange.refusal(status),
            Ok((result, mut data)) if command.direction() == Direction::ToHost && length > 0 => {
                data.resize(length, 0);
                vec![replies.data(0, &data, LAST), replies.response(Status::SUCCESS, result)]
            }
            Ok((result, _)) => vec![replies.response(Status::SUCCESS, result)],
        }
    }
}
