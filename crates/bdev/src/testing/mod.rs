//! Tools for the tests of devices and of what is built on them. They panic where a test fails.

mod conformance;
mod disk;
mod rig;

pub use conformance::{Data, check_conformance};
pub use disk::{Seen, TestDisk};
pub use rig::{Rig, blocks, engines};

/// Long enough for a loaded machine, so that running out of it means a hang.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);
