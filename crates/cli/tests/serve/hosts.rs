//! Who is admitted.

use crate::common::{PATIENCE, Server, serve};
use ripstop_spec::Status;
use std::io::{Read, Write};
use std::net::TcpStream;
use tempfile::tempdir;

/// How `server` answers a Connect from `host`.
pub fn connect(server: &Server, host: &str) -> Status {
    connect_over(&TcpStream::connect(server.address).unwrap(), &server.nqn, host)
}

/// Makes an admin queue of `stream`. The offsets are the specification's.
pub fn connect_over(mut stream: &TcpStream, subsystem: &str, host: &str) -> Status {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut send = |length, fields: &[(usize, &[u8])]| {
        let mut pdu = vec![0; length];
        fields.iter().for_each(|&(at, field)| pdu[at..][..field.len()].copy_from_slice(field));
        stream.write_all(&pdu).unwrap();
    };
    // ICReq.
    send(128, &[(0, &[0, 0, 128, 0, 128])]);
    // A command capsule with 1024 bytes of data, and in it a Connect for 32 entries.
    send(8, &[(0, &[4, 0, 72, 72]), (4, &(72u32 + 1024).to_le_bytes())]);
    send(64, &[(0, &[0x7f, 0x40, 0, 0, 1]), (32, &1024u32.to_le_bytes()), (39, &[1]), (44, &[31])]);
    send(1024, &[(0, &[1]), (16, &[0xff; 2]), (256, subsystem.as_bytes()), (512, host.as_bytes())]);

    // ICResp, and a response capsule that ends with the status.
    let mut replies = [0; 128 + 24];
    stream.read_exact(&mut replies).unwrap();
    let [.., low, high] = replies;
    Status(u16::from_le_bytes([low, high]) >> 1 & 0x7ff)
}

#[test]
fn only_listed_hosts_are_admitted() {
    let folder = tempdir().unwrap();
    let server = Server::start(&mut serve(folder.path(), "ram:1M --allow-host a --allow-host b"));
    assert_eq!(
        ["a", "b", "c"].map(|host| connect(&server, host)),
        [Status::SUCCESS, Status::SUCCESS, Status::CONNECT_INVALID_HOST]
    );
}

#[test]
fn a_refusal_is_logged_with_the_option_that_would_admit_the_host() {
    let (folder, host) = (tempdir().unwrap(), "nqn.2014-08.org.example:stranger");
    let mut server = Server::start(&mut serve(folder.path(), "ram:1M --allow-host friend"));
    assert_eq!(connect(&server, host), Status::CONNECT_INVALID_HOST);
    assert!(server.process.logged("refused").contains(&format!("--allow-host {host}")));
}

#[test]
fn any_host_can_be_admitted() {
    let folder = tempdir().unwrap();
    let server = Server::start(&mut serve(folder.path(), "ram:1M --allow-any-host"));
    assert_eq!(connect(&server, "anybody"), Status::SUCCESS);
}
