//! What JSON-RPC says about requests, notifications and batches.

use crate::fixture::{Fixture, PING};
use ripstop_jsonrpc::{INVALID_REQUEST, MAX_BATCH_REQUESTS};
use serde_json::{Value, json};

#[test]
fn a_reply_is_one_line_with_a_result_or_an_error() {
    let replies = Fixture::unix().exchange(
        r#"{"jsonrpc":"2.0","id":1,"method":"echo","params":{"b":[1],"a":"\n"}} {"id":2,"method":"fail"}"#,
    );
    let result = r#"{"jsonrpc":"2.0","id":1,"result":{"b":[1],"a":"\n"}}"#;
    let error = r#"{"jsonrpc":"2.0","id":2,"error":{"code":-19,"message":"No such device"}}"#;
    assert_eq!(replies, format!("{result}\n{error}\n"));
}

#[test]
fn an_id_comes_back_as_it_was_written() {
    let fixture = Fixture::unix();
    for id in ["0", "-0", "1.50", "1E2", "123456789012345678901234567890", "null", r#""\u0041""#] {
        let reply = fixture.exchange(format!(r#"{{"id": {id} ,"method":"m"}}"#));
        assert_eq!(reply, format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":\"m\"}}\n"));
    }
}

#[test]
fn replies_are_ascii() {
    let line = Fixture::unix().exchange(r#"{"id":"é","method":"💾"}"#);
    assert_eq!(line.trim_end(), r#"{"jsonrpc":"2.0","id":"\u00e9","result":"\ud83d\udcbe"}"#);
}

#[test]
fn null_parameters_are_none() {
    let fixture = Fixture::unix();
    let mut peer = fixture.send(r#"{"id":1,"method":"echo","params":null}"#);
    assert_eq!(peer.reply()["result"], "none");
}

#[test]
fn notifications_run_and_get_no_reply() {
    let fixture = Fixture::unix();
    assert_eq!(fixture.exchange(r#"{"method":"fail"}[{"method":"a"},{"method":"b"}]"#), "");
    assert_eq!(fixture.methods.calls(), ["fail", "a", "b"]);
}

#[test]
fn an_invalid_request_makes_no_call_and_keeps_the_connection() {
    let fixture = Fixture::unix();
    let mut peer = fixture.connect();
    let long_batch = format!("[{}]", vec![PING; MAX_BATCH_REQUESTS + 1].join(","));
    for (request, id) in [
        (r#"{"id":7}"#, json!(7)),
        (r#"{"id":7,"method":1}"#, json!(7)),
        (r#"{"id":7,"method":"m","jsonrpc":"1.0"}"#, json!(7)),
        (r#"{"id":7,"method":"m","jsonrpc":2.0}"#, json!(7)),
        (r#"{"id":7,"method":"m","params":"text"}"#, json!(7)),
        (r#"{"id":7,"method":"m","parms":{}}"#, json!(7)),
        (r#"{"id":true,"method":"m"}"#, Value::Null),
        (r#"{"id":[7],"method":"m"}"#, Value::Null),
        ("{}", Value::Null),
        ("[]", Value::Null),
        ("42\n", Value::Null),
        (r#""text""#, Value::Null),
        (&long_batch, Value::Null),
    ] {
        let reply = peer.send(request).reply();
        assert_eq!(reply["error"]["code"], INVALID_REQUEST, "{request:.60}");
        assert_eq!(reply["id"], id, "{request:.60}");
    }
    assert_eq!(peer.send(PING).reply()["result"], "ping");
    assert_eq!(fixture.methods.calls(), ["ping"]);
}

#[test]
fn a_batch_is_answered_in_order() {
    let fixture = Fixture::unix();
    let batch = r#"[{"id":2,"method":"a"}, {"method":"b"}, [], {"id":1,"method":"fail"}]"#;
    let replies: Vec<Value> = serde_json::from_value(fixture.send(batch).reply()).unwrap();
    let summary: Vec<_> =
        replies.iter().map(|r| json!([r["id"], r["result"], r["error"]["code"]])).collect();
    assert_eq!(
        json!(summary),
        json!([[2, "a", null], [null, null, INVALID_REQUEST], [1, null, -19]])
    );
    assert_eq!(fixture.methods.calls(), ["a", "b", "fail"]);
}
