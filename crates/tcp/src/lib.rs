//! The NVMe/TCP PDU codec and digests, for both ends. Bytes in, PDUs out, and no I/O.
//!
//! The [`Decoder`] takes the stream in pieces of any size. It checks all that can be checked
//! without knowing the outstanding commands, and passes payloads on where they lie. The
//! [`Encoder`] writes what goes before and after a payload, so that one need not be copied either.
//!
//! ```
//! use ripstop_tcp::{Decoder, Encoder, Event, Init, Pdu, Role};
//!
//! let hello = Pdu::Init(Init::default());
//! let mut stream = Vec::new();
//! Encoder::new(Role::Host).header(&mut stream, &hello, 0);
//!
//! let event = Decoder::new(Role::Controller).next(&mut &stream[..])?;
//! assert_eq!(event, Some(Event::Header { pdu: hello, payload_length: 0 }));
//! # Ok::<(), ripstop_tcp::Fatal>(())
//! ```

#![forbid(unsafe_code)]

mod decoder;
mod encoder;
mod fatal;
mod layout;
mod pdu;

pub use decoder::{Decoder, Event, Piece};
pub use encoder::Encoder;
pub use fatal::{Fatal, Field};
pub use pdu::{Digests, Init, Pdu, Role, Transfer};
