//! Status fields without the phase tag: Do Not Retry, the status code type and the status code.

const DO_NOT_RETRY: u16 = 0x4000;

pub const SUCCESS: u16 = 0;
pub const INVALID_OPCODE: u16 = DO_NOT_RETRY | 0x001;
pub const INVALID_FIELD: u16 = DO_NOT_RETRY | 0x002;
pub const ABORT_REQUESTED: u16 = 0x007;
pub const INVALID_NAMESPACE: u16 = DO_NOT_RETRY | 0x00b;
pub const SEQUENCE_ERROR: u16 = DO_NOT_RETRY | 0x00c;
pub const SGL_LENGTH_INVALID: u16 = DO_NOT_RETRY | 0x00f;
pub const SGL_TYPE_INVALID: u16 = DO_NOT_RETRY | 0x011;
pub const SGL_OFFSET_INVALID: u16 = DO_NOT_RETRY | 0x016;
pub const WRITE_PROTECTED: u16 = DO_NOT_RETRY | 0x020;
pub const TRANSIENT_TRANSPORT_ERROR: u16 = 0x022;
pub const LBA_OUT_OF_RANGE: u16 = DO_NOT_RETRY | 0x080;
pub const CAPACITY_EXCEEDED: u16 = DO_NOT_RETRY | 0x081;
pub const EVENT_LIMIT_EXCEEDED: u16 = DO_NOT_RETRY | 0x105;
pub const INVALID_LOG_PAGE: u16 = DO_NOT_RETRY | 0x109;
pub const NOT_SAVEABLE: u16 = DO_NOT_RETRY | 0x10d;
pub const NOT_PER_NAMESPACE: u16 = DO_NOT_RETRY | 0x10f;
pub const INCOMPATIBLE_FORMAT: u16 = DO_NOT_RETRY | 0x180;
pub const CONTROLLER_BUSY: u16 = 0x181;
pub const INVALID_PARAMETERS: u16 = 0x182;
pub const INVALID_HOST: u16 = DO_NOT_RETRY | 0x184;
pub const INVALID_QUEUE_TYPE: u16 = DO_NOT_RETRY | 0x185;
pub const WRITE_FAULT: u16 = DO_NOT_RETRY | 0x280;
pub const UNRECOVERED_READ: u16 = DO_NOT_RETRY | 0x281;
pub const COMPARE_FAILURE: u16 = DO_NOT_RETRY | 0x285;
