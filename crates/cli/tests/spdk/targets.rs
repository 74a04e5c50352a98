//! The links `nvmf_tgt` and `spdk_tgt`.

use crate::common::Process;
use crate::rig::{REPORTS_COMMANDS, Rig, assert_mentions};
use serde_json::json;

#[test]
fn both_take_spdks_flags_and_stop_when_called() {
    for program in ["nvmf_tgt", "spdk_tgt"] {
        let rig = Rig::new();
        let mut target = rig.start(&format!("{program} -m 0 -p 0 -i 0 -e 0xFFFF -s 512 --no-huge"));
        target.logged("on cores [0]");
        rig.script(REPORTS_COMMANDS).unwrap();
        rig.assert_serves_the_reports_device();
        rig.call("rpc.sock", "spdk_kill_instance", json!({"sig_name": "SIGTERM"})).unwrap();
        assert!(target.wait().success());
    }
}

#[test]
fn the_state_is_kept() {
    let rig = Rig::new();
    let target = rig.start("nvmf_tgt --state state --engine epoll");
    rig.script(REPORTS_COMMANDS).unwrap();
    drop(target);
    let _target = rig.start("nvmf_tgt --state state");
    rig.assert_serves_the_reports_device();
}

#[test]
fn a_file_is_served_without_a_socket() {
    let rig = Rig::new();
    let target = rig.start_reports_target();
    rig.write("target.json", &rig.run("ripstop rpc -s rpc.sock save_config"));
    drop(target);
    let line = "nvmf_tgt --json target.json -r other.sock --no-rpc-server";
    let mut target = Process::spawn(&mut rig.command(line));
    target.logged("listening on");
    assert_mentions(&rig.run("ripstop perf -c bdev.conf -t 0.1"), &["Nvme0n1"]);
    assert!(!rig.path("other.sock").exists());
}

#[test]
fn a_limit_on_the_methods_is_refused_by_name() {
    let error = Rig::new().refusal("nvmf_tgt -r rpc.sock --rpcs-allowed spdk_get_version");
    assert_mentions(&error, &["--rpcs-allowed"]);
}

#[test]
fn each_link_has_its_own_help_and_version() {
    let rig = Rig::new();
    for program in ["nvmf_tgt", "spdk_tgt", "bdevperf", "spdk_nvme_perf"] {
        let usage = format!("Usage: {program}");
        assert_mentions(&rig.run(&format!("{program} --help")), &[&usage, "Ignored:", "Refused:"]);
        let version = rig.run(&format!("{program} --version"));
        assert_mentions(&version, &[program, "Ripstop", env!("CARGO_PKG_VERSION")]);
    }
}
