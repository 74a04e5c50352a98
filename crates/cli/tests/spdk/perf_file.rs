//! `ripstop perf -c`.

use crate::rig::{Rig, assert_mentions};
use serde_json::{Value, json};
use std::fs;

/// Two RAM disks, and `disk.img` as `Disk`.
pub fn write_local_file(rig: &Rig, content: u8) {
    fs::write(rig.path("disk.img"), vec![content; 1 << 20]).unwrap();
    let ram =
        json!({"method": "bdev_malloc_create", "params": {"num_blocks": 2048, "block_size": 512}});
    let disk = json!({"name": "Disk", "filename": rig.path("disk.img"), "block_size": 512});
    let calls = json!([ram, ram, {"method": "bdev_aio_create", "params": disk}]);
    let file = json!({"subsystems": [{"subsystem": "bdev", "config": calls}]});
    rig.write("local.json", &file.to_string());
}

fn devices_used(rig: &Rig, arguments: &str) -> Vec<String> {
    let report = rig.run(&format!("ripstop perf -t 0.3 --json {arguments}"));
    let report: Value = serde_json::from_str(&report).unwrap();
    let devices = report["devices"].as_array().unwrap().iter();
    devices.map(|it| it["device"].as_str().unwrap().into()).collect()
}

#[test]
fn the_load_is_on_all_devices_or_on_those_named() {
    let rig = Rig::new();
    write_local_file(&rig, 0);
    assert_eq!(devices_used(&rig, "-c local.json -w verify"), ["Disk", "Malloc0", "Malloc1"]);
    assert_eq!(devices_used(&rig, "-c local.json Malloc1"), ["Malloc1"]);
    let error = rig.refusal("ripstop perf -c local.json Malloc2");
    assert_mentions(&error, &["local.json", "no device Malloc2", "Malloc1"]);
}

#[test]
fn data_is_overwritten_only_with_force() {
    let rig = Rig::new();
    write_local_file(&rig, 7);
    let is_intact = || fs::read(rig.path("disk.img")).unwrap().iter().all(|&byte| byte == 7);
    let error = rig.refusal("ripstop perf -c local.json -w write -t 0.1");
    assert_mentions(&error, &["Disk holds data", "--force"]);
    assert!(is_intact());
    devices_used(&rig, "-c local.json -w write --force");
    assert!(!is_intact());
}

#[test]
fn a_targets_file_gives_its_devices_and_takes_no_port() {
    let rig = Rig::new();
    let _target = rig.start_reports_target();
    rig.write("target.json", &rig.run("ripstop rpc -s rpc.sock save_config"));
    assert_eq!(devices_used(&rig, "-c target.json -w write"), ["Nvme0n1"]);
}

#[test]
fn a_file_of_nvmetcli_gives_its_devices() {
    let rig = Rig::new();
    fs::write(rig.path("disk.img"), vec![0; 1 << 20]).unwrap();
    let namespace = json!({"nsid": 1, "enable": 1, "device": {"path": rig.path("disk.img")}});
    let file = json!({"ports": [], "subsystems": [{"nqn": "test", "namespaces": [namespace]}]});
    rig.write("nvmet.json", &file.to_string());
    assert_eq!(devices_used(&rig, "-c nvmet.json -w write").len(), 1);
    assert!(fs::read(rig.path("disk.img")).unwrap().iter().any(|&byte| byte != 0));
}

#[test]
fn what_a_file_cannot_give_is_refused() {
    let rig = Rig::new();
    assert_mentions(&rig.refusal("ripstop perf -c bdev.conf -P 2"), &["-P", "connections"]);
    assert_mentions(&rig.refusal("ripstop perf -c bdev.conf --raw"), &["--raw", "nvme+tcp"]);
    rig.write("empty.json", r#"{"subsystems": []}"#);
    assert_mentions(&rig.refusal("ripstop perf -c empty.json"), &["empty.json", "no device"]);
}
