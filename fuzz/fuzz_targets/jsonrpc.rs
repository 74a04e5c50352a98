//! Any bytes read alike whole and in pieces, as JSON-RPC and as HTTP. Each reply is a line of JSON.
//!
//! The command that runs it is at the top of `tcp_decoder.rs`.

#![no_main]

use ripstop_jsonrpc::fuzzing::{bodies, replies};
use ripstop_jsonrpc::{Failure, Service};
use serde_json::{Value, json};
use std::io::BufReader;

/// Ready-made beginnings let short inputs reach what lies behind them.
const OPENINGS: [&str; 6] = [
    "",
    r#"{"method":"m","id":"#,
    r#"[{"jsonrpc":"2.0","method":"m","id":1,"params":"#,
    "POST / HTTP/1.1\r\nAuthorization: Basic YTpi\r\n",
    "POST / HTTP/1.0\r\nAuthorization: Basic YTpi\r\nContent-Length:",
    "POST / HTTP/1.1\r\nAuthorization: Basic YTpi\r\nTransfer-Encoding: chunked\r\n\r\n",
];

struct Echo;

impl Service for Echo {
    fn call(&self, method: &str, params: Option<&Value>) -> Result<Value, Failure> {
        params.map(|params| json!([method, params])).ok_or_else(|| Failure::new(-1, method))
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [opening, piece, bytes @ ..] = input {
        let opening = OPENINGS[usize::from(*opening) % OPENINGS.len()];
        check(&[opening.as_bytes(), bytes].concat(), usize::from(*piece) + 1);
    }
});

fn check(stream: &[u8], piece: usize) {
    let pieces = || BufReader::with_capacity(piece, stream);
    assert_eq!(bodies(pieces()), bodies(stream));

    let whole = replies(stream, &Echo);
    assert_eq!(replies(pieces(), &Echo), whole);
    for reply in whole {
        assert!(reply.is_ascii());
        assert_eq!(reply.find('\n'), Some(reply.len() - 1));
        serde_json::from_str::<Value>(&reply).unwrap();
    }
}
