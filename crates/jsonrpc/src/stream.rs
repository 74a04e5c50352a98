//! JSON-RPC with nothing around it, as on the Unix socket.

use crate::connections::Connection;
use crate::{frame, message};
use std::io::{self, BufReader, Write};

/// Answers requests until the client or the server has had enough.
pub(crate) fn serve(connection: &Connection) -> io::Result<()> {
    let mut wire = BufReader::new(connection.wire());
    while connection.is_open() {
        let answer = match frame::read(&mut wire) {
            Ok(Some(text)) => message::answer(&text, connection),
            Ok(None) => break,
            Err(error) => Err(error),
        };
        match answer {
            Ok(Some(reply)) => wire.get_mut().write_all(reply.as_bytes())?,
            Ok(None) => {}
            Err(error) if error.is_io() => return Err(error.into()),
            // The server cut the request short, so the client is not to blame.
            Err(_) if !connection.is_open() => break,
            // Nobody can tell where the next request starts.
            Err(error) => return wire.get_mut().write_all(message::reject(&error).as_bytes()),
        }
    }
    Ok(())
}
