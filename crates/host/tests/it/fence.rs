//! A write that the target has not answered is not retried while it could still land.

use crate::host::{Host, uri};
use crate::mock::Mock;
use crate::mock::pdu::Pdu;
use ripstop_bdev::Op;
use ripstop_host::Cause;
use ripstop_spec::{AdminOpcode, IoOpcode};
use std::time::Duration;

/// Leaves a write and a read unanswered, on a connection that fails and that the mock keeps open.
fn strand(mock: &Mock, options: &str) -> Host {
    let mut host = Host::connect(mock.address, options);
    mock.state().lingers = true;
    let mut has_failed = false;
    mock.script(move |it, reply, _| {
        if !has_failed && it.is_io(IoOpcode::WRITE) {
            reply.clear();
        } else if !has_failed && it.is_io(IoOpcode::READ) {
            (has_failed, *reply) = (true, vec![Pdu::new(0xff, 24, 0, &[])]);
        }
    });
    host.start(Op::Write, 0, &[1; 512]);
    host.start(Op::Read, 1, &[0; 512]);
    host
}

#[test]
fn a_read_is_retried_at_once_and_a_write_when_the_target_has_closed() {
    let mock = Mock::new();
    let mut host = strand(&mock, "");
    assert!(host.finish().unwrap() == mock.state().model.disk[512..1024]);
    // Longer than a connection with no write on it is kept.
    host.idle(Duration::from_millis(1200));
    assert_eq!((mock.seen(IoOpcode::WRITE).len(), host.ended.len()), (1, 0));

    host.until(|_| mock.state().lingering.pop());
    assert_eq!(host.finish(), Ok(vec![1; 512]));
    assert_eq!(mock.seen(IoOpcode::WRITE).len(), 2);
}

/// How long after the write its retry came.
fn delay(mock: &Mock, options: &str) -> Duration {
    let mut host = strand(mock, options);
    (0..2).for_each(|_| _ = host.finish().unwrap());
    let writes = mock.seen(IoOpcode::WRITE);
    writes[1].time - writes[0].time
}

#[test]
fn a_write_is_retried_after_twice_the_keep_alive_timeout() {
    assert!(delay(&Mock::new(), "keep-alive=1") >= Duration::from_secs(2));
}

#[test]
fn the_timeout_counts_as_the_target_rounds_it() {
    let mock = Mock::with(|it| it.controller.keep_alive_granularity.set(7));
    assert!(delay(&mock, "keep-alive=0.8") >= Duration::from_millis(2800));
}

#[test]
fn a_command_that_times_out_is_retried() {
    let mock = Mock::new();
    mock.once(|it| it.is_io(IoOpcode::WRITE), |_, reply| reply.clear());
    let mut host = Host::connect(mock.address, "timeout=2");
    host.write(0, &[1; 512]).unwrap();
    assert!(matches!(host.path_down().cause, Cause::Timeout("a command")));
    assert_eq!(mock.seen(IoOpcode::WRITE).len(), 2);
}

#[test]
fn a_path_fails_when_keep_alive_is_not_answered() {
    let mock = Mock::new();
    mock.script(|it, reply, _| reply.retain(|_| !it.is_admin(AdminOpcode::KEEP_ALIVE)));
    let mut host = Host::new(&uri(mock.address, "keep-alive=0.3"));
    // On a loaded machine that happens before the path has come up.
    let cause = host.until(|host| host.session().paths().remove(0).failure);
    assert!(matches!(cause, Cause::Timeout("Keep Alive")), "{cause}");
}
