//! What needs a process to itself: counting wake-ups, and running out of descriptors.

#[expect(dead_code, reason = "the other tests use the rest")]
#[path = "it/fixture.rs"]
mod fixture;

use fixture::{Fixture, PING, Peer, post};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use socket2::Domain;
use std::time::Duration;
use std::{fs, iter, thread};

const WATCH: Duration = Duration::from_millis(500);

static ALONE: Mutex<()> = Mutex::new(());

/// The scheduler's counters for each thread of a server.
fn switches() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let statuses = tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
    let servers = statuses.filter(|status| status.starts_with("Name:\trpc"));
    servers.map(|status| status.lines().filter(|line| line.contains("ctxt")).collect()).collect()
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

#[test]
fn an_idle_server_never_wakes() {
    let _alone = ALONE.lock();
    let (unix, http) = (Fixture::unix(), Fixture::http());
    let mut peers = (unix.send(PING), http.send(post(PING)));
    peers.0.reply();
    peers.1.response();

    // On a busy machine the threads may take a while to get to sleep.
    let stays_asleep = || {
        let before = switches();
        thread::sleep(WATCH * 3);
        before.len() == 4 && switches() == before
    };
    assert!(iter::repeat_with(stays_asleep).take(5).any(|asleep| asleep));
}

#[test]
fn without_descriptors_a_server_waits_or_evicts() {
    let _alone = ALONE.lock();
    let fixture = Fixture::unix();
    let [mut first, mut second] = [(); 2].map(|()| Peer::new(Domain::UNIX));
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..limit }).unwrap();
    let mut hoard: Vec<_> = iter::from_fn(|| first.socket().try_clone().ok()).collect();

    first.socket().connect(&fixture.address).unwrap();
    let before = cpu_time();
    thread::sleep(WATCH);
    assert!(cpu_time() - before < WATCH / 10, "the server spins");
    hoard.pop();
    assert_eq!(first.send(PING).reply()["result"], "ping");

    // While nobody waits, nobody is evicted.
    thread::sleep(WATCH * 2);
    assert_eq!(first.send(PING).reply()["result"], "ping");

    second.socket().connect(&fixture.address).unwrap();
    assert_eq!(second.send(PING).reply()["result"], "ping");
    assert_eq!(first.rest(), "");
    setrlimit(Resource::Nofile, limit).unwrap();
}
