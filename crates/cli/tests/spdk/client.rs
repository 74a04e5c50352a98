//! SPDK's own client. `scripts/test` installs it, and names it in `SPDK_RPC`.

use crate::common::Process;
use crate::rig::{NQN, REPORTS_COMMANDS, Rig, assert_mentions};

/// The start of a command line that calls the rig's target.
fn client() -> String {
    let path = std::env::var("SPDK_RPC")
        .expect("SPDK_RPC must be the full path of spdk-rpc, from PyPI's spdk; run scripts/test");
    format!("{} -s rpc.sock", shlex::try_quote(&path).unwrap())
}

/// Builds the reports' target in today's spelling, in which options come before the start.
fn build(rig: &Rig) -> Process {
    let target = rig.start("nvmf_tgt --wait-for-rpc");
    let commands = REPORTS_COMMANDS
        .replace("--impl=posix --enable-zerocopy", "-i posix --zerocopy")
        .replace("bdev_null_create", "framework_start_init\nbdev_null_create")
        .replace("nvmf_subsystem_create", "nvmf_create_subsystem");
    for command in commands.lines() {
        rig.run(&format!("{} {command}", client()));
    }
    target
}

fn save(rig: &Rig) -> String {
    rig.run(&format!("{} save_config", client()))
}

#[test]
#[ignore = "needs SPDK's client"]
fn it_builds_the_reports_target_and_its_saved_file_loads_unchanged() {
    let rig = Rig::new();
    let target = build(&rig);
    rig.assert_serves_the_reports_device();
    let saved = save(&rig);
    assert_mentions(&saved, &[NQN, "SPDK001", "bdev_null_create", "nvmf_subsystem_add_listener"]);
    rig.write("saved.json", &saved);
    drop(target);

    for (flags, needs_loading) in [("-c saved.json", false), ("", true), ("--wait-for-rpc", true)] {
        let _target = rig.start(&format!("nvmf_tgt {flags}"));
        if needs_loading {
            rig.feed(&format!("{} load_config", client()), &saved).unwrap();
        }
        rig.assert_serves_the_reports_device();
        assert_eq!(save(&rig), saved, "nvmf_tgt {flags}");
    }
}

#[test]
#[ignore = "needs SPDK's client"]
fn it_shows_our_errors() {
    let rig = Rig::new();
    let _target = rig.start_reports_target();
    let error = rig.feed(&format!("{} nvmf_subsystem_add_ns {NQN} Nvme0n2", client()), "");
    assert_mentions(&error.unwrap_err(), &["there is no device Nvme0n2"]);
}
