//! Makes calls over a Unix socket, to this server or to SPDK's.

use crate::wire::Wire;
use crate::{Failure, socket_file};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use socket2::{Domain, Socket, Type};
use std::io::{self, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// A connection to a server.
#[derive(Debug)]
pub struct Client {
    /// `None` once a call has broken off, since the stream may be in the middle of a message.
    wire: Option<BufReader<Wire>>,
    path: PathBuf,
    timeout: Option<Duration>,
    last_id: u64,
}

impl Client {
    /// Connects. The timeout applies to that, and then to each call as a whole.
    pub fn connect(path: &Path, timeout: Option<Duration>) -> io::Result<Self> {
        let socket = connect(path, timeout).map_err(|error| explain("connect to", path, &error))?;
        let wire = Some(BufReader::new(Wire::new(Arc::new(socket))));
        Ok(Self { wire, path: path.into(), timeout, last_id: 0 })
    }

    /// Makes one call and waits for its outcome.
    ///
    /// After an I/O error the method may or may not have run, and this client is of no more use.
    pub fn call(
        &mut self,
        method: &str,
        params: Option<&Value>,
    ) -> io::Result<Result<Value, Failure>> {
        self.exchange(method, params)
            .map_err(|error| explain(&format!("call {method} on"), &self.path, &error))
    }

    fn exchange(
        &mut self,
        method: &str,
        params: Option<&Value>,
    ) -> io::Result<Result<Value, Failure>> {
        let mut wire = self.wire.take().ok_or(ErrorKind::NotConnected)?;
        self.last_id += 1;
        let mut request = json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method });
        if let Some(params) = params {
            request["params"] = params.clone();
        }
        wire.get_mut().allow(self.timeout);
        wire.get_mut().write_all(format!("{request}\n").as_bytes())?;
        let reply = Map::deserialize(&mut serde_json::Deserializer::from_reader(&mut wire))?;
        let outcome = outcome(reply, self.last_id).ok_or(ErrorKind::InvalidData)?;
        self.wire = Some(wire);
        Ok(outcome)
    }
}

fn connect(path: &Path, timeout: Option<Duration>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // This bounds the wait for room in the server's backlog. Zero would mean for ever.
    socket.set_write_timeout(timeout.map(|timeout| timeout.max(Duration::from_millis(1))))?;
    match socket.connect(&socket_file::address(path)?) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(ErrorKind::TimedOut.into()),
        connected => connected.map(|()| socket),
    }
}

fn outcome(mut reply: Map<String, Value>, sent: u64) -> Option<Result<Value, Failure>> {
    let id = reply.remove("id").unwrap_or_default();
    match reply.remove("error").unwrap_or_default() {
        Value::Null if id == sent => reply.remove("result").map(Ok),
        // A server that could not parse the request does not know its ID.
        error if id == sent || id.is_null() => Failure::deserialize(error).ok().map(Err),
        _ => None,
    }
}

fn explain(action: &str, path: &Path, error: &io::Error) -> io::Error {
    let advice = match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
            "no server is there; start one, or name its socket"
        }
        ErrorKind::PermissionDenied => "permission denied; run as the user that the server runs as",
        ErrorKind::TimedOut => "the server did not answer in time; allow it longer",
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
            "the server closed the connection; see its log"
        }
        ErrorKind::InvalidData => "what came back is no JSON-RPC reply to it; check the path",
        ErrorKind::NotConnected => "an earlier call broke off; connect again",
        _ => &error.to_string(),
    };
    io::Error::new(error.kind(), format!("cannot {action} {}: {advice}", path.display()))
}
