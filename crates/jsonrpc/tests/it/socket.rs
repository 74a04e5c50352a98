//! Who gets a socket's path, and what is left behind.

use crate::fixture::{Fixture, Methods, PING, TIMEOUT, temporary_path};
use ripstop_jsonrpc::{Client, Listener};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

fn bind(path: &Path) -> io::Result<Listener> {
    Listener::unix(path, Duration::ZERO)
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o777
}

#[test]
fn the_socket_and_a_new_folder_are_private_and_no_file_is_left() {
    let (_temporary, folder) = temporary_path();
    let path = folder.join("rpc.sock");
    let listener = bind(&path).unwrap();
    assert_eq!(listener.to_string(), path.to_str().unwrap());
    assert_eq!((mode(&folder), mode(&path)), (0o700, 0o600));
    drop(listener);
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}

#[test]
fn what_a_killed_server_left_is_replaced() {
    let (_folder, path) = temporary_path();
    drop(UnixListener::bind(&path).unwrap());
    File::create(path.with_extension("lock")).unwrap();

    let listener = bind(&path).unwrap();
    // A client need not wait until the server is ready.
    let mut client = Client::connect(&path, Some(TIMEOUT)).unwrap();
    let _server = listener.serve(Arc::<Methods>::default()).unwrap();
    assert_eq!(client.call("ping", None).unwrap().unwrap(), "ping");
}

#[test]
fn a_live_server_is_not_displaced() {
    let fixture = Fixture::unix();
    let error = Listener::unix(fixture.path(), Duration::from_millis(30)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AddrInUse);
    assert!(error.to_string().contains(fixture.path().to_str().unwrap()));
    assert_eq!(fixture.send(PING).reply()["result"], "ping");
}

#[test]
fn a_live_server_without_a_lock_is_not_displaced() {
    let (_folder, path) = temporary_path();
    let _other = UnixListener::bind(&path).unwrap();
    assert_eq!(bind(&path).unwrap_err().kind(), ErrorKind::AddrInUse);
    UnixStream::connect(&path).unwrap();
}

#[test]
fn a_server_that_has_only_the_lock_so_far_is_not_displaced() {
    let (_folder, path) = temporary_path();
    let lock = File::create(path.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    assert_eq!(bind(&path).unwrap_err().kind(), ErrorKind::AddrInUse);
    assert!(path.with_extension("lock").exists());
}

#[test]
fn a_server_that_is_leaving_is_waited_for() {
    let (_folder, path) = temporary_path();
    let old = bind(&path).unwrap();
    let leaving = thread::spawn(|| {
        thread::sleep(Duration::from_millis(100));
        drop(old);
    });
    let _new = Listener::unix(&path, TIMEOUT).unwrap();
    leaving.join().unwrap();
    assert!(path.exists());
}

#[test]
fn of_servers_that_start_together_one_wins() {
    for _ in 0..100 {
        let (_folder, path) = temporary_path();
        drop(UnixListener::bind(&path).unwrap());
        let barrier = Barrier::new(4);
        let start = || {
            barrier.wait();
            bind(&path)
        };
        let results =
            thread::scope(|scope| [(); 4].map(|()| scope.spawn(start)).map(|t| t.join().unwrap()));
        assert_eq!(results.iter().flatten().count(), 1);
    }
}

#[test]
fn other_files_are_never_removed() {
    let (_folder, path) = temporary_path();
    let listener = bind(&path).unwrap();
    fs::remove_file(&path).unwrap();
    fs::write(&path, "precious").unwrap();
    drop(listener);
    assert!(bind(&path).unwrap_err().to_string().contains("not a socket"));
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
}

#[test]
fn a_link_in_place_of_the_lock_is_not_followed() {
    let (folder, path) = temporary_path();
    let elsewhere = folder.path().join("elsewhere");
    symlink(&elsewhere, path.with_extension("lock")).unwrap();
    assert!(bind(&path).unwrap_err().to_string().contains("file.lock"));
    assert!(!elsewhere.exists());
}

#[test]
fn a_path_must_fit_in_a_socket_address() {
    let (folder, _) = temporary_path();
    let sized = |length: usize| {
        folder.path().join("x".repeat(length - folder.path().as_os_str().len() - 1))
    };
    bind(&sized(107)).unwrap();
    assert!(bind(&sized(108)).unwrap_err().to_string().contains("too long"));
    for abstract_name in ["", "\0name"] {
        assert_eq!(bind(Path::new(abstract_name)).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}
