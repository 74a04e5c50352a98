//! The block layer, through its public interface.

mod claims;
mod conformance;
mod durability;
mod file_io;
mod file_open;
mod histogram;
mod holds;
#[path = "../../../reactor/tests/it/seccomp.rs"]
mod seccomp;
mod size;
mod statistics;
mod support;
