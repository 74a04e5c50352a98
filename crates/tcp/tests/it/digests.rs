//! The digests are CRC32C, and cover just what they should.

use crate::wire::{BOTH, DATA, crc32c, encode, encoder, hex, receive_after_init};
use ripstop_tcp::Role::Host;
use ripstop_tcp::{Fatal, Field, Pdu, Transfer};

fn data(payload: &[u8]) -> Pdu {
    let transfer = Transfer { length: payload.len().try_into().unwrap(), ..Transfer::default() };
    Pdu::Data { transfer, last: true, success: false }
}

/// A data PDU with both digests: 24 bytes of header, 4 of digest, 4 of padding, 8 of data and 4
/// of digest. A good one follows it.
fn with_bit_flipped(bit: usize) -> Vec<u8> {
    let mut stream = Vec::new();
    for _ in 0..2 {
        encode(encoder(Host, BOTH, 7), &mut stream, &data(b"8 bytes!"), b"8 bytes!");
    }
    stream[bit / 8] ^= 1 << (bit % 8);
    stream
}

#[track_caller]
fn check_data_digest(payload: &[u8], digest: &[u8]) {
    let mut stream = Vec::new();
    encode(encoder(Host, DATA, 0), &mut stream, &data(payload), payload);
    assert_eq!(&stream[24 + payload.len()..], digest);
    assert_eq!(receive_after_init(Host, DATA, &stream).0[0].intact, Some(true));
}

/// The first four are from RFC 3720, appendix B.4, and the last is the usual check value.
#[test]
fn the_known_vectors() {
    for (payload, digest) in [
        (vec![0; 32], "aa36918a"),
        (vec![0xff; 32], "43aba862"),
        ((0..32).collect(), "4e79dd46"),
        ((0..32).rev().collect(), "5cdb3f11"),
        (b"123456789".into(), "839206e3"),
    ] {
        assert_eq!(crc32c(&payload)[..], hex(digest));
        check_data_digest(&payload, &hex(digest));
    }
}

/// The fast code takes different paths for different lengths.
#[test]
fn long_payloads_agree_with_the_definition() {
    let bytes = Vec::from_iter((0..20_000u32).flat_map(|n| n.wrapping_mul(n).to_le_bytes()));
    for length in [127, 128, 255, 256, 257, 512, 1023, 4096, 8196, 70_001] {
        check_data_digest(&bytes[1..=length], &crc32c(&bytes[1..=length]));
    }
}

#[test]
fn any_flipped_bit_in_a_header_is_fatal() {
    for bit in 0..28 * 8 {
        let stream = with_bit_flipped(bit);
        let received = u32::from_le_bytes(stream[24..28].try_into().unwrap());
        // The digest cannot be found without the fields that say where it is.
        let expected = match (bit / 8, bit % 8) {
            (0, 1) => Fatal::InvalidField(Field::HEADER_LENGTH),
            (0, 2) => continue, // It makes a termination request, which has no digest.
            (0, _) => Fatal::InvalidField(Field::TYPE),
            (1, 0) => Fatal::InvalidField(Field::FLAGS),
            (2, _) => Fatal::InvalidField(Field::HEADER_LENGTH),
            _ => Fatal::HeaderDigest(received),
        };
        assert_eq!(receive_after_init(Host, BOTH, &stream), (vec![], Some(expected)), "bit {bit}");
    }
}

#[test]
fn any_flipped_bit_in_a_payload_spoils_just_that_payload() {
    for bit in 28 * 8..44 * 8 {
        let (pdus, fatal) = receive_after_init(Host, BOTH, &with_bit_flipped(bit));
        let in_padding = bit < 32 * 8;
        assert_eq!((pdus[0].intact, pdus[1].intact, fatal), (Some(in_padding), Some(true), None));
    }
}
