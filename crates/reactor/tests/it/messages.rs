//! Mailboxes and latches, between threads.

use crate::support::{on_each_engine, poll, until, wait};
use ripstop_reactor::{Latch, LatchGuard, Reactor, Receiver, Sender, mailbox};
use std::sync::mpsc;
use std::{iter, thread};

const ROUNDS: usize = 2000;

/// Looks only after a wake, so a lost one hangs even if its message has come.
fn next_batch<T>(reactor: &mut Reactor, receiver: &Receiver<T>) -> Vec<T> {
    wait(reactor);
    iter::from_fn(|| receiver.receive()).collect()
}

#[test]
fn messages_from_many_threads_arrive_in_each_ones_order() {
    on_each_engine(|reactor, waker| {
        let (sender, receiver) = mailbox(waker);
        for source in 0..3 {
            let sender = sender.clone();
            thread::spawn(move || (0..ROUNDS).for_each(|number| sender.send((source, number))));
        }
        let mut expected = [0; 3];
        while expected != [ROUNDS; 3] {
            for (source, number) in next_batch(reactor, &receiver) {
                assert_eq!(number, expected[source]);
                expected[source] += 1;
            }
        }
    });
}

/// No later message can make up for a wake that is lost, because none comes without an answer.
#[test]
fn two_reactors_lose_no_wake_in_ping_pong() {
    fn answer(reactor: &mut Reactor, receiver: &Receiver<usize>, peer: &Sender<usize>) -> usize {
        loop {
            for number in next_batch(reactor, receiver) {
                peer.send(number + 1);
                if number >= ROUNDS {
                    return number;
                }
            }
        }
    }
    on_each_engine(|reactor, waker| {
        let (to_us, our_mail) = mailbox(waker);
        let (introduce, introduction) = mpsc::channel();
        let engine = reactor.engine();
        let peer = thread::spawn(move || {
            let mut reactor = Reactor::new(engine).unwrap();
            let (sender, receiver) = mailbox(&reactor.waker(0));
            introduce.send(sender).unwrap();
            answer(&mut reactor, &receiver, &to_us)
        });
        let to_peer = introduction.recv().unwrap();
        to_peer.send(0);
        assert_eq!(answer(reactor, &our_mail, &to_peer), ROUNDS + 1);
        assert_eq!(peer.join().unwrap(), ROUNDS);
    });
}

#[test]
fn each_mailbox_wakes_its_own_waker() {
    on_each_engine(|reactor, waker| {
        let mailboxes = [1, 2, 3].map(|token| mailbox(&waker.sibling(token)));
        mailboxes[2].0.send(());
        mailboxes[0].0.send(());
        assert_eq!(wait(reactor), [3, 1]);
    });
}

#[test]
fn messages_that_nobody_will_read_are_dropped() {
    on_each_engine(|_, waker| {
        let (sender, receiver) = mailbox::<LatchGuard>(waker);
        let (unread, guard) = Latch::new();
        sender.send(guard);
        assert!(!unread.poll(waker));
        drop(receiver);
        assert!(unread.poll(waker));

        let (late, guard) = Latch::new();
        sender.send(guard);
        assert!(late.poll(waker));
    });
}

#[test]
fn a_latch_opens_and_wakes_with_its_last_guard() {
    on_each_engine(|reactor, waker| {
        let (latch, first) = Latch::new();
        let last = first.clone();
        assert!(!latch.poll(waker));
        drop(first);
        assert_eq!(poll(reactor), []);
        assert!(!latch.poll(waker));
        thread::spawn(|| drop(last));
        assert_eq!(wait(reactor), [0]);
        assert!(latch.poll(waker));
    });
}

#[test]
fn a_latch_that_opens_as_it_is_polled_loses_no_wake() {
    on_each_engine(|reactor, waker| {
        let (guards, to_drop) = mpsc::channel();
        let dropper = thread::spawn(|| to_drop.into_iter().count());
        for _ in 0..ROUNDS {
            let (latch, guard) = Latch::new();
            guards.send(guard).unwrap();
            until(reactor, || latch.poll(waker).then_some(()));
        }
        drop(guards);
        assert_eq!(dropper.join().unwrap(), ROUNDS);
    });
}

#[test]
fn a_thread_without_a_reactor_can_wait_for_a_latch() {
    let (latch, guard) = Latch::new();
    let (done, finished) = mpsc::channel();
    for _ in 0..3 {
        let (guard, done) = (guard.clone(), done.clone());
        thread::spawn(move || {
            done.send(()).unwrap();
            drop(guard);
        });
    }
    drop(guard);
    latch.wait();
    assert_eq!(finished.try_iter().count(), 3);
}
