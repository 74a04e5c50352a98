//! What it prints, and the files that it makes.

use crate::common::{Process, RIPSTOP, Server, serve};
use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use tempfile::tempdir;

#[test]
fn it_prints_comments_and_commands_and_logs_the_rest() {
    let folder = tempdir().unwrap();
    let arguments = "disk.img ram:2M null:1T --size 1G --nqn nqn.2014-08.org.example:a";
    let mut server = Server::start(&mut serve(folder.path(), arguments));
    let port = server.address.port();
    assert_eq!(
        server.process.stdout(),
        format!(
            "# Namespace 1: disk.img, 1 GiB in blocks of 512\n\
             # Namespace 2: ram:2M, 2 MiB in blocks of 512\n\
             # Namespace 3: null:1T, 1 TiB in blocks of 512\n\
             sudo modprobe nvme-tcp\n\
             sudo nvme connect -t tcp -a 127.0.0.1 -s {port} -n nqn.2014-08.org.example:a\n"
        )
    );
    server.process.logged(&format!("listening on 127.0.0.1:{port}"));
}

#[test]
fn it_prints_the_block_size_and_access_that_were_asked_for() {
    let folder = tempdir().unwrap();
    let server = Server::start(&mut serve(folder.path(), "ram:1M --block-size 4K --read-only"));
    assert!(server.process.stdout().contains("1 MiB in blocks of 4096, read-only\n"));
}

#[test]
fn each_listener_gets_a_line_with_its_port() {
    let folder = tempdir().unwrap();
    let arguments = "ram:1M --listen 127.0.0.1:0 --listen tcp://127.0.0.1:0";
    let server = Server::start(&mut serve(folder.path(), arguments));
    let printed = server.process.stdout();
    let ports = printed.split(" -s ").skip(1).map(|rest| rest.split(' ').next().unwrap());
    let ports: Vec<u16> = ports.map(|port| port.parse().unwrap()).collect();
    assert!(matches!(ports[..], [first, second] if first != second));
    for port in ports {
        TcpStream::connect(("127.0.0.1", port)).unwrap();
    }
}

#[test]
fn names_are_quoted_for_the_shell() {
    let folder = tempdir().unwrap();
    let server = Server::start(&mut serve(folder.path(), "ram:1M --nqn a;b --allow-host $c"));
    assert!(server.process.stdout().ends_with(" -n 'a;b' -q '$c'\n"));
}

#[test]
fn help_is_a_result() {
    let mut process = Process::spawn(Command::new(RIPSTOP).args(["serve", "--help"]));
    assert!(process.wait().success());
    assert!(process.stdout().contains("Usage: ripstop serve"));
}

#[test]
fn a_new_file_is_sparse_and_private_and_stays() {
    let folder = tempdir().unwrap();
    Server::start(&mut serve(folder.path(), "disk.img --size 1G")).stop();
    let file = fs::metadata(folder.path().join("disk.img")).unwrap();
    assert_eq!((file.len(), file.mode() & 0o777), (1 << 30, 0o600));
    assert!(file.blocks() < 2048);
}

#[test]
fn size_leaves_an_existing_file_alone() {
    let folder = tempdir().unwrap();
    let (path, content) = (folder.path().join("disk.img"), vec![7; 8192 + 100]);
    fs::write(&path, &content).unwrap();
    for size in ["4K", "1M"] {
        let mut server =
            Server::start(&mut serve(folder.path(), &format!("disk.img --size {size}")));
        assert!(server.process.stdout().contains("disk.img, 8 KiB"));
        server.process.logged("disk.img exists and keeps its size");
        server.stop();
        assert!(fs::read(&path).unwrap() == content);
    }
}
