//! How PDU headers lie on the wire.

use crate::Role;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const COMMON_LENGTH: usize = size_of::<Common>();
pub const MAX_HEADER_LENGTH: usize = COMMON_LENGTH + size_of::<InitFields>();
pub const DIGEST_LENGTH: u8 = 4;
pub const MAX_ALIGNMENT_Z: u8 = 31;

/// The bits of [`Common::flags`]. [`InitFields::digests`] has the first two too.
pub mod flags {
    pub const HEADER_DIGEST: u8 = 1 << 0;
    pub const DATA_DIGEST: u8 = 1 << 1;
    pub const LAST: u8 = 1 << 2;
    pub const SUCCESS: u8 = 1 << 3;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Init,
    Terminate,
    Command,
    Response,
    Data,
    ReadyToTransfer,
}

impl Kind {
    /// The kind of a PDU type, unless `sender` has no such PDU.
    #[inline]
    pub fn of(code: u8, sender: Role) -> Option<Self> {
        Some(match (code, sender) {
            (0, Role::Host) | (1, Role::Controller) => Self::Init,
            (2, Role::Host) | (3, Role::Controller) => Self::Terminate,
            (4, Role::Host) => Self::Command,
            (5, Role::Controller) => Self::Response,
            (6, Role::Host) | (7, Role::Controller) => Self::Data,
            (9, Role::Controller) => Self::ReadyToTransfer,
            _ => return None,
        })
    }

    #[inline]
    pub fn code(self, sender: Role) -> u8 {
        let from_controller = u8::from(sender == Role::Controller);
        match self {
            Self::Init => from_controller,
            Self::Terminate => 2 + from_controller,
            Self::Command => 4,
            Self::Response => 5,
            Self::Data => 6 + from_controller,
            Self::ReadyToTransfer => 9,
        }
    }

    #[inline]
    pub fn header_length(self) -> u8 {
        match self {
            Self::Init => 128,
            Self::Command => 72,
            _ => 24,
        }
    }

    /// Whether the negotiated digests and alignment apply.
    #[inline]
    pub fn is_framed(self) -> bool {
        !matches!(self, Self::Init | Self::Terminate)
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Common {
    pub code: u8,
    pub flags: u8,
    pub header_length: u8,
    pub payload_offset: u8,
    pub pdu_length: U32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct InitFields {
    pub version: U16,
    pub alignment_z: u8,
    pub digests: u8,
    pub limit: U32,
    pub reserved: [u8; 112],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct TerminateFields {
    pub status: U16,
    pub information: U32,
    pub reserved: [u8; 10],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct TransferFields {
    pub command_id: U16,
    pub tag: U16,
    pub offset: U32,
    pub length: U32,
    pub reserved: [u8; 4],
}

const _: () = {
    assert!(COMMON_LENGTH == 8 && MAX_HEADER_LENGTH == 128);
    assert!(size_of::<TerminateFields>() == 16 && size_of::<TransferFields>() == 16);
};
