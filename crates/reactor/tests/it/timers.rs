//! Wakes and deadlines on one thread.

use crate::support::{on_each_engine, poll, wait};
use std::time::{Duration, Instant};

const SOON: Duration = Duration::from_millis(5);
const NEVER: Duration = Duration::from_secs(3600);

#[test]
fn wakes_are_reported_once_each_and_in_order() {
    on_each_engine(|reactor, waker| {
        let other = waker.sibling(1);
        for woken in [&other, waker, &other.clone()] {
            woken.wake();
        }
        assert_eq!(wait(reactor), [1, 0]);
        assert_eq!(poll(reactor), []);
    });
}

#[test]
fn a_waker_inherits_nothing_from_the_one_whose_place_it_takes() {
    on_each_engine(|reactor, waker| {
        let old = waker.sibling(1);
        old.wake();
        old.wake_at(Instant::now());
        drop(old);
        let _new = waker.sibling(2);
        assert_eq!(poll(reactor), []);
    });
}

#[test]
fn timers_fire_in_order_and_never_early() {
    on_each_engine(|reactor, waker| {
        let start = Instant::now();
        let deadline = |token: usize| start + SOON * u32::try_from(token).unwrap();
        let wakers = [3, 1, 2].map(|token| (token, waker.sibling(token)));
        for (token, waker) in &wakers {
            waker.wake_at(deadline(*token));
        }
        let mut fired = Vec::new();
        while fired.len() < 3 {
            fired.extend(wait(reactor));
            assert!(waker.now() >= deadline(*fired.last().unwrap()));
        }
        assert_eq!(fired, [1, 2, 3]);
    });
}

#[test]
fn a_waker_keeps_only_its_earliest_deadline() {
    on_each_engine(|reactor, waker| {
        let start = Instant::now();
        for deadline in [start + 2 * SOON, start, start + SOON, start + NEVER] {
            waker.wake_at(deadline);
        }
        assert_eq!(poll(reactor), [0]);

        let mut woken = Vec::new();
        reactor.turn(Some(3 * SOON), &mut woken).unwrap();
        assert_eq!(woken, []);
        waker.wake_at(Instant::now() + SOON);
        assert_eq!(wait(reactor), [0]);
    });
}

#[test]
fn a_turn_with_no_news_lasts_until_its_timeout() {
    on_each_engine(|reactor, waker| {
        waker.wake_at(Instant::now() + NEVER);
        let (start, mut woken) = (Instant::now(), vec![9]);
        reactor.turn(Some(SOON), &mut woken).unwrap();
        assert!(start.elapsed() >= SOON);
        assert_eq!(woken, []);
    });
}

#[test]
fn an_endless_timeout_still_ends_with_a_timer() {
    on_each_engine(|reactor, waker| {
        for timeout in [None, Some(Duration::MAX)] {
            let mut woken = Vec::new();
            waker.wake_at(Instant::now() + SOON);
            reactor.turn(timeout, &mut woken).unwrap();
            assert_eq!(woken, [0]);
        }
    });
}

#[test]
fn the_clock_stands_still_within_a_turn_unless_asked() {
    on_each_engine(|_, waker| {
        let began = waker.now();
        std::thread::sleep(SOON);
        assert_eq!(waker.now(), began);
        assert!(waker.fresh_now() >= began + SOON);
    });
}
