//! The forms that HTTP requests take, and those that are refused.

use crate::fixture::{AUTHORIZATION, Fixture, PING, head, post, read_credentials};
use ripstop_jsonrpc::{HEADER_TIMEOUT, Listener, MAX_HEADER_BYTES, MAX_REQUEST_BYTES, PARSE_ERROR};
use std::io::ErrorKind;
use std::thread;
use std::time::Duration;

const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";

#[test]
fn one_connection_carries_results_errors_and_notifications() {
    let fixture = Fixture::http();
    let bodies = [PING, r#"{"id":1,"method":"fail"}"#, r#"{"method":"m"}"#, PING];
    let mut peer = fixture.send(bodies.map(post).join("\r\n"));
    let first = peer.response();
    assert!(first.head.contains("Content-Type: application/json\r\n"));
    assert_eq!(first.reply()["result"], "ping");
    assert_eq!(peer.response().reply()["error"]["code"], -19);
    assert_eq!(peer.response().status, 204);
    assert_eq!(peer.response().reply()["result"], "ping");
}

#[test]
fn a_body_is_one_value_under_the_rules_of_the_socket() {
    let fixture = Fixture::http();
    let mut peer = fixture.connect();
    let deep = format!("{}{}", "[".repeat(33), "]".repeat(33));
    for body in ["", "{", &PING.repeat(2), r#"{"id":1,"method":"a","method":"b"}"#, &deep] {
        assert_eq!(peer.send(post(body)).response().reply()["error"]["code"], PARSE_ERROR);
    }
    assert_eq!(fixture.methods.calls(), [""; 0]);
}

#[test]
fn the_version_and_the_connection_header_decide_on_keep_alive() {
    let fixture = Fixture::http();
    for (version, header, stays) in [
        ("1.1", "", true),
        ("1.1", "connection: TE, Close\r\n", false),
        ("1.0", "", false),
        ("1.0", "Connection: Keep-Alive\r\n", true),
    ] {
        let length = format!("content-length: {}\r\n", PING.len());
        let request =
            format!("POST /any?path HTTP/{version}\r\n{AUTHORIZATION}{header}{length}\r\n{PING}");
        let responses = fixture.exchange(request.repeat(2)).matches("200 OK").count();
        assert_eq!(responses, 1 + usize::from(stays), "{version} {header}");
    }
}

#[test]
fn chunks_may_have_extensions_and_trailers_and_arrive_byte_by_byte() {
    let fixture = Fixture::http();
    let (first, second) = PING.split_at(10);
    let chunks = format!("A;x=y\r\n{first}\r\ne\r\n{second}\r\n0\r\nTrailer: 1\r\n\r\n");
    let mut peer = fixture.connect();
    peer.socket().set_tcp_nodelay(true).unwrap();
    for byte in (head(CHUNKED) + &chunks).bytes() {
        peer.send([byte]);
        thread::sleep(Duration::from_micros(200));
    }
    assert_eq!(peer.response().reply()["result"], "ping");
    assert_eq!(peer.send(post(PING)).response().status, 200);
}

#[test]
fn a_client_that_expects_it_is_told_to_continue() {
    let fixture = Fixture::http();
    let mut peer =
        fixture.send(head(&format!("Expect: 100-continue\r\nContent-Length: {}\r\n", PING.len())));
    assert_eq!(peer.response().status, 100);
    assert_eq!(peer.send(PING).response().reply()["result"], "ping");
}

#[test]
fn a_stranger_is_refused_before_the_body() {
    let fixture = Fixture::http();
    for authorization in [
        "",
        "Authorization: Basic\r\n",
        "Authorization: Basic !\r\n",
        "Authorization: Basic YWRtaW46\r\n",         // admin:
        "Authorization: Basic YWRtaW46c2U6Y3Jl\r\n", // admin:se:cre
        &AUTHORIZATION.replace("Basic", "Bearer"),
    ] {
        let headers = format!("{authorization}Expect: 100-continue\r\nContent-Length: 9\r\n");
        let mut peer = fixture.send(format!("POST / HTTP/1.1\r\n{headers}\r\n"));
        let response = peer.response();
        assert_eq!(response.status, 401, "{authorization}");
        assert!(response.head.contains("WWW-Authenticate: Basic realm="));
        assert_eq!(peer.rest(), "");
    }
}

#[test]
fn each_request_of_a_connection_needs_credentials() {
    let fixture = Fixture::http();
    let mut peer = fixture.send(post(PING) + &post(PING).replace(AUTHORIZATION, ""));
    assert_eq!([peer.response().status, peer.response().status], [200, 401]);
    assert_eq!(fixture.methods.calls(), ["ping"]);
}

#[test]
fn a_refusal_reaches_a_client_that_sends_everything_first() {
    let request = post(&" ".repeat(MAX_REQUEST_BYTES)).replace(AUTHORIZATION, "");
    assert_eq!(Fixture::http().send(request).response().status, 401);
}

#[test]
fn bad_requests_get_their_status_and_end_the_connection() {
    let fixture = Fixture::http();
    for (status, request) in [
        (400, "what is this\r\n\r\n".into()),
        (400, head("Content-Length: +1\r\n")),
        (400, head("Content-Length: 1\r\nContent-Length: 2\r\n")),
        (400, head(&format!("Content-Length: 1\r\n{CHUNKED}"))),
        (400, head("Transfer-Encoding: gzip, chunked\r\n")),
        (400, head(CHUNKED) + "\r\n"),
        (400, head(CHUNKED) + "1\r\nab\r\n"),
        (405, post(PING).replace("POST", "GET")),
        (411, head("")),
        (413, head(&format!("Content-Length: {}\r\n", MAX_REQUEST_BYTES + 1))),
        (413, head("Content-Length: 99999999999999999999999\r\n")),
        (413, head(CHUNKED) + "ffffffffffffffff\r\n"),
        (413, head(CHUNKED) + &format!("1\r\n \r\n{MAX_REQUEST_BYTES:x}\r\n")),
        (431, head(&"A: b\r\n".repeat(MAX_HEADER_BYTES))),
        (431, head(CHUNKED) + "0\r\n" + &"A: b\r\n".repeat(MAX_HEADER_BYTES)),
        (431, "\n".repeat(MAX_HEADER_BYTES)),
    ] {
        let mut peer = fixture.send(&request);
        assert_eq!(peer.response().status, status, "{request:.200}");
        assert_eq!(peer.rest(), "");
    }
    assert_eq!(fixture.methods.calls(), [""; 0]);
}

#[test]
fn a_request_may_reach_both_limits() {
    let padded =
        |pad: &str| head(&format!("Content-Length: {MAX_REQUEST_BYTES}\r\nPad: {pad}\r\n"));
    let head = padded(&"x".repeat(MAX_HEADER_BYTES - padded("").len()));
    let request = head + &" ".repeat(MAX_REQUEST_BYTES - PING.len()) + PING;
    assert_eq!(Fixture::http().send(request).response().reply()["result"], "ping");
}

#[test]
fn a_body_that_is_cut_short_makes_no_call() {
    let fixture = Fixture::http();
    assert_eq!(fixture.exchange(head("Content-Length: 100\r\n") + PING), "");
    assert_eq!(fixture.methods.calls(), [""; 0]);
}

#[test]
fn trickled_headers_run_out_of_time_but_an_idle_user_does_not() {
    let fixture = Fixture::http();
    let mut idle = fixture.send(post(PING));
    assert_eq!(idle.response().status, 200);

    let mut slow = fixture.send("POST /");
    let socket = slow.socket().try_clone().unwrap();
    thread::spawn(move || {
        while socket.send(b"x").is_ok() {
            thread::sleep(HEADER_TIMEOUT / 20);
        }
    });
    assert_eq!(slow.response().status, 408);
    assert_eq!(idle.send(post(PING)).response().status, 200);
}

#[test]
fn a_port_is_refused_while_in_use_and_free_at_once_after() {
    let mut fixture = Fixture::http();
    let address = fixture.address.as_socket().unwrap();
    let bind = || Listener::http(address, read_credentials("a:b", 0o600).unwrap(), Duration::ZERO);
    assert_eq!(bind().unwrap_err().kind(), ErrorKind::AddrInUse);

    // The server closes first, so its end of the connection stays in TIME_WAIT.
    fixture.send(head("")).rest();
    fixture.server = None;
    assert_eq!(bind().unwrap().to_string(), format!("http://{address}"));
}
