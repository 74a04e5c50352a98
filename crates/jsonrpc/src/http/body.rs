//! Reads the body of a request. Memory grows with the bytes that arrive, not with those announced.

use super::head::{is_blank, read_line};
use super::response::Refusal;
use crate::MAX_REQUEST_BYTES;
use std::io::{self, BufRead, ErrorKind, Read};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Length {
    Exactly(usize),
    Chunked,
}

pub(crate) fn read(stream: &mut impl BufRead, length: Length) -> Result<Vec<u8>, Refusal> {
    let mut body = Vec::new();
    match length {
        Length::Exactly(length) => append(stream, length as u64, &mut body)?,
        Length::Chunked => append_chunks(stream, &mut body)?,
    }
    Ok(body)
}

fn append_chunks(stream: &mut impl BufRead, body: &mut Vec<u8>) -> Result<(), Refusal> {
    while let size @ 1.. = read_chunk_size(stream)? {
        append(stream, size, body)?;
        if read_line(stream, &mut Vec::new())? != b"\r\n" {
            return Err(Refusal::Malformed("a chunk must be as long as its size says"));
        }
    }
    let mut trailers = Vec::new();
    while !is_blank(read_line(stream, &mut trailers)?) {}
    Ok(())
}

fn read_chunk_size(stream: &mut impl BufRead) -> Result<u64, Refusal> {
    let mut line = Vec::new();
    match httparse::parse_chunk_size(read_line(stream, &mut line)?) {
        // The parser takes a line without digits for the last chunk.
        Ok(httparse::Status::Complete((_, size))) if line[0].is_ascii_hexdigit() => Ok(size),
        _ => Err(Refusal::Malformed("a chunk must start with its size in hexadecimal")),
    }
}

fn append(stream: &mut impl Read, length: u64, body: &mut Vec<u8>) -> Result<(), Refusal> {
    if length > (MAX_REQUEST_BYTES - body.len()) as u64 {
        return Err(Refusal::BodyTooLarge);
    }
    if (stream.take(length).read_to_end(body)? as u64) < length {
        return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
    }
    Ok(())
}
