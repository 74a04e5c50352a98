//! The examples do what they say.

use crate::host::uri_text;
use crate::server::{MIB, Server, ram};
use ripstop_host::Disk;
use std::io::Write;
use std::process::Command;

/// What the example prints about a disk whose first blocks are each full of one letter.
fn run(example: &str) -> String {
    let server = Server::new(&ram(MIB));
    let uri = uri_text(server.address, "");
    let mut disk = Disk::open(&uri).unwrap();
    (b'a'..=b'z').for_each(|letter| disk.write_all(&[letter; 512]).unwrap());

    let program = std::env::current_exe().unwrap().with_file_name("../examples").join(example);
    let output = Command::new(program).arg(uri).output();
    let output = output.expect("`cargo test` builds the examples, unless it is given `--test`");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn blocking() {
    assert_eq!(run("blocking"), format!("{MIB} bytes, which begin with {}\n", "a".repeat(64)));
}

#[test]
fn passive() {
    let output = run("passive");
    assert_eq!(output.lines().count(), 16);
    for lba in 0..16 {
        let line = format!("block {lba} begins with {:02x?}\n", [b'a' + lba; 8]);
        assert!(output.contains(&line), "{output}");
    }
}
