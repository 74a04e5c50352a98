//! I/O follows the ANA states.

use crate::host::Host;
use crate::mock::Mock;
use ripstop_bdev::Op;
use ripstop_spec::IoOpcode;
use ripstop_spec::log::AnaState;
use std::time::Duration;

/// The result of an Asynchronous Event Request that reports an ANA change.
const ANA_CHANGED: u32 = 0x0c_03_02;

fn connect(states: [AnaState; 2], policy: &str) -> ([Mock; 2], Host) {
    let mocks = states.map(|state| Mock::with(|it| it.set_ana(state)));
    let host =
        Host::connect(mocks[0].address, &format!("path={}&policy={policy}", mocks[1].address));
    (mocks, host)
}

fn change(host: &mut Host, mocks: &[Mock; 2], path: usize, state: AnaState) {
    mocks[path].state().model.set_ana(state);
    mocks[path].notify(ANA_CHANGED);
    host.wait_for(|host| host.session().paths()[path].namespaces[&1] == state);
}

/// Reads ten times, and returns how many reads took each path.
fn spread(host: &mut Host, mocks: &[Mock; 2]) -> [usize; 2] {
    mocks.iter().for_each(|mock| mock.state().seen.clear());
    (0..10).for_each(|_| _ = host.read(0, 512).unwrap());
    mocks.each_ref().map(|mock| mock.seen(IoOpcode::READ).len())
}

#[test]
fn every_policy_uses_only_the_best_state() {
    for policy in ["failover", "round-robin", "queue-depth"] {
        let (mocks, host) = &mut connect([AnaState::CHANGE, AnaState::OPTIMIZED], policy);
        assert_eq!(spread(host, mocks), [0, 10]);
        change(host, mocks, 0, AnaState::NON_OPTIMIZED);
        assert_eq!(spread(host, mocks), [0, 10]);
        for state in [AnaState::INACCESSIBLE, AnaState::PERSISTENT_LOSS, AnaState::CHANGE] {
            change(host, mocks, 1, state);
            assert_eq!(spread(host, mocks), [10, 0], "{policy} with a path that is {state}");
        }
        change(host, mocks, 1, AnaState::OPTIMIZED);
        assert_eq!(spread(host, mocks), [0, 10]);
    }
}

#[test]
fn io_waits_while_no_path_is_accessible() {
    let (mocks, host) = &mut connect([AnaState::CHANGE, AnaState::INACCESSIBLE], "failover");
    host.start(Op::Write, 0, &[1; 512]);
    host.idle(Duration::from_millis(100));
    assert!(host.ended.is_empty());
    change(host, mocks, 1, AnaState::NON_OPTIMIZED);
    host.finish().unwrap();
    assert_eq!(mocks.each_ref().map(|mock| mock.seen(IoOpcode::WRITE).len()), [0, 1]);
}

#[test]
fn a_status_tells_of_a_change_that_no_event_did() {
    let (mocks, host) = &mut connect([AnaState::OPTIMIZED, AnaState::INACCESSIBLE], "failover");
    // Until the queue of the first path has connected, the second would be the best.
    host.read(0, 512).unwrap();
    change(host, mocks, 1, AnaState::NON_OPTIMIZED);
    mocks[0].state().model.set_ana(AnaState::INACCESSIBLE);
    host.write(0, &[1; 512]).unwrap();
    assert_eq!(mocks[1].state().model.disk[..512], [1; 512]);
    assert_eq!(host.session().paths()[0].namespaces[&1], AnaState::INACCESSIBLE);
}
