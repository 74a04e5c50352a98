//! Builds bytes without the encoder, so that it and the decoder cannot agree on a mistake.

use crate::transcript::{Step, Transcript, WHOLE, decode};
use ripstop_tcp::{Digests, Encoder, Pdu, Role};

pub const NONE: Digests = Digests { header: false, data: false };
pub const HEADER: Digests = Digests { header: true, data: false };
pub const DATA: Digests = Digests { header: false, data: true };
pub const BOTH: Digests = Digests { header: true, data: true };

pub fn peer(role: Role) -> Role {
    if role == Role::Host { Role::Controller } else { Role::Host }
}

/// Reads bytes in hexadecimal. `00*12` stands for twelve zeroes.
pub fn hex(text: &str) -> Vec<u8> {
    let word = |word: &str| {
        let (digits, count) = word.split_once('*').unwrap_or((word, "1"));
        let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
        Vec::from_iter((0..digits.len()).step_by(2).map(byte)).repeat(count.parse().unwrap())
    };
    text.split_whitespace().flat_map(word).collect()
}

/// CRC32C by its definition, as it goes on the wire.
pub fn crc32c(bytes: &[u8]) -> [u8; 4] {
    let shift = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 1 { 0x82f6_3b78 } else { 0 };
    (!bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))).to_le_bytes()
}

/// The first PDU of `sender`.
pub fn init(sender: Role, digests: Digests) -> Vec<u8> {
    let code = u8::from(sender == Role::Controller);
    let digests = u8::from(digests.header) + 2 * u8::from(digests.data);
    hex(&format!("{code:02x} 00 80 00 80000000  0000 00 {digests:02x} 00100000 00*112"))
}

/// What the peer of `sender` makes of `stream`, which is the same whole and byte by byte.
pub fn receive(sender: Role, stream: &[u8]) -> Transcript {
    let whole = decode(peer(sender), stream, &[WHOLE]);
    for direct in [false, true] {
        assert_eq!(decode(peer(sender), stream, &[Step { length: 1, direct }]), whole);
    }
    whole
}

/// The same, for `bytes` that follow a handshake.
pub fn receive_after_init(sender: Role, digests: Digests, bytes: &[u8]) -> Transcript {
    let (mut pdus, fatal) = receive(sender, &[&init(sender, digests), bytes].concat());
    assert!(matches!(pdus.remove(0).pdu, Pdu::Init(_)));
    (pdus, fatal)
}

pub fn encoder(sender: Role, digests: Digests, alignment_z: u8) -> Encoder {
    let mut encoder = Encoder::new(sender);
    encoder.negotiate(digests, alignment_z);
    encoder
}

/// Appends a whole PDU.
pub fn encode(encoder: Encoder, out: &mut Vec<u8>, pdu: &Pdu, payload: &[u8]) {
    encoder.header(out, pdu, payload.len().try_into().unwrap());
    out.extend(payload);
    encoder.trailer(out, payload);
}
