//! Each malformed header, with the error that the specification gives it.

use crate::transcript::Transcript;
use crate::wire::{BOTH, DATA, HEADER, NONE, crc32c, hex, init, receive, receive_after_init};
use ripstop_tcp::Role::{self, Controller, Host};
use ripstop_tcp::{Decoder, Digests, Fatal, Field, Init, Pdu};

/// The type and HLEN of each PDU that has digests, by sender.
const FRAMED: [(Role, u8, u8); 5] =
    [(Host, 4, 72), (Host, 6, 24), (Controller, 5, 24), (Controller, 7, 24), (Controller, 9, 24)];
/// Those of them that can have a payload.
const CARRIERS: [(Role, u8, u8); 3] = [(Host, 4, 72), (Host, 6, 24), (Controller, 7, 24)];

/// A header, which has a good digest if its flags say so.
#[derive(Clone, Copy, Debug, Default)]
struct Header {
    code: u8,
    flags: u8,
    hlen: u8,
    pdo: u8,
    plen: u32,
    datal: u32,
}

impl Header {
    /// A good header, with a payload of 8 bytes if its type can have one.
    fn new(code: u8, hlen: u8, digests: Digests) -> Self {
        let end = hlen + 4 * u8::from(digests.header);
        let bare =
            Self { code, flags: digests.header.into(), hlen, plen: end.into(), ..Self::default() };
        if !matches!(code, 4 | 6 | 7) {
            return bare;
        }
        let flags = bare.flags + 2 * u8::from(digests.data);
        Self {
            flags,
            pdo: end,
            plen: bare.plen + 8 + 4 * u32::from(digests.data),
            datal: 8,
            ..bare
        }
    }

    fn bytes(self) -> Vec<u8> {
        let mut bytes = vec![self.code, self.flags, self.hlen, self.pdo];
        bytes.extend([self.plen, 0, 0, self.datal].map(u32::to_le_bytes).as_flattened());
        bytes.resize(self.hlen.max(8).into(), 0);
        if self.flags & 1 != 0 {
            bytes.extend(crc32c(&bytes));
        }
        bytes
    }

    fn received(self, sender: Role, digests: Digests) -> Transcript {
        receive_after_init(sender, digests, &self.bytes())
    }

    #[track_caller]
    fn is_good(self, sender: Role, digests: Digests) -> Pdu {
        let (pdus, fatal) = self.received(sender, digests);
        assert_eq!((pdus.len(), fatal), (1, None), "{self:?} with {digests:?}");
        pdus[0].pdu
    }

    /// The offset is a number, to check the names of [`Field`] too.
    #[track_caller]
    fn is_bad_at(self, offset: u32, sender: Role, digests: Digests) {
        let expected = (vec![], Some(Fatal::InvalidField(Field(offset))));
        assert_eq!(self.received(sender, digests), expected, "{self:?} with {digests:?}");
    }
}

/// Calls `test` with a good header of each of `kinds`, for each choice of digests.
fn for_each(kinds: &[(Role, u8, u8)], test: impl Fn(Header, Role, Digests)) {
    for &(sender, code, hlen) in kinds {
        for digests in [NONE, HEADER, DATA, BOTH] {
            let good = Header::new(code, hlen, digests);
            good.is_good(sender, digests);
            test(good, sender, digests);
        }
    }
}

#[test]
fn a_type_that_is_reserved_or_goes_the_other_way() {
    for (sender, known) in [(Host, &[0, 2, 4, 6][..]), (Controller, &[1, 3, 5, 7, 9])] {
        for code in (0..=255).filter(|code| !known.contains(code)) {
            let header = Header::new(code, 24, NONE);
            header.is_bad_at(0, sender, NONE);
            assert_eq!(receive(sender, &header.bytes()).1, Some(Fatal::InvalidField(Field(0))));
        }
    }
}

#[test]
fn anything_before_the_handshake_or_a_second_handshake() {
    for (sender, code, hlen) in FRAMED {
        let early = Header::new(code, hlen, NONE).bytes();
        assert_eq!(receive(sender, &early), (vec![], Some(Fatal::Sequence)));
    }
    for sender in [Host, Controller] {
        let again = receive_after_init(sender, BOTH, &init(sender, BOTH));
        assert_eq!(again, (vec![], Some(Fatal::Sequence)));
    }
}

#[test]
fn a_bad_handshake() {
    let invalid = |offset| Fatal::InvalidField(Field(offset));
    for sender in [Host, Controller] {
        for (place, value, fatal) in [
            (2, 127, invalid(2)),
            (2, 255, invalid(2)),
            (4, 127, invalid(4)),
            (4, 132, invalid(4)),
            (7, 0x80, invalid(4)),
            (8, 1, Fatal::Unsupported(Field(8))),
            (9, 1, Fatal::Unsupported(Field(8))),
            (10, 32, invalid(10)),
            (10, 255, invalid(10)),
        ] {
            let mut bytes = init(sender, NONE);
            bytes[place] = value;
            assert_eq!(receive(sender, &bytes), (vec![], Some(fatal)), "{value} at {place}");
        }
    }
}

#[test]
fn digest_flags_that_differ_from_what_was_agreed() {
    for_each(&FRAMED, |good, sender, digests| {
        Header { flags: good.flags ^ 1, ..good }.is_bad_at(1, sender, digests);
    });
    for_each(&CARRIERS, |good, sender, digests| {
        Header { flags: good.flags ^ 2, ..good }.is_bad_at(1, sender, digests);
    });
}

#[test]
fn success_on_data_that_is_not_the_last() {
    for_each(&[(Controller, 7, 24)], |good, sender, digests| {
        Header { flags: good.flags | 8, ..good }.is_bad_at(1, sender, digests);
    });
}

#[test]
fn a_wrong_header_length() {
    for_each(&FRAMED, |good, sender, digests| {
        for hlen in [0, 7, good.hlen - 1, good.hlen + 4, 96 - good.hlen, 128, 255] {
            Header { hlen, ..good }.is_bad_at(2, sender, digests);
        }
    });
    Header::new(2, 32, NONE).is_bad_at(2, Host, NONE);
}

#[test]
fn a_payload_that_starts_inside_the_header_or_off_a_dword() {
    for_each(&CARRIERS, |good, sender, digests| {
        for pdo in [0, good.pdo - 4, good.pdo + 1, good.pdo + 2, 255] {
            Header { pdo, ..good }.is_bad_at(3, sender, digests);
        }
    });
}

#[test]
fn a_pdu_too_short_for_its_header() {
    for_each(&FRAMED, |good, sender, digests| {
        let end = u32::try_from(good.bytes().len()).unwrap();
        for plen in [0, 8, end - 4, end - 1] {
            Header { plen, ..good }.is_bad_at(4, sender, digests);
        }
    });
}

#[test]
fn a_pdu_too_short_for_its_padding_or_data_digest() {
    for_each(&CARRIERS, |good, sender, digests| {
        for pdo in [good.pdo + 8, 252] {
            Header { pdo, ..good }.is_bad_at(4, sender, digests);
        }
        if digests.data {
            for plen in [1, 4].map(|extra| u32::from(good.pdo) + extra) {
                Header { plen, datal: 0, ..good }.is_bad_at(4, sender, digests);
            }
        }
    });
}

#[test]
fn a_payload_where_none_belongs_and_none_where_one_does() {
    for_each(&[(Controller, 5, 24), (Controller, 9, 24)], |good, sender, digests| {
        Header { pdo: 28, plen: good.plen + 8, ..good }.is_bad_at(4, sender, digests);
    });
    for_each(&CARRIERS[1..], |good, sender, digests| {
        Header { plen: good.pdo.into(), datal: 0, ..good }.is_bad_at(4, sender, digests);
    });
}

#[test]
fn a_data_length_that_differs_from_the_payloads() {
    for_each(&CARRIERS[1..], |good, sender, digests| {
        for datal in [0, 4, 12, u32::MAX] {
            Header { datal, ..good }.is_bad_at(16, sender, digests);
        }
    });
}

#[test]
fn of_several_errors_the_lowest_offset_is_reported() {
    for_each(&[(Controller, 7, 24)], |good, sender, digests| {
        let mut header = Header { datal: 1, plen: u32::from(good.pdo) + 1, ..good };
        header.pdo += 4;
        header.is_bad_at(4, sender, digests);
        header.pdo = 1;
        header.is_bad_at(3, sender, digests);
        Header { flags: good.flags | 8, ..header }.is_bad_at(1, sender, digests);
        header.hlen = 0;
        header.is_bad_at(2, sender, digests);
        header.flags ^= 1;
        header.is_bad_at(1, sender, digests);
        header.code = 8;
        header.is_bad_at(0, sender, digests);
    });
}

#[test]
fn reserved_fields_are_ignored() {
    for_each(&FRAMED, |good, sender, digests| {
        let (reserved, pdo) = match good.code {
            4 => (0xfc, good.pdo),
            6 => (0xf8, good.pdo),
            7 => (0xf0, good.pdo),
            _ => (0xfe, 0xff),
        };
        let odd = Header { flags: good.flags | reserved, pdo, ..good };
        assert_eq!(odd.is_good(sender, digests), good.is_good(sender, digests));
    });
    let (pdus, _) = receive(Host, &hex("00 ff 80 ff 80000000  0000 00 fc 00000000 ff*112"));
    assert_eq!(pdus[0].pdu, Pdu::Init(Init::default()));
}

/// An error would be answered, and section 3.5 says to close without a word.
#[test]
fn a_termination_request_of_any_length_just_ends_the_connection() {
    for plen in [0, 23, 24, 152, 153, u32::MAX] {
        let pdu = Header { plen, ..Header::new(2, 24, NONE) }.is_good(Host, BOTH);
        assert!(matches!(pdu, Pdu::Terminate(_)));
    }
}

#[test]
fn the_longest_payload_is_left_for_the_receiver_to_refuse() {
    let header = Header { plen: u32::MAX, datal: u32::MAX - 32, ..Header::new(6, 24, BOTH) };
    let Pdu::Data { transfer, .. } = header.is_good(Host, BOTH) else { panic!() };
    assert_eq!(transfer.length, u32::MAX - 32);
}

#[test]
fn the_quote_is_the_header_at_fault_without_its_digest() {
    let good = Header::new(6, 24, HEADER);
    for (bad, quoted) in [
        (Header { datal: 1, ..good }, 24),
        (Header { code: 0x55, ..good }, 24),
        (Header { hlen: 0, ..good }, 8),
        (Header { hlen: 200, ..good }, 128),
    ] {
        let stream = [init(Host, HEADER), bad.bytes(), vec![0xee; 300]].concat();
        let (mut decoder, mut input) = (Decoder::new(Controller), &stream[..]);
        decoder.next(&mut input).unwrap();
        decoder.next(&mut input).unwrap_err();
        assert_eq!(decoder.last_header(), &bad.bytes()[..quoted]);
    }
}
