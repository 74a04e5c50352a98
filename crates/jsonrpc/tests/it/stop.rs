//! What dropping a server does to its clients.

use crate::fixture::{FLOOD, Fixture, HOLD, PING, post};
use ripstop_jsonrpc::INTERNAL_ERROR;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

/// Drops the server while `hold` runs, and lets that call end once the stop has begun.
fn stop_during_call(fixture: &mut Fixture, ping: &str) {
    fixture.methods.await_calls(1);
    let mut idle = fixture.send(ping);
    fixture.methods.await_calls(2);
    let methods = fixture.methods.clone();
    thread::spawn(move || {
        idle.rest();
        thread::sleep(Duration::from_millis(100));
        methods.release();
    });
    fixture.server = None;
}

#[test]
fn a_call_in_progress_is_answered_and_no_other_starts() {
    let mut fixture = Fixture::unix();
    let mut peer = fixture.send(format!("[{HOLD},{PING}]{PING}"));
    stop_during_call(&mut fixture, PING);

    // All was written before the drop returned, after which a process may exit.
    peer.socket().set_nonblocking(true).unwrap();
    let replies = peer.reply();
    assert_eq!(replies[0]["result"], "hold");
    assert_eq!(replies[1]["error"]["code"], INTERNAL_ERROR);
    assert_eq!(peer.rest(), "");
    assert_eq!(fixture.methods.calls(), ["hold", "ping"]);
    assert!(!fixture.path().exists());
}

#[test]
fn a_call_in_progress_is_answered_over_http() {
    let mut fixture = Fixture::http();
    let mut peer = fixture.send(post(HOLD));
    stop_during_call(&mut fixture, &post(PING));

    let response = peer.response();
    assert_eq!(response.reply()["result"], "hold");
    assert!(response.head.contains("Connection: close"));
}

#[test]
fn idle_clients_are_let_go_and_so_is_the_service() {
    let mut fixture = Fixture::unix();
    let mut peer = fixture.send(format!("{PING}{{"));
    peer.reply();
    fixture.server = None;
    assert_eq!(Arc::strong_count(&fixture.methods), 1);
    assert_eq!(peer.rest(), "");
}

#[test]
fn neither_an_endless_call_nor_a_deaf_client_prevents_a_stop() {
    let mut fixture = Fixture::unix();
    let (mut held, mut deaf) = (fixture.send(HOLD), fixture.send(FLOOD));
    fixture.methods.await_calls(2);
    fixture.server = None;
    assert_eq!(held.rest(), "");
    assert!(!deaf.rest().ends_with('\n'));
    fixture.methods.release();
}
