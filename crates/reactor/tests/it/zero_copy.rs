//! What the kernel may still read is left alone.

use crate::support::{connection, on_each_engine, pattern, until};
use ripstop_reactor::net::{Outbox, TcpStream, ZeroCopy};
use ripstop_reactor::{Reactor, Waker};
use std::io::Read;
use std::time::Duration;
use std::{net, thread};

const PIECE: usize = 32 << 10;

fn with_mode(waker: &Waker, mode: ZeroCopy) -> (TcpStream, net::TcpStream) {
    let (stream, peer) = connection(waker);
    (stream.with_zero_copy(mode), peer)
}

fn add(outbox: &mut Outbox, waker: &Waker, data: &[u8]) {
    let mut buffer = waker.buffer(data.len() - 24);
    buffer.copy_from_slice(&data[24..]);
    outbox.write(|bytes| bytes.extend(&data[..24]));
    outbox.push_buffer(buffer);
}

/// Sends until the socket is full, and returns what it took. Some of that waits in our memory.
fn fill(stream: &TcpStream, waker: &Waker) -> Vec<u8> {
    let (mut data, mut outbox, mut taken) = (pattern(8 << 20), Outbox::default(), 0);
    for piece in data.chunks(PIECE) {
        add(&mut outbox, waker, piece);
        stream.send(&mut outbox).unwrap();
        taken += piece.len() - outbox.len();
        if !outbox.is_empty() {
            break;
        }
    }
    assert!(stream.has_pinned_buffers());
    data.truncate(taken);
    data
}

/// Overwrites all that the pool has to give, and returns what the peer gets until the end.
fn scribble_and_read(reactor: &mut Reactor, waker: &Waker, mut peer: net::TcpStream) -> Vec<u8> {
    let mut buffers = Vec::from_iter((0..600).map(|index| waker.buffer([24, PIECE][index % 2])));
    buffers.iter_mut().for_each(|buffer| buffer.fill(0xee));
    let reader = thread::spawn(move || {
        let mut received = Vec::new();
        peer.read_to_end(&mut received).map(|_| received)
    });
    while !reader.is_finished() {
        reactor.turn(Some(Duration::from_millis(1)), &mut Vec::new()).unwrap();
    }
    reader.join().unwrap().unwrap()
}

#[test]
fn buffers_and_headers_are_kept_until_the_kernel_is_done() {
    on_each_engine(|reactor, waker| {
        let (stream, peer) = with_mode(waker, ZeroCopy::Always);
        let sent = fill(&stream, waker);
        stream.finish();
        assert!(scribble_and_read(reactor, waker, peer) == sent);
        until(reactor, || {
            stream.send(&mut Outbox::default()).unwrap();
            (!stream.has_pinned_buffers()).then_some(())
        });
    });
}

#[test]
fn they_are_kept_after_the_connection_was_dropped() {
    on_each_engine(|reactor, waker| {
        let (stream, peer) = with_mode(waker, ZeroCopy::Always);
        let sent = fill(&stream, waker);
        drop(stream);
        assert!(scribble_and_read(reactor, waker, peer) == sent);
    });
}

/// Sends `count` pieces one by one, and returns how many went without a copy.
fn count_pinned(
    reactor: &mut Reactor,
    waker: &Waker,
    mode: ZeroCopy,
    size: usize,
    count: usize,
) -> usize {
    let ((stream, mut peer), mut outbox) = (with_mode(waker, mode), Outbox::default());
    let (data, mut received) = (pattern(size), vec![0; size]);
    let is_pinned = |_: &usize| {
        add(&mut outbox, waker, &data);
        stream.send(&mut outbox).unwrap();
        let is_pinned = stream.has_pinned_buffers();
        peer.read_exact(&mut received).unwrap();
        assert!(received == data);
        until(reactor, || {
            stream.send(&mut outbox).unwrap();
            (!stream.has_pinned_buffers()).then_some(())
        });
        assert!(!stream.is_closed(), "a report is no error");
        is_pinned
    };
    (0..count).filter(is_pinned).count()
}

#[test]
fn it_backs_off_where_the_kernel_copies_and_leaves_small_sends_alone() {
    on_each_engine(|reactor, waker| {
        // On loopback the kernel always copies: 64 sends pass after the first try, then 256.
        assert_eq!(count_pinned(reactor, waker, ZeroCopy::ON, PIECE, 300), 2);
        assert_eq!(count_pinned(reactor, waker, ZeroCopy::ON, 4096, 3), 0);
        assert_eq!(count_pinned(reactor, waker, ZeroCopy::Off, PIECE, 3), 0);
        assert_eq!(count_pinned(reactor, waker, ZeroCopy::Always, 4096, 3), 3);
    });
}

/// Owners bound what a slow peer leaves unread by `written_len`.
#[test]
fn headers_that_pile_up_are_still_counted() {
    on_each_engine(|_, waker| {
        let ((stream, _peer), mut outbox) = (with_mode(waker, ZeroCopy::Always), Outbox::default());
        let data = pattern(4096);
        (0..2000).for_each(|_| add(&mut outbox, waker, &data));
        stream.send(&mut outbox).unwrap();
        assert!(outbox.written_len() > 24 * 1000);
    });
}
