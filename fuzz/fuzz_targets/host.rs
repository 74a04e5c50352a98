//! Whatever a target says, the host does not panic, writes only within a read's data, lets no
//! read succeed with bytes that were not sent, and accepts only namespaces that it can address.
//!
//! It opens no socket. Run it like `tcp_decoder`, with `--bin host`.

#![no_main]

use ripstop_host::fuzzing::{Connection, ana_states, describe};
use ripstop_reactor::{Engine, Reactor, Waker};
use ripstop_spec::{Command, Completion, IoOpcode, Status};
use ripstop_tcp::{Digests, Encoder, Init, Pdu, Role};
use zerocopy::{FromBytes, IntoBytes};

/// How many bytes before and after a command's data are not its own.
const MARGIN: usize = 8;
const IN_CAPSULE: usize = 16;
/// The reads are short, so that short inputs can complete them.
const COMMANDS: [(IoOpcode, usize); 6] = [
    (IoOpcode::READ, 16),
    (IoOpcode::WRITE, 10_000),
    (IoOpcode::READ, 6),
    (IoOpcode::WRITE, IN_CAPSULE),
    (IoOpcode::FLUSH, 0),
    (IoOpcode::READ, 64),
];

thread_local!(static WAKER: Waker = Reactor::new(Engine::Epoll).unwrap().waker(0));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match *input {
        [0, ref data @ ..] => check_identify(data),
        [1, ref page @ ..] => assert!(ana_states(page).len() <= page.len() / 32),
        [options, round, piece, ref stream @ ..] => {
            // A byte that the target did not send differs between the two.
            let round = usize::from(round) + 1;
            let whole = run(options, stream.chunks(round), usize::MAX, 0);
            assert_eq!(run(options, stream.chunks(round), usize::from(piece) + 1, 0xff), whole);
        }
        _ => {}
    }
});

/// How a command ended, and its data if it succeeded.
type Ending = (Option<Completion>, Vec<u8>);

/// The host sends after each of `rounds`, and receives them in pieces of `piece` bytes.
fn run<'a>(
    options: u8,
    mut rounds: impl Iterator<Item = &'a [u8]>,
    piece: usize,
    dirt: u8,
) -> (Result<(), String>, Vec<Ending>) {
    let [greets, header, data] = [2, 4, 8].map(|bit| options & bit != 0);
    let digests = Digests { header, data };
    let mut connection = Connection::new(digests);
    // A ready-made handshake lets short inputs reach what lies behind it.
    if greets {
        let (init, mut bytes) = (Init { alignment_z: options >> 4, digests, limit: 4096 }, vec![]);
        Encoder::new(Role::Controller).header(&mut bytes, &Pdu::Init(init), 0);
        connection.receive(&bytes, false).unwrap();
    }
    for (opcode, length) in COMMANDS {
        let mut buffer = WAKER.with(|waker| waker.buffer(length + 2 * MARGIN));
        buffer.fill(dirt);
        connection.submit(Command::new(opcode.0, 1), buffer, MARGIN..MARGIN + length, IN_CAPSULE);
    }

    let mut sent = 0;
    let result = rounds.try_for_each(|round| {
        sent += connection.send();
        assert!(sent < 1 << 20, "a target has made the host send much more than its data");
        round.chunks(piece).try_for_each(|bytes| connection.receive(bytes, dirt != 0))
    });
    let endings = connection.finish().map(|(command, buffer, completion)| {
        let is_clean = |bytes: &[u8]| bytes.iter().all(|&byte| byte == dirt);
        let (before, rest) = buffer.split_at(MARGIN);
        let (data, after) = rest.split_at(rest.len() - MARGIN);
        let is_read = command.opcode == IoOpcode::READ.0;
        assert!(is_clean(before) && is_clean(after) && (is_read || is_clean(data)));
        let has_succeeded = completion.is_some_and(|it| it.status() == Status::SUCCESS);
        (completion, if is_read && has_succeeded { data.to_vec() } else { Vec::new() })
    });
    let endings = Vec::from_iter(endings);
    assert_eq!(endings.len(), COMMANDS.len());
    (result.map_err(|cause| cause.to_string()), endings)
}

fn check_identify(mut input: &[u8]) {
    let (capabilities, controller, data) = (take(&mut input), take(&mut input), take(&mut input));
    if let Some((namespace, max_transfer)) = describe(capabilities, &controller, &data, input) {
        let (size, block) = (namespace.info.size.0, namespace.info.block_size.get());
        assert!(block <= max_transfer && max_transfer <= 16 << 20);
        assert!(size.checked_mul(block as u64).is_some_and(|bytes| i64::try_from(bytes).is_ok()));
        assert!(!namespace.info.id.is_nil());
    }
}

/// A structure of zeroes, but for the bytes that `input` names: a count, then offsets and values.
fn take<T: FromBytes + IntoBytes>(input: &mut &[u8]) -> T {
    let mut value = T::new_zeroed();
    let bytes = value.as_mut_bytes();
    for _ in 0..input.split_off_first().copied().unwrap_or(0) {
        if let Some(&[low, high, byte]) = input.split_off(..3) {
            bytes[usize::from(u16::from_le_bytes([low, high])) % bytes.len()] = byte;
        }
    }
    value
}
