//! A target that breaks the rules of NVMe/TCP is told which, and does no harm.

use crate::host::{DIRT, Host, pattern, uri};
use crate::mock::Mock;
use crate::mock::pdu::{DATA_DIGEST, HEADER_DIGEST, LAST, Pdu, Replies, SUCCESS, at};
use ripstop_bdev::{Error, Op};
use ripstop_host::Cause;
use ripstop_spec::{IoOpcode, Status};

/// The Fatal Error Status and Fatal Error Information of an H2CTermReq.
type Verdict = (u16, usize);

const SEQUENCE: Verdict = (2, 0);
const OUT_OF_RANGE: Verdict = (4, 0);
const R2T_LIMIT: Verdict = (5, 0);

const fn invalid(field: usize) -> Verdict {
    (1, field)
}

/// The length of each read and write, which is too much for a capsule.
const ALL: usize = 8192;
const HALF: usize = ALL / 2;
const JUNK: [u8; 2 * ALL] = [0xee; _];

#[track_caller]
fn termination(host: &mut Host, mock: &Mock) -> (Verdict, Vec<u8>) {
    let request = host.until(|_| mock.state().terminations.pop());
    ((request.u16(at::FES), request.u32(at::FEI)), request.payload)
}

/// Answers a read or a write with `lie`, whose last PDU is at fault. The retry must go well.
#[track_caller]
fn verdict(op: Op, length: usize, options: &str, lie: fn(Replies) -> Vec<Pdu>) -> Verdict {
    let (mock, data) = (Mock::new(), pattern(1, length));
    let mut host = Host::connect(mock.address, options);
    let opcode = if op == Op::Read { IoOpcode::READ } else { IoOpcode::WRITE };
    mock.once(move |it| it.is_io(opcode), move |it, reply| *reply = lie(it.replies));
    host.start(op, 0, &data);

    let (verdict, quoted) = termination(&mut host, &mock);
    let culprit = lie(mock.seen(opcode)[0].replies).pop().unwrap();
    let compared = quoted.len().min(culprit.header.len());
    assert!(compared >= 8 && quoted[..compared] == culprit.header[..compared], "{quoted:?}");
    assert!(matches!(host.path_down().cause, Cause::Protocol(_)));
    let moved = host.finish().unwrap();
    assert!(moved == mock.state().model.disk[..length] && (op == Op::Read || moved == data));
    assert_eq!(mock.seen(opcode).len(), 2);
    verdict
}

#[track_caller]
fn check(op: Op, expected: Verdict, lie: fn(Replies) -> Vec<Pdu>) {
    for options in ["digest=none", "digest=both"] {
        assert_eq!(verdict(op, ALL, options, lie), expected, "{options}");
    }
}

fn whole(replies: Replies) -> Pdu {
    replies.data(0, &JUNK[..ALL], LAST)
}

/// `pdu` with one byte of its header changed.
fn flip(mut pdu: Pdu, at: usize, bits: u8) -> Vec<Pdu> {
    pdu.header[at] ^= bits;
    vec![pdu]
}

fn with_u32(mut pdu: Pdu, at: usize, value: usize) -> Vec<Pdu> {
    pdu.set_u32(at, value);
    vec![pdu]
}

#[test]
fn types_that_a_target_never_sends() {
    check(Op::Read, invalid(at::TYPE), |r| flip(r.success(), at::TYPE, 0x80));
    check(Op::Read, invalid(at::TYPE), |r| vec![Pdu::new(4, 72, r.digests, &[])]);
    check(Op::Read, SEQUENCE, |_| vec![Pdu::new(1, 128, 0, &[])]);
}

#[test]
fn wrong_lengths() {
    check(Op::Read, invalid(at::HLEN), |r| flip(whole(r), at::HLEN, 4));
    check(Op::Read, invalid(at::PDO), |r| flip(whole(r), at::PDO, 16));
    check(Op::Read, invalid(at::PLEN), |r| with_u32(whole(r), at::PLEN, 0));
    check(Op::Read, invalid(at::PLEN), |r| with_u32(r.success(), at::PLEN, 64));
    check(Op::Read, invalid(at::PLEN), |r| vec![r.data(0, &[], 0)]);
    check(Op::Read, invalid(at::LENGTH), |r| with_u32(whole(r), at::PLEN, 0xffff_fffc));
    check(Op::Read, invalid(at::LENGTH), |r| with_u32(whole(r), at::LENGTH, HALF));
    check(Op::Write, invalid(at::LENGTH), |r| vec![r.r2t(0, 0)]);
}

#[test]
fn lengths_that_are_not_whole_dwords() {
    check(Op::Read, invalid(at::LENGTH), |r| vec![r.data(0, &JUNK[..6], 0)]);
    check(Op::Write, invalid(at::LENGTH), |r| vec![r.r2t(0, 1)]);
}

#[test]
fn wrong_flags() {
    check(Op::Read, invalid(at::FLAGS), |r| vec![r.data(0, &JUNK[..HALF], LAST)]);
    check(Op::Read, invalid(at::FLAGS), |r| vec![r.data(0, &JUNK[..ALL], 0)]);
    check(Op::Read, invalid(at::FLAGS), |r| vec![r.data(0, &JUNK[..ALL], SUCCESS)]);
    check(Op::Read, invalid(at::FLAGS), |r| vec![r.data(0, &JUNK[..HALF], LAST | SUCCESS)]);
    check(Op::Read, invalid(at::FLAGS), |r| flip(whole(r), at::FLAGS, HEADER_DIGEST));
    check(Op::Read, invalid(at::FLAGS), |r| flip(whole(r), at::FLAGS, DATA_DIGEST));
}

#[test]
fn unknown_command_ids() {
    check(Op::Read, invalid(at::CCCID), |r| flip(whole(r), at::CCCID, 1));
    check(Op::Read, invalid(at::CCCID), |r| flip(whole(r), at::CCCID + 1, 0x80));
    check(Op::Write, invalid(at::CCCID), |r| flip(r.r2t(0, ALL), at::CCCID + 1, 0x10));
    check(Op::Read, invalid(at::RESPONSE_CID), |r| flip(r.success(), at::RESPONSE_CID, 1));
}

#[test]
fn data_out_of_range() {
    check(Op::Read, OUT_OF_RANGE, |r| vec![r.data(0, &JUNK[..ALL + 4], LAST)]);
    check(Op::Read, OUT_OF_RANGE, |r| vec![r.data(ALL, &JUNK[..4], LAST)]);
    check(Op::Read, OUT_OF_RANGE, |r| vec![r.data(0xffff_fffc, &JUNK[..8], LAST)]);
    check(Op::Read, OUT_OF_RANGE, |r| {
        vec![r.data(0, &JUNK[..HALF], 0), r.data(HALF, &JUNK[..ALL], LAST)]
    });
}

#[test]
fn data_out_of_order() {
    check(Op::Read, SEQUENCE, |r| vec![r.data(HALF, &JUNK[..HALF], LAST)]);
    check(Op::Read, SEQUENCE, |r| vec![r.data(0, &JUNK[..HALF], 0); 2]);
    check(Op::Read, SEQUENCE, |r| vec![whole(r); 2]);
}

#[test]
fn success_before_all_the_data() {
    check(Op::Read, SEQUENCE, |r| vec![r.success()]);
    check(Op::Read, SEQUENCE, |r| vec![r.data(0, &JUNK[..ALL - 4], 0), r.success()]);
    check(Op::Write, SEQUENCE, |r| vec![r.success()]);
    check(Op::Write, SEQUENCE, |r| vec![r.r2t(0, ALL), r.success()]);
}

#[test]
fn data_in_the_wrong_direction() {
    check(Op::Write, SEQUENCE, |r| vec![whole(r)]);
    check(Op::Read, SEQUENCE, |r| vec![r.r2t(0, ALL)]);
}

#[test]
fn bad_r2ts() {
    check(Op::Write, OUT_OF_RANGE, |r| vec![r.r2t(0, ALL + 4)]);
    check(Op::Write, OUT_OF_RANGE, |r| vec![r.r2t(0xffff_fffc, 8)]);
    check(Op::Write, SEQUENCE, |r| vec![r.r2t(HALF, HALF)]);
    check(Op::Write, R2T_LIMIT, |r| vec![r.r2t(0, 512), r.r2t(512, 512)]);
    // The data of this one was in its capsule.
    assert_eq!(verdict(Op::Write, 512, "", |r| vec![r.r2t(0, 512)]), SEQUENCE);
}

#[test]
fn a_bad_header_digest() {
    fn lie(replies: Replies) -> Vec<Pdu> {
        let mut pdu = whole(replies);
        pdu.damaged = HEADER_DIGEST;
        vec![pdu]
    }
    let mock = Mock::new();
    let mut host = Host::connect(mock.address, "digest=header");
    mock.once(|it| it.is_io(IoOpcode::READ), |it, reply| *reply = lie(it.replies));
    assert!(host.read(0, ALL).unwrap() == mock.state().model.disk[..ALL]);
    let sent = lie(mock.seen(IoOpcode::READ)[0].replies)[0].to_bytes();
    let digest = u32::from_le_bytes(*sent[24..].first_chunk().unwrap());
    assert_eq!(termination(&mut host, &mock), ((3, digest as usize), sent[..24].to_vec()));
}

#[test]
fn a_second_answer_is_not_taken_for_that_of_the_next_command() {
    // A slot's ID must change however many other commands come between its uses.
    for between in [0, 30, 31, 63] {
        let mock = Mock::new();
        let mut host = Host::connect(mock.address, "");
        host.read(0, 512).unwrap();
        let mut held = Vec::new();
        mock.script(move |_, reply, _| {
            held.append(reply);
            if held.len() > between {
                reply.extend(held.drain(..).rev());
            }
        });
        (0..=between).for_each(|_| host.start(Op::Write, 0, &[1; 512]));
        (0..=between).for_each(|_| _ = host.finish().unwrap());

        let first = mock.seen(IoOpcode::WRITE)[0].replies;
        mock.once(|it| it.is_io(IoOpcode::WRITE), move |_, reply| *reply = vec![first.success()]);
        host.write(0, &[2; 512]).unwrap();
        assert_eq!(mock.seen(IoOpcode::WRITE).len(), between + 3, "the write must be retried");
        assert_eq!(termination(&mut host, &mock).0, invalid(at::RESPONSE_CID));
    }
}

#[test]
fn a_fault_right_after_connect_ends_no_request() {
    let mock = Mock::new();
    mock.once(|it| it.is_io_queue, |it, reply| reply.push(it.replies.success()));
    let mut host = Host::connect(mock.address, "");
    assert!(host.read(0, ALL).unwrap() == mock.state().model.disk[..ALL]);
    assert_eq!(termination(&mut host, &mock).0, invalid(at::RESPONSE_CID));
}

#[test]
fn a_bad_data_digest_is_retried_on_the_same_connection() {
    // The long one is received straight into its buffer.
    for (length, flags) in [(ALL, LAST), (ALL, LAST | SUCCESS), (128 << 10, LAST)] {
        for bad in 0..2 {
            let mock = Mock::new();
            let mut host = Host::connect(mock.address, "digest=data");
            mock.once(
                |it| it.is_io(IoOpcode::READ),
                move |it, reply| {
                    let (r, junk) = (it.replies, vec![0xee; length / 2]);
                    *reply = vec![r.data(0, &junk, 0), r.data(length / 2, &junk, flags)];
                    reply[bad].damaged = DATA_DIGEST;
                    reply.extend((flags == LAST).then(|| r.success()));
                },
            );
            assert!(host.read(0, length).unwrap() == mock.state().model.disk[..length]);
            assert_eq!(mock.seen(IoOpcode::READ).len(), 2);
            assert!(host.events.is_empty(), "{:?}", host.events);
        }
    }
}

#[test]
fn a_read_whose_digest_is_always_bad_fails() {
    let mock = Mock::new();
    let mut host = Host::connect(mock.address, "digest=data");
    mock.script(|_, reply, _| reply.iter_mut().for_each(|pdu| pdu.damaged = DATA_DIGEST));
    assert_eq!(host.read(0, 512), Err(Error::Unreachable));
}

#[test]
fn a_command_may_fail_before_its_data_has_moved() {
    let mock = Mock::new();
    let mut host = Host::connect(mock.address, "");
    mock.script(|it, reply, _| {
        let (r, status) = (it.replies, Status::LBA_OUT_OF_RANGE);
        if it.is_io(IoOpcode::READ) {
            *reply = vec![r.data(0, &JUNK[..HALF], 0), r.response(status, 0)];
        } else if it.is_io(IoOpcode::WRITE) {
            reply.retain(|_| it.data.is_empty());
            reply.extend(it.data.is_empty().then(|| r.response(status, 0)));
        }
    });
    assert_eq!(host.write(0, &[DIRT; ALL]), Err(Error::OutOfRange));
    assert_eq!(host.read(0, ALL), Err(Error::OutOfRange));
    assert!(host.events.is_empty(), "{:?}", host.events);
}

#[test]
fn bad_greetings() {
    let check = |expected: Verdict, lie: fn(Pdu) -> Vec<Pdu>| {
        let mock = Mock::new();
        mock.once(|it| it.command.is_none(), move |_, reply| *reply = lie(reply.remove(0)));
        let mut host = Host::new(&uri(mock.address, ""));
        assert!(matches!(host.started().unwrap_err().cause, Cause::Protocol(_)));
        assert_eq!(termination(&mut host, &mock).0, expected);
    };
    check(invalid(at::TYPE), |it| flip(it, at::TYPE, 1));
    check(invalid(at::HLEN), |it| flip(it, at::HLEN, 0xc0));
    check(invalid(at::PLEN), |it| with_u32(it, at::PLEN, 132));
    check((6, at::PFV), |it| flip(it, at::PFV, 1));
    check(invalid(at::CPDA), |it| flip(it, at::CPDA, 32));
    check(invalid(at::DGST), |it| flip(it, at::DGST, HEADER_DIGEST));
    check(invalid(at::DGST), |it| flip(it, at::DGST, DATA_DIGEST));
    check(invalid(at::MAXH2CDATA), |it| with_u32(it, at::MAXH2CDATA, 0));
    check(invalid(at::MAXH2CDATA), |it| with_u32(it, at::MAXH2CDATA, 4098));
    check(SEQUENCE, |_| vec![Replies { digests: 0, command_id: 0 }.success()]);
    check(SEQUENCE, |it| vec![it; 2]);
}

#[test]
fn digests_are_not_given_up_in_silence() {
    let mock = Mock::new();
    mock.once(|it| it.command.is_none(), |_, reply| reply[0].header[at::DGST] = HEADER_DIGEST);
    let error = Host::new(&uri(mock.address, "digest=both")).started().unwrap_err();
    assert!(error.to_string().contains("does not grant the digests"), "{error}");
}

#[test]
fn a_termination_request_is_reported_and_not_answered() {
    let mock = Mock::new();
    let mut host = Host::connect(mock.address, "digest=both");
    let request = flip(Pdu::new(3, 24, 0, &[]), at::FES, 2);
    mock.once(|it| it.is_io(IoOpcode::WRITE), |_, reply| *reply = request);
    host.write(0, &[1; 512]).unwrap();
    let error = host.path_down();
    assert!(error.to_string().ends_with("reported that a PDU came out of sequence"), "{error}");
    assert!(mock.state().terminations.is_empty());
}
