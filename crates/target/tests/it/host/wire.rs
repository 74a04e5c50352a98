//! The PDUs that a host sends, and the fields of anything on the wire.

/// The header digest, as a bit of ICReq's DGST and of a PDU's FLAGS.
pub const HEADER_DIGEST: u8 = 1;
/// The data digest, likewise.
pub const DATA_DIGEST: u8 = 2;
pub const BOTH_DIGESTS: u8 = HEADER_DIGEST | DATA_DIGEST;
pub const LAST_PDU: u8 = 4;
pub const SUCCESS_FLAG: u8 = 8;

pub fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

/// Little-endian fields, by their offset in the specification's figures.
pub trait Fields {
    fn u16_at(&self, offset: usize) -> u16;
    fn u32_at(&self, offset: usize) -> u32;
    fn u64_at(&self, offset: usize) -> u64;
    /// A string without its padding of spaces or zeroes.
    fn text_at(&self, offset: usize, length: usize) -> &str;
    fn put(&mut self, offset: usize, bytes: impl AsRef<[u8]>);
    fn is_zero(&self) -> bool;
}

impl Fields for [u8] {
    fn u16_at(&self, offset: usize) -> u16 {
        u16::from_le_bytes(*self[offset..].first_chunk().unwrap())
    }

    fn u32_at(&self, offset: usize) -> u32 {
        u32::from_le_bytes(*self[offset..].first_chunk().unwrap())
    }

    fn u64_at(&self, offset: usize) -> u64 {
        u64::from_le_bytes(*self[offset..].first_chunk().unwrap())
    }

    fn text_at(&self, offset: usize, length: usize) -> &str {
        str::from_utf8(&self[offset..][..length]).unwrap().trim_end_matches([' ', '\0'])
    }

    fn put(&mut self, offset: usize, bytes: impl AsRef<[u8]>) {
        self[offset..][..bytes.as_ref().len()].copy_from_slice(bytes.as_ref());
    }

    fn is_zero(&self) -> bool {
        self.iter().all(|&byte| byte == 0)
    }
}

/// A length, as the wire has it.
pub fn dword(length: usize) -> u32 {
    length.try_into().unwrap()
}

/// A PDU of type `kind`, with `fields` after the common header and `padding` before `data`.
pub fn pdu(kind: u8, flags: u8, fields: &[u8], padding: usize, data: &[u8]) -> Vec<u8> {
    let flags = if data.is_empty() { flags & !DATA_DIGEST } else { flags };
    let room = |digest| if flags & digest == 0 { 0 } else { 4 };
    let header_length = 8 + fields.len();
    let data_offset = header_length + room(HEADER_DIGEST) + padding;

    let mut pdu = vec![0; data_offset + data.len() + room(DATA_DIGEST)];
    let length = dword(pdu.len());
    pdu.put(0, [kind, flags, header_length.try_into().unwrap()]);
    pdu[3] = if data.is_empty() { 0 } else { data_offset.try_into().unwrap() };
    pdu.put(4, length.to_le_bytes());
    pdu.put(8, fields);
    pdu.put(data_offset, data);
    if flags & HEADER_DIGEST != 0 {
        seal(&mut pdu);
    }
    if flags & DATA_DIGEST != 0 {
        pdu.put(data_offset + data.len(), crc32c(data).to_le_bytes());
    }
    pdu
}

/// Makes the header digest match the header.
pub fn seal(pdu: &mut [u8]) {
    let length = usize::from(pdu[2]);
    pdu.put(length, crc32c(&pdu[..length]).to_le_bytes());
}

pub fn ic_request(digests: u8, alignment_z: u8) -> Vec<u8> {
    let mut fields = [0; 120];
    fields.put(2, [alignment_z, digests]);
    pdu(0x00, 0, &fields, 0, &[])
}

/// An H2CData PDU.
pub fn data_pdu(flags: u8, command_id: u16, tag: u16, offset: usize, data: &[u8]) -> Vec<u8> {
    let mut fields = [0; 16];
    fields.put(0, command_id.to_le_bytes());
    fields.put(2, tag.to_le_bytes());
    fields.put(4, dword(offset).to_le_bytes());
    fields.put(8, dword(data.len()).to_le_bytes());
    pdu(0x06, flags, &fields, 0, data)
}
