//! Buffers and the memory that cores share.

use ripstop_reactor::{Engine, Reactor, SharedMemory};
use std::rc::Rc;

const MIB: usize = 1 << 20;

#[test]
fn buffers_are_aligned_and_apart_and_outlive_their_reactor() {
    let waker = Reactor::new(Engine::Epoll).unwrap().waker(0);
    let lengths = [0, 1, 4096, 4097, 20 * MIB, 512, 33 * MIB, 512];
    let mut buffers = lengths.map(|length| waker.buffer(length));
    drop(waker);
    assert_eq!(buffers.each_ref().map(|buffer| buffer.len()), lengths);
    buffers.sort_by_key(|buffer| buffer.as_ptr());
    assert!(buffers.iter().all(|buffer| buffer.as_ptr().addr() % 4096 == 0));
    assert!(buffers.is_sorted_by(|a, b| a.as_ptr_range().end <= b.as_ptr()));

    let buffer = buffers.iter_mut().find(|buffer| buffer.len() == 1).unwrap();
    buffer[0] = 1;
    let slice = buffer.slice(0..1);
    buffer[0] = 2;
    assert_eq!((slice[0], buffer[0]), (1, 2));
}

#[test]
fn zeroing_reaches_just_its_range_whatever_huge_pages_it_covers() {
    let memory = SharedMemory::new(7 * MIB).unwrap();
    let ranges = [0..0, 5..9, 0..2 * MIB, 1..4 * MIB - 1, MIB..6 * MIB + 1, 4 * MIB..7 * MIB];
    for range in ranges {
        let (mut expected, mut found) = (vec![1; 7 * MIB], vec![2; 7 * MIB]);
        memory.write(0, &expected);
        memory.zero(range.clone());
        expected[range.clone()].fill(0);
        memory.read(0, &mut found);
        assert!(found == expected, "{range:?}");
    }
}

#[test]
fn shared_memory_refuses_to_reach_outside_itself() {
    let attempts: [fn(Rc<SharedMemory>); 5] = [
        |memory| memory.read(4095, &mut [0; 2]),
        |memory| memory.write(4096, &[0]),
        |memory| memory.write(usize::MAX, &[0; 2]),
        |memory| memory.zero(0..4097),
        |memory| drop(memory.lend(1..4097)),
    ];
    for attempt in attempts {
        let attempt = || attempt(Rc::new(SharedMemory::new(4096).unwrap()));
        assert!(std::panic::catch_unwind(attempt).is_err());
    }
}
