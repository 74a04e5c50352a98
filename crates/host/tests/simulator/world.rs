//! One run: its parts take turns, and when none has anything to do the clock jumps.

use crate::chance::{MS, note, now, one_in, up_to};
use crate::client::Client;
use crate::disk::{Disk, Troubles};
use crate::faults::{Fault, Kind, Schedule};
use crate::keeper::Keeper;
use crate::network::{Network, Reach};
use crate::server::Server;
use crate::setup::{PROMPT, Setup};
use ripstop_bdev::Access;
use ripstop_reactor::simulation;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

/// More rounds at one instant than any honest work needs.
const MAX_ROUNDS: u32 = 2000;

struct World {
    setup: Setup,
    schedule: Schedule,
    network: Rc<RefCell<Network>>,
    disk: Disk,
    server: Server,
    keeper: Option<Keeper>,
    clients: Vec<Client>,
}

/// Runs the seed that the thread's dice were given, and panics if a check fails.
pub fn run() {
    let mut world = World::new(Setup::draw());
    world.start();
    world.suffer();
    world.check_recovered();
    world.stop();
}

impl World {
    fn new(setup: Setup) -> Self {
        note("setup", format_args!("{setup:?}"));
        let (disk, device) = Disk::new(&setup);
        let server = Server::new(device);
        let network = Rc::new(RefCell::new(Network::new(&setup, server.bell.clone())));
        let dialled = Rc::downgrade(&network);
        simulation::set_dial(move |address| dialled.upgrade().unwrap().borrow_mut().dial(address));
        Self {
            schedule: Schedule::empty(&setup),
            network,
            disk,
            server,
            keeper: Some(Keeper::new(&setup)),
            clients: Vec::new(),
            setup,
        }
    }

    fn start(&mut self) {
        let deadline = now() + PROMPT;
        while !self.keeper().has_started {
            assert!(now() < deadline, "the session does not start");
            self.run_until(now() + 5 * MS);
        }
        let session = &mut self.keeper.as_mut().unwrap().session;
        let namespace = session.namespace().unwrap();
        let claim = session.device(&namespace).claim(Access::Write, "the clients").unwrap();
        let client = || Client::new(session.handle(), &claim, namespace, self.disk.ledger.clone());
        self.clients = std::iter::repeat_with(client).take(self.setup.clients).collect();
    }

    fn suffer(&mut self) {
        self.schedule = Schedule::draw(&self.setup);
        for fault in self.schedule.faults.clone() {
            // Most faults should meet I/O that is under way.
            self.run_until(fault.time.start - up_to(4 * self.setup.latency));
            if !one_in(5) {
                self.start_bursts();
            }
            if one_in(3) && !self.keeper().thread.is_paused() {
                self.keeper().submit_identify();
            }
            self.run_until(fault.time.start);
            self.inflict(&fault);
        }
        self.run_until(self.schedule.calm().unwrap_or(now() + 5000 * MS));
        *self.disk.troubles.lock() = Troubles::default();
    }

    fn inflict(&mut self, fault: &Fault) {
        let (until, length) = (fault.time.end, fault.time.end - fault.time.start);
        note(fault.kind.name(), format_args!("{:?} for {length:?}", fault.kind));
        match fault.kind {
            Kind::Cut(path, reach) => self.network.borrow_mut().cut(path, reach),
            Kind::Stall(path, reach) => self.network.borrow_mut().stall(path, reach, until),
            Kind::Flip(path, reach) => self.network.borrow_mut().flip(path, reach, until),
            Kind::Refuse(path) => {
                self.network.borrow_mut().refuse(path, until);
                self.network.borrow_mut().cut(path, Reach::All);
            }
            Kind::ResetPath(path) | Kind::ReplacePath(path) => {
                let address = self.setup.uri.paths[path];
                self.keeper().renew(path, address, matches!(fault.kind, Kind::ReplacePath(_)));
            }
            Kind::PauseTarget => self.server.pause(until),
            Kind::CrashTarget => self.server.crash(until),
            Kind::NeglectSession => self.keeper().thread.pause(until),
            Kind::PauseClient(index) => self.clients[index].thread.pause(until),
            Kind::SlowWrite => self.disk.troubles.lock().slow_write = Some(until),
            Kind::DiskErrors(count) => self.disk.troubles.lock().errors = count,
        }
    }

    /// New I/O succeeds, the disk holds what it should, and nothing of the past is left over.
    fn check_recovered(&mut self) {
        self.start_last_bursts();
        self.finish_io();
        self.clients[0].read_all(&self.schedule);
        self.finish_io();

        let paths = self.setup.uri.paths.len();
        let queues = paths * usize::from(self.setup.uri.options.queues);
        let connections = paths + queues * self.clients.len();
        self.keeper().check_at_rest();
        self.clients.iter().for_each(|client| client.thread.check_at_rest(queues));
        self.server.check_at_rest(paths, connections);
        assert_eq!(self.network.borrow().connections(), connections);
    }

    fn stop(mut self) {
        self.keeper.take().unwrap().into_thread().check_nothing_left();
        if one_in(2) {
            self.run_until(now() + PROMPT);
            assert_eq!(self.network.borrow().connections(), 0, "idle queues outlive the session");
        }
        self.run_until(now() + up_to(self.setup.latency));
        self.clients.drain(..).for_each(|client| client.into_thread().check_nothing_left());
        self.run_until(now() + PROMPT);
        assert_eq!(self.network.borrow().connections(), 0);
        self.server.check_nothing_left();
    }

    fn keeper(&mut self) -> &mut Keeper {
        self.keeper.as_mut().unwrap()
    }

    fn start_bursts(&mut self) {
        self.clients.iter_mut().for_each(|client| client.next_burst = Some(now()));
    }

    fn start_last_bursts(&mut self) {
        self.start_bursts();
        self.run_until(now());
        self.clients.iter_mut().for_each(|client| client.next_burst = None);
    }

    fn finish_io(&mut self) {
        self.run_until(now() + 2 * PROMPT);
        assert!(self.clients.iter().all(Client::is_idle), "a request has not ended");
    }

    fn run_until(&mut self, end: Instant) {
        let mut rounds = 0;
        // The caller may have closed sockets.
        self.network.borrow().bell.ring();
        loop {
            rounds += 1;
            assert!(rounds < MAX_ROUNDS, "something spins while the clock stands still");
            if self.round() {
                continue;
            }
            if one_in(16) {
                self.check_no_wake_lost();
            }
            if now() >= end {
                return;
            }
            let next = self.next_event().map_or(end, |next| next.min(end));
            if next > now() {
                simulation::set_now(next);
                rounds = 0;
            }
        }
    }

    /// Gives each part a turn, and says whether any had something to do.
    fn round(&mut self) -> bool {
        let accept = |path, socket| self.server.accept(path, socket);
        let has_moved = self.network.borrow_mut().turn(accept);
        let mut is_busy = self.server.turn(&self.setup);
        if let Some(keeper) = &mut self.keeper {
            is_busy |= keeper.turn(&self.setup, &self.schedule);
        }
        for client in &mut self.clients {
            is_busy |= client.turn(&self.schedule);
        }
        if is_busy {
            self.network.borrow().bell.ring();
        }
        is_busy || has_moved
    }

    /// When nobody is woken, a poll finds nothing to do. Without this check the next Keep Alive
    /// or request would make up for a lost wake, and hide it.
    fn check_no_wake_lost(&mut self) {
        self.keeper.iter_mut().for_each(Keeper::poll_unwoken);
        self.clients.iter_mut().for_each(Client::poll_unwoken);
        let network = &mut *self.network.borrow_mut();
        network.bell.ring();
        assert!(!network.turn(|_, _| {}), "the host had something to send, and was not woken");
    }

    fn next_event(&self) -> Option<Instant> {
        let keeper = self.keeper.as_ref().and_then(|keeper| keeper.thread.next_event(None));
        let others = [self.network.borrow().next_event(), self.server.next_event(), keeper];
        self.clients.iter().map(Client::next_event).chain(others).flatten().min()
    }
}

/// Seeds seldom leave the host without I/O from the end of one outage into the next.
#[test]
fn an_outage_that_is_over_does_not_count_towards_the_next() {
    crate::chance::begin(0, crate::chance::Tracing::Off);
    let mut setup = Setup::draw();
    let options = &mut setup.uri.options;
    (options.keep_alive, options.timeout, options.fail_after) = (750 * MS, PROMPT, 6000 * MS);
    let mut world = World::new(setup);
    world.start();
    for length in [7000 * MS, 1000 * MS] {
        let crash = Fault { kind: Kind::CrashTarget, time: now()..now() + length };
        world.schedule.faults.push(crash.clone());
        world.inflict(&crash);
        world.run_until(now() + 10 * MS);
        world.start_last_bursts();
        world.run_until(world.schedule.calm().unwrap() + MS);
    }
    world.check_recovered();
    assert!(crate::chance::end().counts.contains_key("gave up"));
}
