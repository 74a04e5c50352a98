//! Prints the first 64 bytes of a namespace.
//!
//! `cargo run --example blocking -- nvme+tcp://HOST/NQN`

use std::io::{self, Read};

fn main() -> io::Result<()> {
    let mut disk = ripstop_host::Disk::open(&std::env::args().nth(1).unwrap_or_default())?;
    let mut start = [0; 64];
    disk.read_exact(&mut start)?;
    println!("{} bytes, which begin with {}", disk.info().bytes(), start.escape_ascii());
    Ok(())
}
