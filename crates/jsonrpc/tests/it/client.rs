//! The client, against this server and against one that misbehaves.

use crate::fixture::{Fixture, TIMEOUT, temporary_path};
use ripstop_jsonrpc::{Client, Failure, PARSE_ERROR};
use serde_json::json;
use std::io::{ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::time::Duration;

#[test]
fn calls_return_results_and_failures() {
    let fixture = Fixture::unix();
    let mut client = Client::connect(fixture.path(), Some(Duration::MAX)).unwrap();
    assert_eq!(client.call("fail", None).unwrap(), Err(Failure::new(-19, "No such device")));
    let large = json!({ "text": "é".repeat(300_000) });
    assert_eq!(client.call("echo", Some(&large)).unwrap(), Ok(large));

    let deep = (0..40).fold(json!([]), |inner, _| json!([inner]));
    assert_eq!(client.call("echo", Some(&deep)).unwrap().unwrap_err().code, PARSE_ERROR);
}

#[test]
fn a_late_reply_is_not_taken_for_the_next() {
    let fixture = Fixture::unix();
    let mut client = Client::connect(fixture.path(), Some(Duration::from_millis(50))).unwrap();
    assert_eq!(client.call("hold", None).unwrap_err().kind(), ErrorKind::TimedOut);
    fixture.methods.release();
    assert_eq!(client.call("ping", None).unwrap_err().kind(), ErrorKind::NotConnected);
}

#[test]
fn a_missing_server_is_named() {
    let (_folder, path) = temporary_path();
    let error = Client::connect(&path, None).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert!(error.to_string().contains(path.to_str().unwrap()));
}

#[test]
fn only_a_reply_to_the_call_is_accepted() {
    let (_folder, path) = temporary_path();
    let listener = UnixListener::bind(&path).unwrap();
    for (reply, expected) in [
        (r#"{"id":1,"result":null}"#, Ok(Ok(json!(null)))),
        (r#"{"id":2,"result":true}"#, Err(ErrorKind::InvalidData)),
        (r#"{"id":1}"#, Err(ErrorKind::InvalidData)),
        (r#"{"id":1,"error":"no"}"#, Err(ErrorKind::InvalidData)),
        ("HTTP/1.1 400", Err(ErrorKind::InvalidData)),
        (r#"{"id":1,"res"#, Err(ErrorKind::UnexpectedEof)),
    ] {
        let mut client = Client::connect(&path, Some(TIMEOUT)).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        server.write_all(reply.as_bytes()).unwrap();
        server.shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.call("m", None).map_err(|error| error.kind()), expected, "{reply}");
    }
}
