//! The Connect command: who may have a controller, and which queues it may have.

use super::{Outcome, Queue, Ring, Session};
use crate::admin::Admin;
use crate::budget::Budget;
use crate::controller::{Controller, Host, Member, Message, QueueRefusal};
use crate::subsystem::Denial;
use crate::{QueueStatus, Subsystem};
use ripstop_reactor::{Receiver, mailbox};
use ripstop_spec::fabrics::{ANY_CONTROLLER, Connect, ConnectData};
use ripstop_spec::{Nqn, Status};
use std::mem::offset_of;
use zerocopy::FromBytes;

struct Refusal {
    outcome: Outcome,
    reason: String,
}

impl Refusal {
    fn new(status: Status, reason: impl Into<String>) -> Self {
        Self { outcome: status.into(), reason: reason.into() }
    }

    /// Blames the field of the command at `offset`.
    fn command(offset: usize, reason: impl Into<String>) -> Self {
        let outcome = Outcome { status: Status::CONNECT_INVALID_PARAMETERS, result: offset as u64 };
        Self { outcome, reason: reason.into() }
    }

    /// Blames the field of the data at `offset`.
    fn data(offset: usize, reason: impl Into<String>) -> Self {
        let mut refusal = Self::command(offset, reason);
        refusal.outcome.result |= Connect::INVALID_IN_DATA;
        refusal
    }
}

impl Queue {
    pub(super) fn connect(&mut self, key: usize) -> Outcome {
        let slot = &self.slots[key];
        let connect: Connect = zerocopy::transmute!(slot.command);
        let data = ConnectData::read_from_bytes(&slot.buffer).unwrap_or_default();
        match self.open_session(&connect, &data) {
            Err(Refusal { outcome, reason }) => {
                tracing::warn!(
                    "refused host {} at {}: {reason}",
                    data.host_nqn,
                    self.endpoints.peer
                );
                outcome
            }
            Ok(session) => {
                let flow_control = connect.attributes & Connect::NO_FLOW_CONTROL == 0;
                self.ring =
                    Ring::new(connect.queue_id.get(), connect.queue_size_z.get(), flow_control);
                let (host, config) = (session.controller.host.origin, self.port().config);
                self.budget = Budget::new(&self.commons.lender, host, config.max_transfer);
                let totals = &self.commons.totals;
                let made = if self.ring.id == 0 { &totals.admin_queues } else { &totals.io_queues };
                made.update(|total| total + 1);
                Outcome::success(self.session.insert(session).controller.id.into())
            }
        }
    }

    fn open_session(&mut self, connect: &Connect, data: &ConnectData) -> Result<Session, Refusal> {
        if self.session.is_some() {
            return Err(Refusal::new(Status::COMMAND_SEQUENCE_ERROR, "it is connected already"));
        }
        if connect.format != 0 {
            return Err(Refusal::new(Status::CONNECT_INCOMPATIBLE_FORMAT, "unknown record format"));
        }
        let (subsystem, host) = self.authorise(data)?;
        let (is_admin, config) = (connect.queue_id == 0, self.port().config);
        let most = if is_admin { config.admin_queue_size } else { config.queue_size };
        if !(1..most).contains(&connect.queue_size_z.get()) {
            let reason = format!("a queue has 2 to {most} entries");
            return Err(Refusal::command(offset_of!(Connect, queue_size_z), reason));
        }
        if is_admin {
            self.create_controller(&subsystem, host, connect, data)
        } else {
            self.join_controller(&subsystem, &host, connect, data)
        }
    }

    fn authorise(&self, data: &ConnectData) -> Result<(Subsystem, Host), Refusal> {
        let wanted = Nqn::try_from(&data.subsystem_nqn).ok();
        let subsystem = wanted.and_then(|nqn| self.commons.directory.find(&nqn));
        let nqn = match data.host_nqn.trimmed() {
            // spdk_nvme_perf leaves the name out.
            [] => Ok(Nqn::from_uuid(data.host_id)),
            _ => Nqn::try_from(&data.host_nqn),
        };
        // The name comes first, so that no answer tells of a subsystem on another port.
        let nqn = nqn
            .map_err(|error| Refusal::data(offset_of!(ConnectData, host_nqn), error.to_string()))?;
        let host = Host::new(nqn, data.host_id, self.port().id);
        let deny = |denial| self.deny(denial, &host.nqn, data);
        let subsystem = subsystem.ok_or(Denial::Port).map_err(deny)?;
        subsystem.check_access(&host).map_err(deny)?;
        Ok((subsystem, host))
    }

    fn deny(&self, denial: Denial, host: &Nqn, data: &ConnectData) -> Refusal {
        let wanted = &data.subsystem_nqn;
        match denial {
            Denial::Port => {
                let reason = format!("there is no subsystem {wanted} on {}", self.port().address);
                Refusal::data(offset_of!(ConnectData, subsystem_nqn), reason)
            }
            Denial::Host => {
                // The name comes from a stranger, and may be pasted into a shell.
                let name = shlex::try_quote(host.as_str()).unwrap_or_default();
                let reason = format!("{wanted} does not allow it; --allow-host {name} would");
                Refusal::new(Status::CONNECT_INVALID_HOST, reason)
            }
            Denial::NoFreeId => {
                Refusal::new(Status::CONNECT_CONTROLLER_BUSY, "no controller ID is free")
            }
        }
    }

    /// This queue as its controller will know it, and the inbox that goes with that.
    fn member(&self, id: u16) -> (Member, Receiver<Message>) {
        let (mailbox, inbox) = mailbox(&self.waker);
        let (core, port, peer) = (self.seat.core, self.port().address, self.endpoints.peer);
        (Member { mailbox, status: QueueStatus { id, core, port, peer } }, inbox)
    }

    fn create_controller(
        &mut self,
        subsystem: &Subsystem,
        host: Host,
        connect: &Connect,
        data: &ConnectData,
    ) -> Result<Session, Refusal> {
        if data.controller_id != ANY_CONTROLLER {
            let reason = "controllers are dynamic, so the ID must be 0xffff";
            return Err(Refusal::data(offset_of!(ConnectData, controller_id), reason));
        }
        if subsystem.is_discovery() && !self.seat.admit_discovery() {
            let reason = "its address has too many discovery controllers";
            return Err(Refusal::new(Status::CONNECT_CONTROLLER_BUSY, reason));
        }
        let (member, inbox) = self.member(0);
        let make =
            |id, host| Controller::new(id, host, subsystem.clone(), member, self.waker.now());
        let controller = subsystem
            .add_controller(host.clone(), make)
            .map_err(|denial| self.deny(denial, &host.nqn, data))?;
        tracing::info!("{controller} connected from {}", self.endpoints.peer);
        self.seat.weigh_nothing();
        let (directory, keep_alive_ms) =
            (self.commons.directory.clone(), connect.keep_alive_ms.get());
        let admin = Admin::new(
            controller.clone(),
            directory,
            self.endpoints.clone(),
            keep_alive_ms,
            &self.waker,
        );
        let mut session = Session::new(controller, 0, inbox);
        session.admin = Some(Box::new(admin));
        Ok(session)
    }

    fn join_controller(
        &self,
        subsystem: &Subsystem,
        host: &Host,
        connect: &Connect,
        data: &ConnectData,
    ) -> Result<Session, Refusal> {
        let (id, queue_id) = (data.controller_id.get(), connect.queue_id.get());
        // After a restart, a late Connect may name an ID that the same host has on another path.
        let controller = subsystem.controller(id).filter(|it| it.host.port_id == host.port_id);
        let controller = controller.ok_or_else(|| {
            Refusal::data(
                offset_of!(ConnectData, controller_id),
                format!("there is no controller {id} on this port"),
            )
        })?;
        if controller.host != *host {
            let same_name = controller.host.nqn == host.nqn;
            let offset = if same_name {
                offset_of!(ConnectData, host_id)
            } else {
                offset_of!(ConnectData, host_nqn)
            };
            return Err(Refusal::data(offset, format!("controller {id} is another host's")));
        }
        let (member, inbox) = self.member(queue_id);
        let out_of_sequence = |reason| Refusal::new(Status::COMMAND_SEQUENCE_ERROR, reason);
        controller.add_queue(member).map_err(|refusal| match refusal {
            QueueRefusal::NotEnabled => out_of_sequence(format!("controller {id} is not enabled")),
            QueueRefusal::Exists => out_of_sequence(format!("queue {queue_id} exists")),
            QueueRefusal::NotGranted => Refusal::command(
                offset_of!(Connect, queue_id),
                format!("queue {queue_id} was not granted"),
            ),
        })?;
        Ok(Session::new(controller, queue_id, inbox))
    }
}
