//! Turns the text of a request into calls, and their outcomes into the text of a reply.

use crate::frame::parse_error;
use crate::{Failure, INVALID_REQUEST, MAX_BATCH_REQUESTS, Service};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Members stay text until needed, so that an ID goes back digit for digit.
type Members<'a> = BTreeMap<String, &'a RawValue>;

/// Answers a request or a batch that [`frame`](crate::frame) has passed. Notifications get `None`.
pub(crate) fn answer(text: &[u8], service: &dyn Service) -> serde_json::Result<Option<String>> {
    let message: &RawValue = serde_json::from_slice(text)?;
    let reply = if message.get().starts_with('[') {
        answer_batch(&serde_json::from_str::<Vec<_>>(message.get())?, service)
    } else {
        answer_one(message, service)
    };
    Ok(reply.as_deref().map(ascii_line))
}

/// The reply to text that could not be parsed.
pub(crate) fn reject(error: &serde_json::Error) -> String {
    ascii_line(&reply(RawValue::NULL, Err(parse_error(error))))
}

fn answer_batch(requests: &[&RawValue], service: &dyn Service) -> Option<String> {
    if !(1..=MAX_BATCH_REQUESTS).contains(&requests.len()) {
        let rule = format!("a batch must have from 1 to {MAX_BATCH_REQUESTS} requests");
        return Some(invalid(RawValue::NULL, &rule));
    }
    let replies: Vec<_> = requests.iter().filter_map(|one| answer_one(one, service)).collect();
    (!replies.is_empty()).then(|| format!("[{}]", replies.join(",")))
}

fn answer_one(request: &RawValue, service: &dyn Service) -> Option<String> {
    let Ok(mut members) = serde_json::from_str::<Members>(request.get()) else {
        return Some(invalid(RawValue::NULL, "a request must be an object"));
    };
    let id = members.remove("id");
    if id.is_some_and(|id| id.get().starts_with(['{', '[', 't', 'f'])) {
        return Some(invalid(RawValue::NULL, "`id` must be a number, a string or null"));
    }
    match decode(members) {
        Ok((method, params)) => {
            let outcome = service.call(&method, params.as_ref());
            id.map(|id| reply(id, outcome))
        }
        Err(rule) => Some(invalid(id.unwrap_or(RawValue::NULL), &rule)),
    }
}

/// Returns the method and its parameters, or the rule that the request breaks.
fn decode(members: Members) -> Result<(String, Option<Value>), String> {
    let (mut method, mut params) = (None, None);
    for (name, text) in members {
        let value = serde_json::from_str(text.get()).map_err(|error| error.to_string())?;
        match (name.as_str(), value) {
            ("jsonrpc", version) if version == "2.0" => {}
            ("jsonrpc", _) => return Err("`jsonrpc` must be \"2.0\"".into()),
            ("method", Value::String(name)) => method = Some(name),
            ("method", _) => return Err("`method` must be a string".into()),
            ("params", Value::Null) => {}
            ("params", value @ (Value::Object(_) | Value::Array(_))) => params = Some(value),
            ("params", _) => return Err("`params` must be an object or an array".into()),
            _ => return Err(format!("{name:?} is not one of jsonrpc, id, method and params")),
        }
    }
    Ok((method.ok_or("`method` is missing")?, params))
}

fn invalid(id: &RawValue, rule: &str) -> String {
    reply(id, Err(Failure::new(INVALID_REQUEST, format!("Invalid request: {rule}"))))
}

fn reply(id: &RawValue, outcome: Result<Value, Failure>) -> String {
    match outcome {
        Ok(result) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#),
        Err(failure) => format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{}}}"#, json!(failure)),
    }
}

/// Escapes all but ASCII, and adds the newline. SPDK's Python client decodes each piece that it
/// receives on its own, and loses a piece that ends inside a character.
fn ascii_line(json: &str) -> String {
    let mut line = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        if character.is_ascii() {
            line.push(character);
        } else {
            let mut units = [0; 2];
            let units = character.encode_utf16(&mut units);
            line.extend(units.iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    line + "\n"
}
