//! Who makes way when a listener is full.

use crate::fixture::{FLOOD, Fixture, HOLD, PING, Peer, post};
use ripstop_jsonrpc::MAX_CONNECTIONS;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Connects clients one after another. These tests together need more than 1024 descriptors.
fn crowd(count: usize, connect: impl FnMut() -> Peer) -> Vec<Peer> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    std::iter::repeat_with(connect).take(count).collect()
}

fn is_served(peer: &mut Peer) -> bool {
    peer.send(PING).reply()["result"] == "ping"
}

#[test]
fn the_longest_idle_makes_way_but_not_one_in_a_call() {
    let fixture = Fixture::unix();
    let mut busy = fixture.send(HOLD);
    fixture.methods.await_calls(1);
    let mut idle = crowd(MAX_CONNECTIONS - 1, || {
        let mut peer = fixture.connect();
        assert!(is_served(&mut peer));
        peer
    });
    assert!(is_served(&mut idle[0]));

    assert!(is_served(&mut fixture.connect()));
    assert_eq!(idle.remove(1).rest(), "");
    assert!(idle.iter_mut().all(is_served));
    fixture.methods.release();
    assert_eq!(busy.reply()["result"], "hold");
}

#[test]
fn clients_that_stall_lock_nobody_out() {
    let fixture = Fixture::unix();
    let mut deaf = fixture.send(FLOOD);
    deaf.socket().peek(&mut [std::mem::MaybeUninit::uninit()]).unwrap();
    let _halfway = crowd(MAX_CONNECTIONS + 10, || fixture.send(r#"{"method":"#));
    assert!(is_served(&mut fixture.connect()));
    assert!(!deaf.rest().ends_with('\n'));
}

#[test]
fn when_all_are_in_calls_a_newcomer_waits_and_no_reply_is_lost() {
    let fixture = Fixture::unix();
    let mut peers = crowd(MAX_CONNECTIONS + 10, || fixture.send(HOLD));
    fixture.methods.await_calls(MAX_CONNECTIONS);
    fixture.methods.release();
    assert!(peers.iter_mut().all(|peer| peer.reply()["result"] == "hold"));
}

#[test]
fn a_client_has_a_moment_to_authenticate() {
    let fixture = Fixture::http();
    let is_served = |peer: &mut Peer| peer.send(post(PING)).response().status == 200;
    let _known = crowd(MAX_CONNECTIONS, || {
        let mut peer = fixture.connect();
        assert!(is_served(&mut peer));
        peer
    });
    // The first is the only stranger when the second arrives.
    let mut newcomers = crowd(2, || fixture.connect());
    assert!(newcomers.iter_mut().all(is_served));
}

#[test]
fn strangers_make_way_before_a_known_user() {
    let fixture = Fixture::http();
    let mut known = fixture.send(post(PING));
    assert_eq!(known.response().status, 200);
    let mut strangers = crowd(MAX_CONNECTIONS, || fixture.connect());

    assert_eq!(fixture.send(post(PING)).response().status, 200);
    assert_eq!(strangers[0].rest(), "");
    assert_eq!(known.send(post(PING)).response().status, 200);
}
