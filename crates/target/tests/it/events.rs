//! Asynchronous events, and their masking.

use crate::host::{status::*, *};
use crate::rig::*;
use ripstop_bdev::Blocks;

const NAMESPACE_CHANGED: u64 = 0x04_00_02;
const DISCOVERY_CHANGED: u64 = 0x70_f0_02;

fn listen(host: Host, notices: u32) -> Controller {
    let mut admin = host.enable();
    admin.result(Command::set_feature(0x0b, notices));
    admin
}

/// Leaves a request outstanding, and shows that there is no event for it.
#[track_caller]
fn request(admin: &mut Controller) -> u16 {
    let id = admin.submit(Command::event_request(), &[]);
    admin.assert_quiet();
    id
}

fn changed(admin: &mut Controller, retain: bool) -> [u32; 3] {
    let command = Command::get_log(0x04, 0, 4096);
    let page = admin.data(if retain { command.retain_event() } else { command });
    [0, 4, 8].map(|at| page.u32_at(at))
}

#[test]
fn every_controller_hears_of_a_namespace_that_comes_or_goes() {
    let rig = Rig::new().with_ram();
    let mut admins = [rig.host(), rig.other_host()].map(|host| listen(host, 1 << 8));
    let changes: [&dyn Fn(); 2] =
        [&|| _ = rig.add(&ram(MIB)), &|| rig.subsystem.remove_namespace(2).unwrap()];
    for change in changes {
        let ids = admins.each_mut().map(request);
        change();
        for (admin, id) in admins.iter_mut().zip(ids) {
            assert_eq!(admin.reply_to(id).ok().result, NAMESPACE_CHANGED);
            assert_eq!(changed(admin, false), [2, 0, 0]);
            assert_eq!(changed(admin, false), [0; 3]);
        }
    }
}

#[test]
fn an_event_waits_for_a_request_and_is_masked_until_its_page_is_read() {
    let rig = Rig::new();
    let mut admin = listen(rig.host(), 1 << 8);
    rig.add(&ram(MIB));
    assert_eq!(admin.result(Command::event_request()), NAMESPACE_CHANGED);

    let id = request(&mut admin);
    assert_eq!(changed(&mut admin, true), [1, 0, 0]);
    admin.data(Command::get_log(0x02, 0, 512));
    rig.add(&ram(MIB));
    assert_eq!(changed(&mut admin, false), [1, 2, 0]);
    rig.add(&ram(MIB));
    assert_eq!(admin.reply_to(id).ok().result, NAMESPACE_CHANGED);
}

#[test]
fn an_event_that_is_not_enabled_is_only_logged() {
    let rig = Rig::new();
    let mut admin = listen(rig.host(), 0);
    request(&mut admin);
    rig.add(&ram(MIB));
    assert_eq!(changed(&mut admin, false), [1, 0, 0]);
}

#[test]
fn discovery_reports_a_change_and_masks_it() {
    let rig = Rig::new();
    let mut admin = listen(Host { subsystem: DISCOVERY, ..rig.host() }, 1 << 31);
    let publish = |name| add_subsystem(&rig.target, name, true).add_port(&rig.port);
    let [first, second] = [(); 2].map(|()| request(&mut admin));
    publish("a");
    assert_eq!(admin.reply_to(first).ok().result, DISCOVERY_CHANGED);
    admin.data(Command::get_log(0x70, 0, 1024).retain_event());
    publish("b");
    admin.data(Command::get_log(0x70, 0, 1024));
    publish("c");
    assert_eq!(admin.reply_to(second).ok().result, DISCOVERY_CHANGED);
}

#[test]
fn a_fifth_request_is_refused() {
    let rig = Rig::new();
    let mut admin = rig.host().enable();
    (0..4).for_each(|_| _ = request(&mut admin));
    assert_eq!(admin.run(Command::event_request()).status, EVENT_LIMIT_EXCEEDED);
}

#[test]
fn a_host_hears_of_a_new_size_while_the_device_is_exported() {
    let (rig, device) = (Rig::new().with_ram(), ram(MIB));
    device.resize(Blocks(8));
    rig.add(&device);
    let mut admin = listen(rig.host(), 1 << 8);
    let mut io = admin.queue(1);
    assert_eq!(io.run(Command::read(2, 8, 512)).status, LBA_OUT_OF_RANGE);
    let id = request(&mut admin);
    device.resize(Blocks(9));
    assert_eq!(admin.reply_to(id).ok().result, NAMESPACE_CHANGED);
    assert_eq!(changed(&mut admin, false), [2, 0, 0]);
    assert_eq!(admin.data(Command::identify(0x00, 2)).u64_at(0), 9);
    io.read(2, 8, 512);

    rig.subsystem.remove_namespace(2).unwrap();
    changed(&mut admin, false);
    device.resize(Blocks(10));
    assert_eq!(changed(&mut admin, false), [0; 3]);
}

#[test]
fn more_changes_than_the_list_holds_are_reported_as_all() {
    let rig = Rig::new();
    let (subsystem, host) = rig.add_configured(|config| config.max_namespace_id = 1025);
    let mut admin = listen(host, 0);
    for _ in 0..1025 {
        subsystem.add_namespace(&ram(4096), Default::default()).unwrap();
    }
    let page = admin.data(Command::get_log(0x04, 0, 4096));
    assert!(page.u32_at(0) == ALL_NAMESPACES && page[4..].is_zero());
    subsystem.remove_namespace(1025).unwrap();
    assert_eq!(changed(&mut admin, false), [1025, 0, 0]);
}
