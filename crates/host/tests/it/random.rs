//! A target that is honest but for a few random changes. A failure names the seed that made them.

use crate::discovery::subsystem;
use crate::host::{DIRT, Host, pattern, uri};
use crate::mock::Mock;
use crate::mock::pdu::Pdu;
use fastrand::Rng;
use ripstop_bdev::Op;
use ripstop_spec::AdminOpcode;
use ripstop_spec::log::{AnaState, DiscoveryEntry, LogId, SubsystemType, TransportType};
use std::ops::Range;
use std::thread;
use zerocopy::FromBytes;

/// A changed length may leave the host waiting for bytes that never come.
const IMPATIENT: &str = "timeout=0.2&connect-timeout=0.2&fail-after=0.5";
/// Where the fields lie that the host reads, in Identify data and in log pages.
const FIELDS: [Range<usize>; 7] = [0..24, 0..84, 76..132, 320..352, 514..522, 1792..1802, 0..4096];

fn change_bytes(bytes: &mut [u8], within: Range<usize>, random: &mut Rng) {
    let start = random.usize(within) % bytes.len();
    let end = bytes.len().min(start + random.choice([1, 1, 2, 4]).unwrap());
    match random.u8(..5) {
        0 => bytes[start..end].fill(0),
        1 => bytes[start..end].fill(0xff),
        2 => random.fill(&mut bytes[start..end]),
        _ => bytes[start] ^= 1 << random.u8(..8),
    }
}

fn change_data(pdu: &mut Pdu, random: &mut Rng) {
    for _ in 0..random.usize(1..8) {
        change_bytes(&mut pdu.payload, random.choice(FIELDS).unwrap(), random);
    }
}

fn change_pdus(reply: &mut Vec<Pdu>, random: &mut Rng) {
    let index = random.usize(..reply.len());
    match random.u8(..16) {
        0 => _ = reply.remove(index),
        1 => reply.push(reply[index].clone()),
        2 => reply.reverse(),
        3 => reply[index].damaged = random.u8(1..4),
        _ => change_bytes(&mut reply[index].header, 0..24, random),
    }
}

/// Runs `test` for each seed, several at a time since most of a slow one is waiting.
fn each_seed(count: u64, test: impl Fn(u64) -> bool + Sync) {
    const THREADS: u64 = 4;
    let run = |seed| {
        thread::scope(|scope| {
            let named = thread::Builder::new().name(format!("seed {seed}"));
            named.spawn_scoped(scope, || test(seed)).unwrap().join().expect("a seed has failed")
        })
    };
    let noticed: usize = thread::scope(|scope| {
        let share = |first| (0..count).filter(move |seed| seed % THREADS == first);
        let threads = (0..THREADS)
            .map(|first| scope.spawn(move || share(first).filter(|&it| run(it)).count()));
        Vec::from_iter(threads).into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert!(noticed > 0, "no change has reached the host");
}

#[test]
fn changed_pdus_never_make_a_read_return_what_was_not_sent() {
    each_seed(160, |seed| {
        let (mock, mut random) = (Mock::new(), Rng::with_seed(seed));
        // The host believes what it is told about alignment and limits.
        mock.state().forgives = true;
        let has_digests = random.bool();
        // Half of the seeds let the controller come up in peace.
        let (spares_admin, mut changes_left) = (random.bool(), 2);
        mock.script(move |it, reply, _| {
            let is_fair = !reply.is_empty() && (it.is_io_queue || !spares_admin);
            if is_fair && changes_left > 0 && random.u8(..6) == 0 {
                changes_left -= 1;
                change_pdus(reply, &mut random);
            }
        });
        let digest = if has_digests { "both" } else { "none" };
        let mut host = Host::new(&uri(mock.address, &format!("{IMPATIENT}&digest={digest}")));
        host.path_up();
        // The status of an Identify may have been changed into a refusal.
        if host.session().namespace().is_ok_and(|it| it.info.block_size.get() == 512) {
            let namespace = host.namespace();
            for length in [512, 8192, 40 << 10] {
                host.start_on(&namespace, host.request(Op::Write, 256, &pattern(seed, length)));
                host.finish().ok();
                host.start_on(&namespace, host.request(Op::Read, 0, &vec![DIRT; length]));
                let Ok(data) = host.finish() else { continue };
                // Without digests a changed length can pass other bytes of the stream off as data.
                assert!(!data.windows(4).any(|bytes| bytes == [DIRT; 4]));
                assert!(!has_digests || data == mock.state().model.disk[..length]);
            }
        }
        !mock.state().terminations.is_empty()
    });
}

#[test]
fn changed_identify_and_ana_data_give_a_bounded_result() {
    each_seed(200, |seed| {
        let mock = Mock::with(|it| it.set_ana(AnaState::OPTIMIZED));
        let mut random = Rng::with_seed(seed);
        mock.script(move |it, reply, _| {
            let is_data =
                it.is_admin(AdminOpcode::IDENTIFY) || it.is_admin(AdminOpcode::GET_LOG_PAGE);
            if is_data && !reply[0].payload.is_empty() && random.u8(..3) == 0 {
                change_data(&mut reply[0], &mut random);
            }
        });
        let mut host = Host::connect(mock.address, "fail-after=0.1");
        let Ok(namespace) = host.session().namespace() else { return true };
        assert!(namespace.info.size.0 > 0 && i64::try_from(namespace.info.bytes()).is_ok());
        let mut request = host.request(Op::Read, 0, &vec![DIRT; namespace.info.block_size.get()]);
        request.extent.count.0 = 1;
        host.start_on(&namespace, request);
        host.finish().inspect(|data| assert!(!data.contains(&DIRT))).is_err()
    });
}

#[test]
fn a_changed_discovery_log_gives_a_bounded_result() {
    each_seed(100, |seed| {
        let mock = Mock::with(|it| it.set_entries((0..4).map(subsystem)));
        let mut random = Rng::with_seed(seed);
        mock.script(move |it, reply, _| {
            let Some(offset) = it.reads_log(LogId::DISCOVERY) else { return };
            if random.bool() {
                change_data(&mut reply[0], &mut random);
            }
            // Whatever address a change has made, the host must have no reason to connect to it.
            let entries = <[DiscoveryEntry]>::mut_from_bytes(&mut reply[0].payload).unwrap();
            for entry in
                entries.iter_mut().filter(|it| offset > 0 && it.kind == SubsystemType::REFERRAL)
            {
                entry.transport = TransportType::RDMA;
            }
        });
        let result = ripstop_host::discover(&uri(mock.address, ""));
        // A changed count adds only zeroes, which are all one entry, and the changes among them.
        result.inspect(|entries| assert!(entries.len() < 4096)).is_err()
    });
}
