//! A folder with the links, a free port, and the set-up of SPDK's performance reports.

use crate::common::{Process, RIPSTOP, ReservedPort};
use ripstop_jsonrpc::{Client, Failure};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub const NQN: &str = "nqn.2018-09.io.spdk:cnode1";

/// As the reports print them, but for the port.
pub const REPORTS_COMMANDS: &str = "\
sock_impl_set_options --impl=posix --enable-zerocopy-send-server
bdev_null_create Nvme0n1 10240 4096
nvmf_create_transport -t TCP
nvmf_subsystem_create nqn.2018-09.io.spdk:cnode1 -s SPDK001 -a -m 8
nvmf_subsystem_add_ns nqn.2018-09.io.spdk:cnode1 Nvme0n1
nvmf_subsystem_add_listener nqn.2018-09.io.spdk:cnode1 -t tcp -f ipv4 -s $PORT -a 127.0.0.1
";

/// The reports' file for the initiator.
pub const BDEV_CONF: &str = r#"{"subsystems": [{"subsystem": "bdev", "config": [
  {"method": "bdev_set_options", "params": {"bdev_io_pool_size": 65535, "bdev_io_cache_size": 2048, "bdev_auto_examine": true}},
  {"method": "bdev_nvme_attach_controller", "params": {"name": "Nvme0", "trtype": "tcp", "adrfam": "IPv4",
    "traddr": "127.0.0.1", "trsvcid": "$PORT", "subnqn": "nqn.2018-09.io.spdk:cnode1"}}]}]}"#;

pub struct Rig {
    folder: TempDir,
    port: ReservedPort,
}

impl Rig {
    pub fn new() -> Self {
        let rig = Self { folder: TempDir::new().unwrap(), port: ReservedPort::new() };
        for name in ["ripstop", "nvmf_tgt", "spdk_tgt", "bdevperf", "spdk_nvme_perf"] {
            symlink(RIPSTOP, rig.path(name)).unwrap();
        }
        rig.write("bdev.conf", BDEV_CONF);
        rig
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), self.with_port(text)).unwrap();
    }

    /// A command line as a shell would split it. Its program is in the folder, unless its path is
    /// absolute.
    pub fn command(&self, line: &str) -> Command {
        let words = shlex::split(&self.with_port(line)).unwrap();
        let mut command = Command::new(self.path(&words[0]));
        command.args(&words[1..]).current_dir(&self.folder);
        command
    }

    /// Runs a command that must succeed, and returns its output.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let mut process = Process::spawn(&mut self.command(line));
        assert!(process.wait().success(), "{line}");
        process.stdout()
    }

    /// Runs a command that must fail with one line, and returns that.
    #[track_caller]
    pub fn refusal(&self, line: &str) -> String {
        let mut process = Process::spawn(&mut self.command(line));
        assert!(matches!(process.wait().code(), Some(1 | 2)), "{line}");
        let log = process.stderr();
        let error = log.lines().last().unwrap_or_default();
        assert!(error.starts_with("ripstop: "), "{line}");
        error.into()
    }

    /// Runs a command with `input` on its standard input. Returns its errors if it fails.
    pub fn feed(&self, line: &str, input: &str) -> Result<(), String> {
        self.write("input", input);
        let input = File::open(self.path("input")).unwrap();
        let output = self.command(line).stdin(input).output().unwrap();
        let errors = || String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
        output.status.success().then_some(()).ok_or_else(errors)
    }

    /// Starts a target, with `rpc.sock` for its socket.
    #[track_caller]
    pub fn start(&self, line: &str) -> Process {
        let mut process = Process::spawn(&mut self.command(&format!("{line} -r rpc.sock")));
        process.logged("taking calls on rpc.sock");
        process
    }

    /// The reports' target.
    pub fn start_reports_target(&self) -> Process {
        let target = self.start("nvmf_tgt");
        self.script(REPORTS_COMMANDS).unwrap();
        target
    }

    pub fn script(&self, commands: &str) -> Result<(), String> {
        self.feed("ripstop rpc -s rpc.sock", commands)
    }

    pub fn call(&self, socket: &str, method: &str, params: Value) -> Result<Value, Failure> {
        let mut client = Client::connect(&self.path(socket), None).unwrap();
        client.call(method, Some(&params).filter(|it| !it.is_null())).unwrap()
    }

    /// What the target has counted on a device.
    pub fn count(&self, device: &str, counter: &str) -> u64 {
        let reply = self.call("rpc.sock", "bdev_get_iostat", json!({"names": [device]})).unwrap();
        reply["bdevs"][0][counter].as_u64().unwrap()
    }

    /// Checks that the reports' initiator file gives I/O that reaches the reports' device.
    #[track_caller]
    pub fn assert_serves_the_reports_device(&self) {
        let report = self.run("ripstop perf -c bdev.conf -w randrw -t 0.3 --json");
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!(report["devices"][0]["device"], "Nvme0n1");
        assert!(self.count("Nvme0n1", "num_write_ops") > 0);
    }

    fn with_port(&self, text: &str) -> String {
        text.replace("$PORT", &self.port.address().port().to_string())
    }
}

/// The figures of the `Total` line.
#[track_caller]
pub fn total<const N: usize>(summary: &str) -> [f64; N] {
    let line = summary.lines().find(|line| line.trim_start().starts_with("Total")).unwrap();
    let figures = line.split_once(':').unwrap().1.split_whitespace();
    Vec::from_iter(figures.map(|figure| figure.parse().unwrap())).try_into().unwrap()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text} lacks one of {parts:?}");
}
