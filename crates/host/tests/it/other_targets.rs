//! What other targets do, within the rules, and ours does not.

use crate::host::{Host, Remote, pattern, uri};
use crate::mock::Mock;
use crate::mock::model::{BLOCKS, Model, UUID};
use crate::mock::pdu::{LAST, SUCCESS};
use ripstop_bdev::testing::{Rig, blocks};
use ripstop_bdev::{Access, Blocks, Error, Op, Request};
use ripstop_host::Event;
use ripstop_reactor::Engine;
use ripstop_spec::identify::Cns;
use ripstop_spec::identify::optional_commands::{DATASET_MANAGEMENT, WRITE_ZEROES};
use ripstop_spec::log::LogId;
use ripstop_spec::{AdminOpcode, AsyncEvent, DatasetRange, IoOpcode, Status, Text};
use zerocopy::FromBytes;

#[test]
fn data_is_aligned_as_the_target_asks() {
    for (alignment_z, digest) in [(2, "none"), (7, "both"), (31, "none"), (31, "both")] {
        let mock = Mock::with(|it| it.alignment_z = alignment_z);
        let mut host = Host::connect(mock.address, &format!("digest={digest}"));
        for data in [pattern(1, 512), pattern(2, 20 << 10)] {
            host.write(0, &data).unwrap();
            assert!(mock.state().model.disk[..data.len()] == data);
        }
    }
}

#[test]
fn a_write_may_take_many_r2ts() {
    let (mock, data) = (Mock::with(|it| it.max_r2t = 10_000), pattern(1, 200 << 10));
    Host::connect(mock.address, "digest=both").write(0, &data).unwrap();
    assert!(mock.state().model.disk[..data.len()] == data);
}

#[test]
fn reads_may_come_in_interleaved_pieces_with_no_response() {
    let mock = Mock::new();
    let mut host = Host::connect(mock.address, "digest=both");
    let mut rest = Vec::new();
    mock.script(move |it, reply, _| {
        if it.is_io(IoOpcode::READ) {
            let data = reply.remove(0).payload;
            *reply = vec![it.replies.data(0, &data[..1000], 0)];
            rest.push(it.replies.data(1000, &data[1000..], LAST | SUCCESS));
            if rest.len() == 2 {
                reply.extend(rest.drain(..).rev());
            }
        }
    });
    const LENGTH: usize = 100 << 10;
    (0..2).for_each(|lba| host.start(Op::Read, lba, &[0; LENGTH]));
    for start in [512, 0] {
        assert!(host.finish().unwrap() == mock.state().model.disk[start..][..LENGTH]);
    }
}

#[test]
fn a_device_follows_each_resize() {
    let mock = Mock::new();
    let mut host = Host::connect(mock.address, "");
    let namespace = host.namespace();
    let device = host.session().device(&namespace);
    for size in [100, BLOCKS as u64, 1] {
        mock.state().model.namespace.size.set(size);
        mock.notify(AsyncEvent::NAMESPACE_CHANGED.0);
        let event = host.event(Some);
        assert!(
            matches!(event, Event::NamespaceChanged(it) if it.info.size.0 == size),
            "{event:?}"
        );
        assert_eq!(device.info().size, Blocks(size));
    }
    // Until the list of changes has been read, a controller reports no more.
    let state = mock.state();
    assert_eq!(
        state.seen.iter().filter_map(|it| it.reads_log(LogId::CHANGED_NAMESPACES)).count(),
        4
    );
}

#[test]
fn another_block_size_makes_another_disk() {
    let mock = Mock::new();
    let mut host = Host::connect(mock.address, "");
    let old = host.namespace();
    mock.state().model.namespace.formats[0].block_shift = 12;
    mock.notify(AsyncEvent::NAMESPACE_CHANGED.0);
    assert!(matches!(host.event(Some), Event::NamespaceRemoved(_)));
    host.start_on(&old, host.request(Op::Write, 0, &[1; 4096]));
    assert_eq!(host.finish(), Err(Error::Replaced));
}

#[test]
fn the_identity_is_the_best_name_that_there_is() {
    let identity = |change: fn(&mut Model)| {
        let mock = Mock::with(|it| {
            (it.namespace.nguid, it.namespace.eui64) = ([1; 16], [2; 8]);
            change(it);
        });
        Host::connect(mock.address, "").namespace().info.id.into_bytes()
    };
    assert_eq!(identity(|_| {}), UUID);
    assert_eq!(identity(|it| it.descriptors[4..].fill(0)), [1; 16]);
    let too_long = identity(|it| it.descriptors = [&[3, 17, 0, 0][..], &[0; 16], &[1]].concat());
    assert_eq!(too_long, [1; 16]);
    let eui64 = identity(|it| (it.descriptors, it.namespace.nguid) = Default::default());
    assert_eq!(eui64[..], [[2; 8], [0; 8]].concat());

    fn unnamed(it: &mut Model) {
        (it.descriptors, it.namespace.nguid, it.namespace.eui64) = Default::default();
    }
    let with_another_serial = identity(|it| {
        unnamed(it);
        it.controller.serial = Text::padded("another");
    });
    assert_eq!(identity(unnamed), identity(unnamed));
    assert_ne!(identity(unnamed), with_another_serial);
}

#[test]
fn optional_admin_commands_may_be_missing() {
    let mock = Mock::new();
    mock.script(|it, reply, _| {
        let sets_events =
            it.is_admin(AdminOpcode::SET_FEATURES) && it.command.unwrap().dword10 == 11;
        if it.is_admin(AdminOpcode::GET_LOG_PAGE) {
            *reply = it.refusal(Status::INVALID_LOG_PAGE);
        } else if sets_events
            || it.identifies(Cns::COMMAND_SET_CONTROLLER)
            || it.identifies(Cns::NAMESPACE_DESCRIPTORS)
        {
            *reply = it.refusal(Status::INVALID_FIELD);
        }
    });
    assert!(
        Host::connect(mock.address, "").read(0, 512).unwrap() == mock.state().model.disk[..512]
    );
}

#[test]
fn a_device_emulates_the_io_commands_that_are_missing() {
    let mock = Mock::new();
    let remote = Remote::open(uri(mock.address, ""), Engine::Auto);
    let mut rig = Rig::new(&remote.device.claim(Access::Write, "a test").unwrap(), Engine::Auto);
    let mut run = |op, byte| rig.run(rig.request(op, blocks(0..400), byte));
    assert_eq!(run(Op::Compare, 0), Err(Error::Miscompare));
    assert_eq!(run(Op::Unmap, 0), Ok(()));
    assert_eq!(run(Op::WriteZeroes { unmap: true }, 0), Ok(()));
    assert_eq!(run(Op::Compare, 0), Ok(()));
    for opcode in [IoOpcode::COMPARE, IoOpcode::DATASET_MANAGEMENT, IoOpcode::WRITE_ZEROES] {
        assert!(mock.seen(opcode).is_empty(), "{opcode}");
    }
}

#[test]
fn commands_without_data_keep_to_their_limits() {
    for (range_limit, total_limit) in [(40, 0), (0, 40), (40, 90), (90, 40)] {
        let mock = Mock::with(|it| {
            it.controller.optional_commands.set(WRITE_ZEROES | DATASET_MANAGEMENT);
            it.limits.write_zeroes_shift = 3;
            it.limits.max_range_blocks.set(range_limit);
            it.limits.max_total_blocks.set(total_limit);
        });
        let mut host = Host::connect(mock.address, "");
        let namespace = host.namespace();
        for op in [Op::WriteZeroes { unmap: false }, Op::Unmap] {
            host.start_on(&namespace, Request::new(op, blocks(1..101), Default::default()));
            host.finish().unwrap();
        }
        let zeroed = mock.seen(IoOpcode::WRITE_ZEROES).into_iter().map(|it| it.command.unwrap());
        let zeroed = zeroed.map(|command| (command.start_lba(), command.block_count()));
        assert_eq!(Vec::from_iter(zeroed), [(1, 64), (65, 36)]);
        let unmapped = mock.seen(IoOpcode::DATASET_MANAGEMENT).into_iter().map(|it| {
            let range = DatasetRange::read_from_bytes(&it.data).unwrap();
            (range.start_lba.get(), range.block_count.get())
        });
        assert_eq!(Vec::from_iter(unmapped), [(1, 40), (41, 40), (81, 20)]);
    }
}
