//! The parts that read what a client says, with no socket behind them.

use crate::http::{body, head};
use crate::{Credentials, Service, frame, message};
use std::io::BufRead;

/// The replies to a stream of requests, up to the first that does not parse.
pub fn replies(mut stream: impl BufRead, service: &dyn Service) -> Vec<String> {
    let mut replies = Vec::new();
    while let Some(text) = frame::read(&mut stream).transpose() {
        match text.and_then(|text| message::answer(&text, service)) {
            Ok(reply) => replies.extend(reply),
            Err(error) => {
                replies.push(message::reject(&error));
                break;
            }
        }
    }
    replies
}

/// The bodies of the HTTP requests from `a:b`, and the response that ends the connection.
pub fn bodies(mut stream: impl BufRead) -> (Vec<Vec<u8>>, String) {
    let credentials = Credentials::parse("a:b").expect("the line is valid");
    let mut bodies = Vec::new();
    loop {
        let head = head::read(&mut stream, &credentials);
        match head.and_then(|head| body::read(&mut stream, head.length)) {
            Ok(body) => bodies.push(body),
            Err(refusal) => return (bodies, refusal.response()),
        }
    }
}
