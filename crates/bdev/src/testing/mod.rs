//! Tools for the tests of devices and of what is built on them. They panic where a test fails.

mod disk;

pub use disk::{Seen, TestDisk};
