//! The codec, through its public interface.

mod digests;
mod golden;
mod malformed;
mod streams;
mod transcript;
mod wire;
