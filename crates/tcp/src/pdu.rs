//! What a PDU says, apart from how it is framed.

use crate::Fatal;
use ripstop_spec::{Command, Completion};

/// Which end of the connection we are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The initiator.
    Host,
    /// The target.
    Controller,
}

/// Which parts of a PDU are followed by their CRC32C.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digests {
    /// The header.
    pub header: bool,
    /// The payload.
    pub data: bool,
}

/// What each end says first: ICReq from the host, ICResp from the controller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Init {
    /// HPDA or CPDA: payloads sent to this end start at a multiple of this many dwords, less one.
    pub alignment_z: u8,
    /// What the host asks for, or the controller grants.
    pub digests: Digests,
    /// From the host MAXR2T, which is zero-based. From the controller MAXH2CDATA, in bytes.
    pub limit: u32,
}

/// A part of a command's data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    /// The CID of the command.
    pub command_id: u16,
    /// The controller's name for an R2T, which the host's data repeats.
    pub tag: u16,
    /// Where the part starts in the command's data.
    pub offset: u32,
    /// How many bytes it has.
    pub length: u32,
}

/// The header of a PDU. Where both ends have one of a kind, the [`Role`] tells them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pdu {
    /// ICReq or ICResp.
    Init(Init),
    /// H2CTermReq or C2HTermReq. Nothing after its header is to be decoded.
    Terminate(Fatal),
    /// CapsuleCmd. Its payload is the in-capsule data.
    Command(Command),
    /// CapsuleResp.
    Response(Completion),
    /// H2CData or C2HData.
    Data {
        /// What the payload is.
        transfer: Transfer,
        /// It is the last for its R2T, or the last of a read.
        last: bool,
        /// The read has succeeded, and no response follows.
        success: bool,
    },
    /// R2T.
    ReadyToTransfer(Transfer),
}
