//! Choosing an engine, and sleeping in it.

use crate::seccomp::refusing;
use crate::support::{connection, engines, on_each_engine, poll, wait};
use ripstop_reactor::{Engine, Reactor, mailbox};
use std::io::{ErrorKind, Write};
use std::time::Duration;
use std::{fs, thread};

#[test]
fn auto_takes_the_best_engine_and_a_name_takes_that_one() {
    let engines = engines();
    assert_eq!(Reactor::new(Engine::Auto).unwrap().engine(), engines[0]);
    for engine in engines {
        let named = engine.to_string().parse().unwrap();
        assert_eq!(Reactor::new(named).unwrap().engine(), engine);
    }
    assert!("kqueue".parse::<Engine>().is_err());
}

#[test]
fn auto_falls_back_to_epoll_where_io_uring_is_forbidden() {
    // A container, a kernel without io_uring, and one that lacks our flags.
    for errno in [libc::EPERM, libc::ENOSYS, libc::EINVAL] {
        refusing(libc::SYS_io_uring_setup, errno, || {
            let mut reactor = Reactor::new(Engine::Auto).unwrap();
            assert_eq!(reactor.engine(), Engine::Epoll);
            let (sender, _receiver) = mailbox(&reactor.waker(7));
            thread::spawn(move || sender.send(()));
            assert_eq!(wait(&mut reactor), [7]);
        });
    }
}

#[test]
fn asking_for_a_forbidden_io_uring_names_the_remedy() {
    let open = || Reactor::new(Engine::Uring).err().unwrap();
    let error = refusing(libc::SYS_io_uring_setup, libc::EPERM, open);
    assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    assert!(error.to_string().contains("use epoll"), "{error}");
}

/// How often this thread has given up its core of its own accord.
fn sleeps() -> u64 {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

/// A reactor that spins never sleeps, and one that naps sleeps often.
#[test]
fn an_idle_reactor_sleeps_once() {
    on_each_engine(|reactor, waker| {
        // All that stays ready for ever: room to send, unread data, and a doorbell that was rung.
        let (_stream, mut peer) = connection(waker);
        peer.write_all(b"unread").unwrap();
        let (sender, _receiver) = mailbox(waker);
        sender.send(());
        let mut woken = vec![0];
        while !woken.is_empty() {
            reactor.turn(Some(Duration::from_millis(20)), &mut woken).unwrap();
        }
        // A pause as short as this makes it spin for as long as it ever does.
        reactor.turn(Some(Duration::from_micros(1)), &mut woken).unwrap();

        let before = sleeps();
        reactor.turn(Some(Duration::from_millis(400)), &mut woken).unwrap();
        let slept = sleeps() - before;
        assert_eq!(woken, []);
        assert!((1..10).contains(&slept), "it slept {slept} times");
        assert_eq!(poll(reactor), []);
    });
}
