//! Each PDU against bytes taken from the figures of the NVMe/TCP specification, section 3.6.2.
//!
//! The first five words are the common header: type, FLAGS, HLEN, PDO and PLEN. The digests were
//! computed apart from this code, in Python.

use crate::transcript::Decoded;
use crate::wire::{BOTH, DATA, HEADER, NONE, encode, encoder, hex, receive, receive_after_init};
use ripstop_spec::{Command, Completion, Sgl, SglType};
use ripstop_tcp::Role::{self, Controller, Host};
use ripstop_tcp::{Digests, Fatal, Field, Init, Pdu, Transfer};

const PAYLOAD: &[u8] = b"\xd0\xd1\xd2\xd3\xd4\xd5\xd6\xd7";
const TRANSFER: Transfer =
    Transfer { command_id: 0x1234, tag: 0x5678, offset: 0x0102_0304, length: 8 };
/// What [`command`] makes.
const COMMAND: &str = "01 40 3412 07000000 00*16  00*8 08000000 000000 01  0a0b0c0d 00*16 01020304";

fn command() -> Pdu {
    let mut command = Command::new(1, 7);
    command.id.set(0x1234);
    command.sgl = Sgl::new(SglType::IN_CAPSULE, 8);
    command.dword10.set(0x0d0c_0b0a);
    command.dword15.set(0x0403_0201);
    Pdu::Command(command)
}

fn data(last: bool, success: bool) -> Pdu {
    Pdu::Data { transfer: TRANSFER, last, success }
}

/// Checks both directions, on a connection with these digests and this alignment.
#[track_caller]
fn check(
    sender: Role,
    (digests, alignment_z): (Digests, u8),
    pdu: Pdu,
    payload: &[u8],
    text: &str,
) {
    // What is in the vector already must count for neither the alignment nor the digest.
    let mut out = vec![0xee; 3];
    encode(encoder(sender, digests, alignment_z), &mut out, &pdu, payload);
    assert_eq!(out[3..], hex(text));
    let decoded = match pdu {
        Pdu::Init(_) => receive(sender, &hex(text)),
        _ => receive_after_init(sender, digests, &hex(text)),
    };
    assert_eq!(decoded, (vec![Decoded { pdu, payload: payload.into(), intact: Some(true) }], None));
}

#[test]
fn connection_request_and_response() {
    let request = Pdu::Init(Init { alignment_z: 31, digests: HEADER, limit: 3 });
    check(Host, (NONE, 0), request, &[], "00 00 80 00 80000000  0000 1f 01 03000000 00*112");
    // It has no digest even if the encoder knows of them already.
    let response = Pdu::Init(Init { alignment_z: 1, digests: DATA, limit: 1 << 17 });
    check(Controller, (BOTH, 5), response, &[], "01 00 80 00 80000000  0000 01 02 00000200 00*112");
}

#[test]
fn command_capsule_without_data() {
    check(Host, (NONE, 0), command(), &[], &format!("04 00 48 00 48000000 {COMMAND}"));
    // With no data there is no padding and no data digest.
    check(Host, (BOTH, 31), command(), &[], &format!("04 01 48 00 4c000000 {COMMAND} 13067da8"));
}

#[test]
fn command_capsule_with_data() {
    let check = |connection, common, rest| {
        check(Host, connection, command(), PAYLOAD, &format!("{common} {COMMAND} {rest}"));
    };
    check((NONE, 0), "04 00 48 48 50000000", "d0d1d2d3d4d5d6d7");
    check((HEADER, 0), "04 01 48 4c 54000000", "5f0ea8bf d0d1d2d3d4d5d6d7");
    check((DATA, 0), "04 02 48 48 54000000", "d0d1d2d3d4d5d6d7 f19848f3");
    check((BOTH, 3), "04 03 48 50 5c000000", "8070b52f 00*4 d0d1d2d3d4d5d6d7 f19848f3");
    // The most padding that there can be: 76 bytes, aligned to 72.
    check((HEADER, 17), "04 01 48 90 98000000", "68381d03 00*68 d0d1d2d3d4d5d6d7");
}

#[test]
fn response_capsule() {
    let response = Pdu::Response(Completion {
        result: 0x0807_0605_0403_0201.into(),
        queue_head: 9.into(),
        queue_id: 2.into(),
        command_id: 0x1234.into(),
        status_field: 0x8004.into(),
    });
    let entry = "0102030405060708 0900 0200 3412 0480";
    check(Controller, (NONE, 0), response, &[], &format!("05 00 18 00 18000000 {entry}"));
    check(Controller, (BOTH, 31), response, &[], &format!("05 01 18 00 1c000000 {entry} 0a91a4a7"));
}

#[test]
fn data_in_both_directions() {
    let check = |sender, connection, pdu, common, rest| {
        let text = format!("{common} 3412 7856 04030201 08000000 00*4 {rest}");
        check(sender, connection, pdu, PAYLOAD, &text);
    };
    let (more, last, success) = (data(false, false), data(true, false), data(true, true));
    check(Host, (NONE, 0), more, "06 00 18 18 20000000", "d0d1d2d3d4d5d6d7");
    check(Host, (BOTH, 0), last, "06 07 18 1c 28000000", "f8ce8f12 d0d1d2d3d4d5d6d7 f19848f3");
    check(Controller, (NONE, 2), last, "07 04 18 18 20000000", "d0d1d2d3d4d5d6d7");
    check(Controller, (DATA, 4), more, "07 02 18 28 34000000", "00*16 d0d1d2d3d4d5d6d7 f19848f3");
    check(
        Controller,
        (BOTH, 31),
        success,
        "07 0f 18 80 8c000000",
        "769292ea 00*100 d0d1d2d3d4d5d6d7 f19848f3",
    );
}

#[test]
fn ready_to_transfer() {
    let (pdu, fields) = (Pdu::ReadyToTransfer(TRANSFER), "3412 7856 04030201 08000000 00*4");
    check(Controller, (NONE, 0), pdu, &[], &format!("09 00 18 00 18000000 {fields}"));
    check(Controller, (BOTH, 31), pdu, &[], &format!("09 01 18 00 1c000000 {fields} d8cebd1d"));
}

#[test]
fn termination_requests_have_no_digest_and_no_padding() {
    for (fatal, fields) in [
        (Fatal::InvalidField(Field::TRANSFER_LENGTH), "0100 10000000"),
        (Fatal::Sequence, "0200 00000000"),
        (Fatal::HeaderDigest(0x0403_0201), "0300 01020304"),
        (Fatal::OutOfRange, "0400 00000000"),
        (Fatal::LimitExceeded, "0500 00000000"),
        (Fatal::Unsupported(Field::VERSION), "0600 08000000"),
        (Fatal::Other(0x107), "0701 00000000"),
    ] {
        for (sender, code) in [(Host, "02"), (Controller, "03")] {
            let bytes = hex(&format!("{code} 00 18 00 20000000 {fields} 00*10 d0d1d2d3d4d5d6d7"));
            let mut out = Vec::new();
            encoder(sender, BOTH, 31).terminate(&mut out, fatal, PAYLOAD);
            assert_eq!(out, bytes);
            // A peer may give up before the handshake too.
            for (pdus, _) in [receive(sender, &bytes), receive_after_init(sender, BOTH, &bytes)] {
                assert_eq!(pdus[0].pdu, Pdu::Terminate(fatal));
            }
        }
    }
}

#[test]
fn a_termination_request_quotes_at_most_128_bytes() {
    for length in [128, 129, 1000] {
        let mut out = Vec::new();
        encoder(Controller, NONE, 0).terminate(&mut out, Fatal::Sequence, &vec![0xaa; length]);
        assert_eq!(out, hex("03 00 18 00 98000000 0200 00*14 aa*128"));
    }
}

#[test]
fn every_alignment_gets_the_least_padding() {
    for alignment_z in 0..32 {
        let alignment = 4 * (usize::from(alignment_z) + 1);
        for (pdu, digests, header) in [
            (command(), NONE, 72),
            (command(), BOTH, 76),
            (data(true, false), NONE, 24),
            (data(true, false), BOTH, 28),
        ] {
            let mut out = Vec::new();
            encoder(Host, digests, alignment_z).header(&mut out, &pdu, 8);
            assert_eq!(usize::from(out[3]), out.len());
            assert!(
                out.len() % alignment == 0 && (header..header + alignment).contains(&out.len())
            );
        }
    }
}
