//! Cuts a stream of bytes into JSON values. Nothing but their own syntax separates them.

use crate::{Failure, MAX_NESTING, MAX_REQUEST_BYTES, PARSE_ERROR};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;
use std::io::{self, BufRead, Read};

/// `serde_json` would parse the string under this key as JSON, which no limit here has seen.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// Reads the text of the next value, or `None` at the end of the stream.
///
/// It fails at the first byte that cannot be right, without waiting for the rest.
pub(crate) fn read(stream: &mut impl BufRead) -> serde_json::Result<Option<Vec<u8>>> {
    if !skip_whitespace(stream).map_err(serde_json::Error::io)? {
        return Ok(None);
    }
    let failed = &Cell::new(false);
    let stream = stream.take(MAX_REQUEST_BYTES as u64);
    let mut recorder = Recorder { stream, text: Vec::new(), failed };
    let check = Check { depth: 0, failed };
    match check.deserialize(&mut serde_json::Deserializer::from_reader(&mut recorder)) {
        Err(error) if error.is_eof() && recorder.stream.limit() == 0 => {
            Err(de::Error::custom(format_args!(
                "the request is longer than {} MiB; send it in parts",
                MAX_REQUEST_BYTES >> 20
            )))
        }
        checked => checked.map(|()| Some(recorder.text)),
    }
}

/// Applies the rules of [`read`] to a text that must be exactly one value.
pub(crate) fn check(text: &[u8]) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_slice(text);
    Check { depth: 0, failed: &Cell::new(false) }.deserialize(&mut parser)?;
    parser.end()
}

pub(crate) fn parse_error(error: &serde_json::Error) -> Failure {
    Failure::new(PARSE_ERROR, format!("Parse error: {error}"))
}

/// Returns whether anything follows.
fn skip_whitespace(stream: &mut impl BufRead) -> io::Result<bool> {
    while let Some(byte) = stream.fill_buf()?.first() {
        if !b" \t\r\n".contains(byte) {
            return Ok(true);
        }
        stream.consume(1);
    }
    Ok(false)
}

/// Keeps what the parser takes. It takes single bytes, and none beyond a closing bracket.
struct Recorder<'a, R> {
    stream: R,
    text: Vec<u8>,
    /// After an error the parser still looks for the closing brackets. They may never come.
    failed: &'a Cell<bool>,
}

impl<R: Read> Read for Recorder<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = if self.failed.get() { 0 } else { self.stream.read(buffer)? };
        self.text.extend(&buffer[..length]);
        Ok(length)
    }
}

/// Walks a value without building it, and refuses deep nesting and repeated keys.
#[derive(Clone, Copy)]
struct Check<'a> {
    depth: usize,
    failed: &'a Cell<bool>,
}

impl Check<'_> {
    fn object<'de, A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let inner = self.descend()?;
        let mut seen = HashSet::new();
        while let Some(key) = object.next_key::<String>()? {
            if key == RESERVED_KEY {
                return Err(de::Error::custom(format_args!("the key {key:?} is reserved")));
            }
            if let Some(key) = seen.replace(key) {
                return Err(de::Error::custom(format_args!("the key {key:?} is given twice")));
            }
            object.next_value_seed(inner)?;
        }
        Ok(())
    }

    fn array<'de, A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        let inner = self.descend()?;
        while array.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn descend<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_NESTING {
            return Err(E::custom(format_args!("values nest more than {MAX_NESTING} deep")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Check<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Check<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<(), A::Error> {
        self.object(object).inspect_err(|_| self.failed.set(true))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, array: A) -> Result<(), A::Error> {
        self.array(array).inspect_err(|_| self.failed.set(true))
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
