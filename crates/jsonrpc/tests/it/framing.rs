//! How the bytes on a Unix socket become requests, and the limits on one.

use crate::fixture::{Fixture, PING};
use proptest::prelude::*;
use proptest::sample::Index;
use ripstop_jsonrpc::{MAX_NESTING, MAX_REQUEST_BYTES, PARSE_ERROR};
use serde_json::{Value, json};
use std::thread;
use std::time::Duration;

/// Asserts that the server refuses this at once and hangs up, and returns its reason.
fn refusal(bytes: impl AsRef<[u8]>) -> String {
    let fixture = Fixture::unix();
    let reply: Value = serde_json::from_str(&fixture.send(bytes).rest()).unwrap();
    assert_eq!((&reply["id"], &reply["error"]["code"]), (&Value::Null, &json!(PARSE_ERROR)));
    assert_eq!(fixture.methods.calls(), [""; 0]);
    reply["error"]["message"].to_string()
}

#[test]
fn bad_syntax_is_refused_without_waiting_for_more() {
    for text in [
        &b"hello"[..],
        b"}",
        b"{]",
        br#"{"a":tru}"#,
        b"{\"a}\n",
        br#"{"method":"a, "id""#,
        b"[\"\xff\"",
        b"\0",
    ] {
        assert!(refusal([text, PING.as_bytes()].concat()).contains("Parse error"));
        assert!(refusal(text).contains("Parse error"));
    }
}

#[test]
fn a_request_that_is_cut_short_is_a_parse_error() {
    let fixture = Fixture::unix();
    assert!(fixture.exchange(&PING[..PING.len() - 1]).contains("-32700"));
    assert_eq!(fixture.exchange(" \r\n\t"), "");
}

#[test]
fn a_key_may_not_be_given_twice() {
    let reason = refusal(r#"{"id":1,"method":"m","params":[{"open":false,"op\u0065n":true}]}"#);
    assert!(reason.contains("open") && reason.contains("twice"), "{reason}");
}

#[test]
fn json_cannot_be_smuggled_in_a_string() {
    let request = r#"{"id":1,"method":"m","params":{"$serde_json::private::RawValue":"[]"}}"#;
    assert!(refusal(request).contains("reserved"));
}

#[test]
fn nesting_is_limited() {
    let nested = |depth: usize| {
        let (open, close) = ("[".repeat(depth - 1), "]".repeat(depth - 1));
        format!(r#"{{"id":1,"method":"m","params":{open}{close}}}"#)
    };
    assert_eq!(Fixture::unix().send(nested(MAX_NESTING)).reply()["result"], "m");
    assert!(refusal(nested(MAX_NESTING + 1)).contains("32 deep"));
    assert!(refusal(r#"{"a":"#.repeat(200_000)).contains("32 deep"));
}

#[test]
fn the_length_of_each_request_is_limited() {
    let sized = |length: usize| {
        let start = r#"{"id":1,"method":"m","params":[""#;
        format!(r#"{start}{}"]}}"#, "x".repeat(length - start.len() - 3))
    };
    let fixture = Fixture::unix();
    let mut peer = fixture.send(format!("{PING}\n{}", sized(MAX_REQUEST_BYTES)));
    assert_eq!(peer.reply()["result"], "ping");
    assert_eq!(peer.reply()["result"], "m");
    assert!(refusal(sized(MAX_REQUEST_BYTES + 1)).contains("16 MiB"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..Default::default() })]

    #[test]
    fn pipelined_requests_may_be_split_anywhere(
        requests in prop::collection::vec((r#"[\[\]{}"\\,:aé💾\n]{0,12}"#, "[ \r\n\t]{0,2}"), 1..6),
        cuts in prop::collection::vec(any::<Index>(), 0..16),
    ) {
        let mut stream = String::new();
        for (id, (text, gap)) in requests.iter().enumerate() {
            stream += &format!("{}{gap}", json!({ "method": "echo", "params": [text], "id": id }));
        }
        let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(stream.len())).collect();
        cuts.extend([0, stream.len()]);
        cuts.sort_unstable();

        let fixture = Fixture::unix();
        let mut peer = fixture.connect();
        for piece in cuts.windows(2) {
            peer.send(&stream.as_bytes()[piece[0]..piece[1]]);
            // Lets the server read this piece on its own.
            thread::sleep(Duration::from_micros(200));
        }
        for (id, (text, _)) in requests.iter().enumerate() {
            prop_assert_eq!(peer.reply(), json!({ "jsonrpc": "2.0", "id": id, "result": [text] }));
        }
    }
}
