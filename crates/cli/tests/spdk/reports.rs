//! The commands of SPDK's performance reports, through `ripstop rpc`.

use crate::common::ReservedPort;
use crate::rig::{BDEV_CONF, NQN, REPORTS_COMMANDS, Rig, assert_mentions};
use serde_json::{Value, json};

#[test]
fn the_commands_work_one_by_one() {
    let rig = Rig::new();
    let _target = rig.start("ripstop serve");
    for command in REPORTS_COMMANDS.lines() {
        rig.run(&format!("ripstop rpc -s rpc.sock {command}"));
    }
    rig.assert_serves_the_reports_device();

    let device = &rig.call("rpc.sock", "bdev_get_bdevs", Value::Null).unwrap()[0];
    assert_eq!([&device["block_size"], &device["num_blocks"]], [4096, 10240 * 256]);
    let subsystem = &rig.call("rpc.sock", "nvmf_get_subsystems", json!({"nqn": NQN})).unwrap()[0];
    assert_eq!(subsystem["serial_number"], "SPDK001");
    assert_eq!(subsystem["max_namespaces"], 8);
}

#[test]
fn the_commands_work_as_a_script() {
    let rig = Rig::new();
    let _target = rig.start("ripstop serve");
    rig.script(REPORTS_COMMANDS).unwrap();
    rig.assert_serves_the_reports_device();
}

#[test]
fn an_en_dash_is_pointed_at() {
    let rig = Rig::new();
    let _target = rig.start("ripstop serve");
    let error = rig.refusal("ripstop rpc -s rpc.sock nvmf_create_transport –t TCP");
    assert_mentions(&error, &["–t", "dash"]);

    let error = rig.script(&REPORTS_COMMANDS.replace("-m 8", "–m 8")).unwrap_err();
    assert_mentions(&error, &["line 4", "–m", "dash"]);
    assert_eq!(rig.call("rpc.sock", "bdev_get_bdevs", Value::Null), Ok(json!([])));

    let error = rig.refusal("bdevperf -r perf.sock -c bdev.conf –q 192");
    assert_mentions(&error, &["–q", "dash"]);
}

#[test]
fn a_slip_in_the_initiators_file_is_pointed_at() {
    let rig = Rig::new();
    let _target = rig.start_reports_target();
    let closed = ReservedPort::new();
    let port = closed.address().port().to_string();
    for (right, wrong) in [("cnode1", "cnode2"), ("$PORT", &port)] {
        rig.write("slip.conf", &BDEV_CONF.replace(right, wrong));
        for program in ["ripstop perf", "bdevperf -r perf.sock"] {
            let error = rig.refusal(&format!("{program} -c slip.conf -t 0.1"));
            assert_mentions(&error, &["slip.conf:3", "config[1]", wrong]);
        }
    }
    rig.write("slip.conf", BDEV_CONF.strip_suffix("]}").unwrap());
    assert_mentions(&rig.refusal("ripstop perf -c slip.conf"), &["slip.conf:"]);
}
