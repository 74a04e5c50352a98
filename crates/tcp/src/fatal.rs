//! The errors that end a connection.

/// A field of a PDU header, by its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field(pub u32);

impl Field {
    /// The PDU type.
    pub const TYPE: Self = Self(0);
    /// FLAGS.
    pub const FLAGS: Self = Self(1);
    /// HLEN.
    pub const HEADER_LENGTH: Self = Self(2);
    /// PDO.
    pub const PAYLOAD_OFFSET: Self = Self(3);
    /// PLEN.
    pub const PDU_LENGTH: Self = Self(4);
    /// PFV, of an [`Init`](crate::Init).
    pub const VERSION: Self = Self(8);
    /// HPDA or CPDA, of an [`Init`](crate::Init).
    pub const ALIGNMENT: Self = Self(10);
    /// DGST, of an [`Init`](crate::Init).
    pub const DIGESTS: Self = Self(11);
    /// MAXR2T or MAXH2CDATA, of an [`Init`](crate::Init).
    pub const LIMIT: Self = Self(12);
    /// CCCID, of a [`Transfer`](crate::Transfer).
    pub const COMMAND_ID: Self = Self(8);
    /// CID, of a response.
    pub const RESPONSE_ID: Self = Self(20);
    /// TTAG, of a [`Transfer`](crate::Transfer).
    pub const TRANSFER_TAG: Self = Self(10);
    /// DATAL or R2TL, of a [`Transfer`](crate::Transfer).
    pub const TRANSFER_LENGTH: Self = Self(16);
}

/// A fatal transport error, as a termination request reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fatal {
    /// Invalid PDU Header Field.
    #[error("the PDU header field at byte {} is invalid", .0.0)]
    InvalidField(Field),
    /// PDU Sequence Error.
    #[error("a PDU came out of sequence")]
    Sequence,
    /// Header Digest Error, with the digest that was received.
    #[error("a header digest is wrong")]
    HeaderDigest(u32),
    /// Data Transfer Out of Range.
    #[error("data lies outside its command's transfer")]
    OutOfRange,
    /// Data Transfer Limit Exceeded, or from a host R2T Limit Exceeded.
    #[error("a transfer exceeds the negotiated limit")]
    LimitExceeded,
    /// Unsupported Parameter.
    #[error("the parameter at byte {} is not supported", .0.0)]
    Unsupported(Field),
    /// A status that the specification does not define.
    #[error("fatal error status {0:#x}")]
    Other(u16),
}

impl Fatal {
    /// FES and FEI.
    pub(crate) fn to_wire(self) -> (u16, u32) {
        match self {
            Self::InvalidField(field) => (1, field.0),
            Self::Sequence => (2, 0),
            Self::HeaderDigest(digest) => (3, digest),
            Self::OutOfRange => (4, 0),
            Self::LimitExceeded => (5, 0),
            Self::Unsupported(field) => (6, field.0),
            Self::Other(status) => (status, 0),
        }
    }

    pub(crate) fn from_wire(status: u16, information: u32) -> Self {
        match status {
            1 => Self::InvalidField(Field(information)),
            2 => Self::Sequence,
            3 => Self::HeaderDigest(information),
            4 => Self::OutOfRange,
            5 => Self::LimitExceeded,
            6 => Self::Unsupported(Field(information)),
            _ => Self::Other(status),
        }
    }
}
