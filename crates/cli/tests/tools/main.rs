//! `discover`, `identify`, `copy` and `perf`, against our own target.

#[path = "../common/mod.rs"]
mod common;
mod copy;
mod guard;
mod inspect;
mod perf;
mod recovery;
mod relay;
mod remote;
mod rig;
