//! The largest commands, the most queues, and many subsystems and namespaces.

use crate::host::*;
use crate::rig::*;
use ripstop_target::NamespaceConfig;

#[test]
fn the_largest_commands_are_served_at_full_depth() {
    const DEPTH: u16 = 127;
    let rig = Rig::configured(|config| config.limits.host_buffers = 8 * MIB);
    rig.add(&ram(usize::from(DEPTH) * MIB));
    let (_admin, mut io) = rig.host().attach();
    let source = pattern(1, MIB + usize::from(DEPTH));
    let data = |index: u16| &source[index.into()..][..MIB];
    let submit_all = |io: &mut Queue, make: fn(u32, u64, usize) -> Command| {
        let submit = |index| io.submit(make(1, u64::from(index) * 2048, MIB), &[]);
        (0..DEPTH).map(submit).collect::<Vec<_>>()[0]
    };

    let (first, mut ended) = (submit_all(&mut io, Command::write), 0);
    while ended < DEPTH {
        match io.next() {
            Event::R2t(r2t) => io.supply(r2t, data(r2t.id - first)),
            Event::Reply(reply) if reply.status == status::SUCCESS => ended += 1,
            other => panic!("{other:?}"),
        }
    }
    let first = submit_all(&mut io, Command::read);
    for _ in 0..DEPTH {
        let reply = io.reply().ok();
        assert!(reply.data == data(reply.id - first));
    }
}

#[test]
fn a_controller_has_127_queues() {
    let rig = Rig::on_two_cores().with_ram();
    let mut admin = rig.host().enable();
    assert_eq!(admin.result(Command::set_feature(0x07, 0x7e_007e)), 0x7e_007e);
    let mut queues = Vec::from_iter((1..=127).map(|id| admin.queue(id)));
    for (lba, io) in (0..).zip(&mut queues) {
        io.write(1, lba, &pattern(lba, 512));
    }
    for (lba, io) in (0..).zip(queues.iter_mut().rev()) {
        assert_eq!(io.read(1, lba, 512), pattern(lba, 512));
    }
    drop(admin);
    queues.iter_mut().for_each(Queue::assert_closes);
}

#[test]
fn a_subsystem_has_1024_namespaces() {
    let rig = Rig::new();
    let (mut admin, mut io) = rig.host().attach();
    (1..=1024).for_each(|id| assert_eq!(rig.add(&ram(4096)), id));
    assert!(rig.subsystem.add_namespace(&ram(4096), NamespaceConfig::default()).is_err());
    let all = Vec::from_iter((1..=1024).flat_map(u32::to_le_bytes));
    assert!(admin.data(Command::identify(0x02, 0)) == all);
    assert!(admin.data(Command::get_log(0x04, 0, 4096)) == all);
    (1..=1024).for_each(|id| io.write(id, 0, &pattern(id.into(), 512)));
    (1..=1024).for_each(|id| assert!(io.read(id, 0, 512) == pattern(id.into(), 512)));
}

#[test]
fn subsystems_keep_their_data_apart() {
    let rig = Rig::on_two_cores();
    let names = Vec::from_iter((0..32).map(|index| format!("subsystem-{index}")));
    let attach = |name| {
        let subsystem = add_subsystem(&rig.target, name, true);
        subsystem.add_namespace(&ram(4096), NamespaceConfig::default()).unwrap();
        subsystem.add_port(&rig.port);
        Host { subsystem: name, ..rig.host() }.attach()
    };
    let mut hosts = Vec::from_iter(names.iter().map(String::as_str).map(attach));
    for (seed, (_, io)) in (0..).zip(&mut hosts) {
        io.write(1, 0, &pattern(seed, 512));
    }
    for (seed, (_, io)) in (0..).zip(&mut hosts) {
        assert_eq!(io.read(1, 0, 512), pattern(seed, 512));
    }
}

#[test]
fn ten_thousand_subsystems_come_and_go_beside_a_host() {
    let rig = Rig::new().with_ram();
    let (_admin, mut io) = rig.host().attach();
    let mut discovery = Host { subsystem: DISCOVERY, ..rig.host() }.enable();
    let mut entries = || discovery.data(Command::get_log(0x70, 0, 16)).u64_at(8);
    let add = |index| {
        let subsystem = add_subsystem(&rig.target, &format!("subsystem-{index}"), true);
        subsystem.add_port(&rig.port);
        subsystem
    };
    let subsystems = Vec::from_iter((0..10_000).map(add));
    assert_eq!(entries(), 10_001);
    let mut last = Host { subsystem: "subsystem-9999", ..rig.host() }.enable();
    subsystems.iter().for_each(|subsystem| rig.target.remove_subsystem(subsystem).unwrap());
    assert_eq!(entries(), 1);
    last.assert_closes();
    io.write(1, 0, &[7; 512]);
}
