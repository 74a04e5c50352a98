//! Clients make changes of every kind while the target is killed. `RIPSTOP_SEED` picks the moments.

use crate::common::{ReservedPort, Server, serve};
use crate::rig::*;
use ripstop_jsonrpc::Client;
use serde_json::{Value, json};
use std::net::SocketAddr;
use std::time::Duration;
use std::{env, fs, thread};
use tempfile::tempdir;

const KILLS: usize = 25;
const COMPACTIONS: usize = 2;

/// A client that repeats a round of changes. All that it makes has its name in it.
struct Actor {
    name: &'static str,
    round: Vec<Call>,
    /// Its part of the configuration before each change.
    before: Vec<Vec<Value>>,
    next: usize,
}

impl Actor {
    /// The name is a kind of socket, so that it has a group of options to itself.
    fn new(name: &'static str, port: SocketAddr, peer: &Server) -> Self {
        let nqn = &format!("nqn.2014-08.org.example:{name}");
        let [in_ram, in_null, far] = &["ram", "null", "far"].map(|kind| format!("{name}-{kind}"));
        let options =
            |size| ("sock_impl_set_options", json!({"impl_name": name, "recv_buf_size": size}));
        let host = |last| json!({"nqn": nqn, "host": format!("{nqn}-{last}")});
        let hosts = (1..20).map(|number| ("nvmf_subsystem_add_host", host(number)));
        let referral = json!({"subnqn": nqn, "address": address(port)});
        let uuid = format!("{:032x}", name.len());
        let round = vec![
            options(1),
            file(name),
            subsystem(nqn),
            namespace(nqn, name),
            listener(nqn, port),
            load([ram(in_ram), namespace(nqn, in_ram)].into_iter().chain(hosts)),
            with(null(in_null), "uuid", uuid),
            ("bdev_null_resize", json!({"name": in_null, "new_size": 2})),
            attach(far, peer.address, &peer.nqn),
            namespace(nqn, &format!("{far}n1")),
            ("nvmf_discovery_add_referral", referral.clone()),
            ("nvmf_subsystem_allow_any_host", json!({"nqn": nqn, "allow_any_host": false})),
            ("nvmf_subsystem_remove_host", host(1)),
            ("bdev_malloc_delete", json!({"name": in_ram})),
            ("bdev_nvme_detach_controller", json!({"name": far})),
            ("nvmf_subsystem_remove_listener", listener(nqn, port).1),
            ("nvmf_delete_subsystem", json!({"nqn": nqn})),
            ("nvmf_discovery_remove_referral", referral),
            options(2),
            ("bdev_aio_delete", json!({"name": name})),
            ("bdev_null_delete", json!({"name": in_null})),
        ];
        Self { name, round, before: Vec::new(), next: 0 }
    }

    fn part(&self, target: &Target) -> Vec<Value> {
        let mut calls = target.config();
        calls.retain(|call| call["params"].to_string().contains(self.name));
        calls
    }

    /// Learns what each change does from a target that stays up. Options stay after a first round.
    fn rehearse(&mut self, target: &Target) {
        target.call_all(self.round.clone());
        for call in &self.round {
            let part = self.part(target);
            assert!(!self.before.contains(&part), "a lost change would not show");
            self.before.push(part);
            target.call(call.clone());
        }
    }

    fn act(&mut self, mut client: Client) {
        while let (method, params) = &self.round[self.next]
            && let Ok(reply) = client.call(method, Some(params))
        {
            reply.unwrap();
            self.next = (self.next + 1) % self.round.len();
        }
    }

    /// The change that had no reply is there whole or not at all.
    fn check(&mut self, target: &Target) {
        let part = self.part(target);
        if part != self.before[self.next] {
            self.next = (self.next + 1) % self.round.len();
            assert_eq!(part, self.before[self.next], "before change {}", self.next);
        }
    }
}

#[test]
fn every_acknowledged_change_survives_a_kill() {
    let seed = env::var("RIPSTOP_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let (folder, port) = (tempdir().unwrap(), ReservedPort::new());
    let (folder, port) = (folder.path(), port.address());
    let peer = Server::start(&mut serve(folder, "null:1M"));
    let mut actors = ["posix", "ssl"].map(|name| Actor::new(name, port, &peer));

    let mut target = Target::start(folder, "--state state");
    ["disk", "posix", "ssl"].iter().for_each(|name| make_disk(folder.join(name)));
    target.call_all([transport(), file("disk"), subsystem(NQN), namespace(NQN, "disk")]);
    target.call(listener(NQN, port));
    actors.iter_mut().for_each(|actor| actor.rehearse(&target));
    let identities = seen(port, NQN);
    assert_eq!(identities.len(), 1);

    let length = || fs::metadata(folder.join("state/state")).unwrap().len();
    let (mut kills, mut compactions) = (0, 0);
    while kills < KILLS || compactions < COMPACTIONS {
        assert!(kills < 100 * KILLS, "the file is never shortened");
        let before = length();
        thread::scope(|scope| {
            for actor in &mut actors {
                let client = target.client();
                scope.spawn(|| actor.act(client));
            }
            thread::sleep(Duration::from_micros(random.u64(..150_000)));
            target.kill();
        });
        kills += 1;
        compactions += usize::from(length() < before);

        target = Target::start(folder, "--state state");
        target.wait_until_whole();
        actors.iter_mut().for_each(|actor| actor.check(&target));
        assert_eq!(seen(port, NQN), identities);
    }
}
