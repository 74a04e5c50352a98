//! PDUs laid out byte by byte, so that they owe nothing to our codec and any field can be wrong.

use crc_fast::crc32_iscsi;
use ripstop_spec::Status;
use std::io::{self, Read};

pub const HEADER_DIGEST: u8 = 1;
pub const DATA_DIGEST: u8 = 2;
pub const LAST: u8 = 4;
pub const SUCCESS: u8 = 8;

/// Where the fields of a header lie.
pub mod at {
    pub const TYPE: usize = 0;
    pub const FLAGS: usize = 1;
    pub const HLEN: usize = 2;
    pub const PDO: usize = 3;
    pub const PLEN: usize = 4;
    pub const CCCID: usize = 8;
    pub const TTAG: usize = 10;
    pub const OFFSET: usize = 12;
    pub const LENGTH: usize = 16;
    pub const RESPONSE_CID: usize = 20;
    pub const PFV: usize = 8;
    pub const CPDA: usize = 10;
    pub const DGST: usize = 11;
    pub const MAXH2CDATA: usize = 12;
    pub const FES: usize = 8;
    pub const FEI: usize = 10;
}

/// A PDU whose digests are computed when it is sent, so they are good even if a field is not.
#[derive(Clone, Debug)]
pub struct Pdu {
    pub header: Vec<u8>,
    pub payload: Vec<u8>,
    /// The digests that it has, whatever its flags say.
    digests: u8,
    /// The digests that are wrong.
    pub damaged: u8,
}

impl Pdu {
    pub fn new(kind: u8, header_length: u8, digests: u8, payload: &[u8]) -> Self {
        let digests = if payload.is_empty() { digests & HEADER_DIGEST } else { digests };
        let start = header_length + 4 * (digests & HEADER_DIGEST);
        let length = usize::from(start) + payload.len() + usize::from(2 * (digests & DATA_DIGEST));
        let header = vec![0; header_length.into()];
        let mut pdu = Self { header, payload: payload.to_vec(), digests, damaged: 0 };
        pdu.set(
            at::TYPE,
            [kind, digests, header_length, if payload.is_empty() { 0 } else { start }],
        );
        pdu.set_u32(at::PLEN, length);
        pdu
    }

    pub fn set<const N: usize>(&mut self, at: usize, bytes: [u8; N]) {
        self.header[at..at + N].copy_from_slice(&bytes);
    }

    pub fn set_u32(&mut self, at: usize, value: usize) {
        self.set(at, u32::try_from(value).unwrap().to_le_bytes());
    }

    pub fn u16(&self, at: usize) -> u16 {
        u16::from_le_bytes(*self.header[at..].first_chunk().unwrap())
    }

    pub fn u32(&self, at: usize) -> usize {
        u32::from_le_bytes(*self.header[at..].first_chunk().unwrap()) as usize
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (part, digest) in [(&self.header, HEADER_DIGEST), (&self.payload, DATA_DIGEST)] {
            bytes.extend(part);
            if self.digests & digest != 0 {
                bytes.extend((crc32_iscsi(part) ^ u32::from(self.damaged & digest)).to_le_bytes());
            }
        }
        bytes
    }

    pub fn read(mut stream: impl Read) -> io::Result<Self> {
        let mut bytes = vec![0; 8];
        stream.read_exact(&mut bytes)?;
        bytes.resize(u32::from_le_bytes(*bytes.last_chunk().unwrap()) as usize, 0);
        stream.read_exact(&mut bytes[8..])?;

        let digests = bytes[at::FLAGS] & (HEADER_DIGEST | DATA_DIGEST);
        let (header, after_header) = bytes.split_at(bytes[at::HLEN].into());
        let header_end = header.len() + usize::from(4 * (digests & HEADER_DIGEST));
        let rest = &bytes[header_end.max(bytes[at::PDO].into())..];
        let (payload, after) = rest.split_at(rest.len() - usize::from(2 * (digests & DATA_DIGEST)));
        let parts = [(header, after_header, HEADER_DIGEST), (payload, after, DATA_DIGEST)];
        let damaged = parts.map(|(part, after, digest)| {
            if after.starts_with(&crc32_iscsi(part).to_le_bytes()) { 0 } else { digests & digest }
        });
        let (header, payload) = (header.to_vec(), payload.to_vec());
        Ok(Self { header, payload, digests, damaged: damaged[0] | damaged[1] })
    }
}

/// Makes the PDUs of one command.
#[derive(Clone, Copy)]
pub struct Replies {
    pub digests: u8,
    pub command_id: u16,
}

impl Replies {
    pub const TAG: u16 = 0x1234;

    pub fn response(self, status: Status, result: u64) -> Pdu {
        let mut pdu = Pdu::new(5, 24, self.digests, &[]);
        pdu.set(8, result.to_le_bytes());
        pdu.set(at::RESPONSE_CID, self.command_id.to_le_bytes());
        pdu.set(22, (status.0 << 1).to_le_bytes());
        pdu
    }

    pub fn success(self) -> Pdu {
        self.response(Status::SUCCESS, 0)
    }

    pub fn data(self, offset: usize, payload: &[u8], flags: u8) -> Pdu {
        let mut pdu = self.transfer(Pdu::new(7, 24, self.digests, payload), offset, payload.len());
        pdu.header[at::FLAGS] |= flags;
        pdu
    }

    pub fn r2t(self, offset: usize, length: usize) -> Pdu {
        let mut pdu = self.transfer(Pdu::new(9, 24, self.digests, &[]), offset, length);
        pdu.set(at::TTAG, Self::TAG.to_le_bytes());
        pdu
    }

    fn transfer(self, mut pdu: Pdu, offset: usize, length: usize) -> Pdu {
        pdu.set(at::CCCID, self.command_id.to_le_bytes());
        pdu.set_u32(at::OFFSET, offset);
        pdu.set_u32(at::LENGTH, length);
        pdu
    }
}
