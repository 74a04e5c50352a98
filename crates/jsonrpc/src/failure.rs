//! The error of a call, and the codes that JSON-RPC defines for it.

/// The request is not JSON, or exceeds a limit.
pub const PARSE_ERROR: i32 = -32700;
/// The request is JSON, but not JSON-RPC.
pub const INVALID_REQUEST: i32 = -32600;
/// There is no such method.
pub const METHOD_NOT_FOUND: i32 = -32601;
/// The parameters do not fit the method.
pub const INVALID_PARAMS: i32 = -32602;
/// The server could not do what was asked.
pub const INTERNAL_ERROR: i32 = -32603;

/// The `error` member of a reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{message}")]
pub struct Failure {
    /// One of this crate's constants, or the method's own code. SPDK uses a negated `errno`.
    pub code: i32,
    /// One line for a person to read.
    pub message: String,
}

impl Failure {
    /// A failure with this code and message.
    pub fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}
