//! The link `bdevperf`. Every run names a socket, since the default may be somebody's.

use crate::common::{PATIENCE, Process};
use crate::perf_file::write_local_file;
use crate::rig::{Rig, assert_mentions, total};
use ripstop_jsonrpc::{INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::fs;

fn start(rig: &Rig, flags: &str) -> Process {
    let mut process = Process::spawn(&mut rig.command(&format!("bdevperf -r perf.sock {flags}")));
    process.wait_for(PATIENCE, |_| {
        std::os::unix::net::UnixStream::connect(rig.path("perf.sock")).ok()
    });
    process
}

#[test]
fn both_lines_of_the_reports_run() {
    let rig = Rig::new();
    let _target = rig.start_reports_target();
    // The target has this socket, as it has the default one when the lines are pasted.
    let run = |line| rig.run(&format!("{line} -r rpc.sock"));

    let summary = run("bdevperf -c bdev.conf -q 192 -o 4096 -w randread -M 100 -t 1 -m 0 -p 0");
    assert_mentions(&summary, &["Nvme0n1 (Core Mask 0x1, workload: randread, depth: 192,"]);
    assert_mentions(&summary, &["\n\r Total "]);
    let [iops, mib, failures, timeouts, mean, least, most] = total(&summary);
    assert!(iops > 0.0 && (mib - iops / 256.0).abs() < 0.02, "{summary}");
    assert!(failures + timeouts == 0.0 && 0.0 < least && least < mean && mean < most, "{summary}");
    assert!(rig.count("Nvme0n1", "num_read_ops") > 0);
    assert_eq!(rig.count("Nvme0n1", "num_write_ops"), 0);

    let summary = run("bdevperf --json bdev.conf -q 128 -o 4096 -w randrw -M 70 -t 1 -m 0x1 -p 0");
    assert_mentions(&summary, &["workload: randrw, percentage: 70, depth: 128, IO size: 4096"]);
    assert!(rig.count("Nvme0n1", "num_write_ops") > 0);
}

#[test]
fn it_overwrites_the_device_that_is_named_without_asking() {
    let rig = Rig::new();
    write_local_file(&rig, 7);
    let summary = rig.run("bdevperf --no-rpc-server -c local.json -T Disk -w write -t 0.3 -ll");
    assert_eq!(summary.matches("Job: ").count(), 1);
    assert_mentions(&summary, &["Job: Disk", "p99.999"]);
    assert!(fs::read(rig.path("disk.img")).unwrap().iter().any(|&byte| byte != 7));
}

#[test]
fn it_takes_calls_while_it_runs() {
    let rig = Rig::new();
    write_local_file(&rig, 0);
    let mut process = start(&rig, "-c local.json -T Malloc0 -t 1000");
    let call = |method| rig.call("perf.sock", method, Value::Null);
    process.wait_for(PATIENCE, |_| {
        let counts = call("bdev_get_iostat").unwrap();
        counts["bdevs"].as_array()?.iter().any(|it| it["num_read_ops"] != 0).then_some(())
    });
    assert_eq!(call("perform_tests").unwrap_err().code, INTERNAL_ERROR);
    assert_eq!(call("nvmf_get_subsystems").unwrap_err().code, METHOD_NOT_FOUND);

    process.signal(Signal::INT);
    assert!(process.wait().success());
    assert_mentions(&process.stdout(), &["Total"]);
    assert!(!rig.path("perf.sock").exists());
}

#[test]
fn with_z_each_call_runs_a_load_on_the_devices_of_that_moment() {
    let rig = Rig::new();
    let mut process = start(&rig, "-z -q 4 -o 4k -w verify -t 0.3");
    let perform = |params| rig.call("perf.sock", "perform_tests", params);
    assert_mentions(&perform(Value::Null).unwrap_err().message, &["no device"]);
    rig.run("ripstop rpc -s perf.sock bdev_malloc_create 1 512");

    let reply = perform(Value::Null).unwrap();
    let job = &reply["results"][0];
    assert_eq!(reply["core_count"], 1);
    assert_eq!([&job["job"], &job["workload"], &job["status"]], ["Malloc0", "verify", "finished"]);
    assert_eq!(job["verify_range"], json!({"start": 0, "length": 256}));
    for figure in ["runtime", "iops", "mibps", "avg_latency_us", "min_latency_us", "max_latency_us"]
    {
        assert!(job[figure].as_f64().unwrap() > 0.0, "{figure}");
    }

    let changes =
        json!({"workload_type": "randrw", "rw_percentage": 30, "io_size": "8k", "queue_depth": 2});
    for params in [changes, json!({"time_in_sec": 1})] {
        let job = &perform(params).unwrap()["results"][0];
        assert_eq!([&job["percentage"], &job["io_size"], &job["queue_depth"]], [30, 8192, 2]);
    }
    for params in [json!({"rw_percentage": 101}), json!({"depth": 1}), json!({"io_size": "x"})] {
        assert_eq!(perform(params).unwrap_err().code, INVALID_PARAMS);
    }
    process.signal(Signal::TERM);
    assert!(process.wait().success());
    assert_eq!(process.stdout().matches("Total").count(), 3);
}

#[test]
fn with_wait_for_rpc_it_is_configured_by_calls() {
    let rig = Rig::new();
    let mut process = start(&rig, "--wait-for-rpc -z -t 0.1");
    rig.call("perf.sock", "framework_start_init", Value::Null).unwrap();
    rig.run("ripstop rpc -s perf.sock bdev_null_create Null0 1 512");
    rig.call("perf.sock", "perform_tests", Value::Null).unwrap();
    assert_mentions(&process.stdout(), &["Job: Null0"]);
    process.signal(Signal::TERM);
    assert!(process.wait().success());
}

#[test]
fn what_would_change_the_measurement_is_refused_by_name() {
    let rig = Rig::new();
    for flag in ["-j jobs.ini", "-F 1.2", "-f", "-w reset", "-z --no-rpc-server"] {
        let error = rig.refusal(&format!("bdevperf -r perf.sock -c bdev.conf {flag}"));
        assert!(flag.split(' ').any(|word| error.contains(word)), "{error}");
    }
}
