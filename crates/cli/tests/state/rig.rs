//! A target with an RPC socket, and the calls that many tests make.

use crate::common::{PATIENCE, Process, RIPSTOP, eventually};
use ripstop_jsonrpc::Client;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const NQN: &str = "nqn.2014-08.org.example:a";

pub type Call = (&'static str, Value);

pub struct Target {
    pub process: Process,
    socket: PathBuf,
}

fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(RIPSTOP);
    command.current_dir(folder).args(["serve", "-r", "rpc.sock"]);
    command.args(arguments.split_whitespace());
    command
}

/// What `ripstop serve` says when it does not start.
#[track_caller]
pub fn refusal(folder: &Path, arguments: &str) -> String {
    let mut process = Process::spawn(&mut command(folder, arguments));
    let has_started = |process: &Process| process.stderr().contains("taking calls");
    eventually(PATIENCE, || (process.status().is_some() || has_started(&process)).then_some(()));
    assert_eq!(process.status().and_then(|it| it.code()), Some(1), "{arguments}");
    process.stderr()
}

impl Target {
    #[track_caller]
    pub fn start(folder: &Path, arguments: &str) -> Self {
        let mut process = Process::spawn(&mut command(folder, arguments));
        process.logged("rpc.sock");
        Self { process, socket: folder.join("rpc.sock") }
    }

    pub fn kill(mut self) {
        self.process.signal(Signal::KILL);
        self.process.wait();
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.socket, Some(PATIENCE)).unwrap()
    }

    #[track_caller]
    pub fn get(&self, method: &str) -> Value {
        self.client().call(method, None).unwrap().unwrap()
    }

    #[track_caller]
    pub fn call(&self, (method, params): Call) -> Value {
        self.client().call(method, Some(&params)).unwrap().unwrap()
    }

    #[track_caller]
    pub fn call_all(&self, calls: impl IntoIterator<Item = Call>) {
        for call in calls {
            self.call(call);
        }
    }

    /// The message with which a call fails.
    #[track_caller]
    pub fn refuse(&self, (method, params): Call) -> String {
        self.client().call(method, Some(&params)).unwrap().unwrap_err().message
    }

    /// The calls that `save_config` would write.
    pub fn config(&self) -> Vec<Value> {
        let section = |name| self.call(("framework_get_config", json!({"name": name})));
        ["sock", "bdev", "nvmf"].map(|name| section(name).as_array().unwrap().clone()).concat()
    }

    /// Each entry that is missing, and why.
    pub fn missing(&self) -> Vec<String> {
        let line = |it: &Value| ["name", "reason"].map(|key| it[key].as_str().unwrap()).join(": ");
        self.get("ripstop_get_missing").as_array().unwrap().iter().map(line).collect()
    }

    #[track_caller]
    pub fn wait_until_whole(&self) {
        let is_whole = eventually(PATIENCE, || self.missing().is_empty().then_some(()));
        assert!(is_whole.is_some(), "{:?}", self.missing());
    }
}

/// The UUID of each namespace that a host finds.
#[track_caller]
pub fn seen(address: SocketAddr, nqn: &str) -> Vec<Value> {
    let uri = format!("nvme+tcp://{address}/{nqn}");
    let mut host = Process::spawn(Command::new(RIPSTOP).args(["identify", "--json", &uri]));
    assert!(host.wait().success());
    let found: Value = serde_json::from_str(&host.stdout()).unwrap();
    found["namespaces"].as_array().unwrap().iter().map(|it| it["uuid"].clone()).collect()
}

pub fn make_disk(path: impl AsRef<Path>) {
    File::create_new(path).unwrap().set_len(1 << 20).unwrap();
}

pub fn transport() -> Call {
    ("nvmf_create_transport", json!({"trtype": "tcp"}))
}

pub fn ram(name: &str) -> Call {
    ("bdev_malloc_create", json!({"name": name, "num_blocks": 64, "block_size": 512}))
}

pub fn null(name: &str) -> Call {
    ("bdev_null_create", json!({"name": name, "num_blocks": 64, "block_size": 512}))
}

/// The file has the device's name.
pub fn file(name: &str) -> Call {
    ("bdev_aio_create", json!({"name": name, "filename": name, "block_size": 512}))
}

pub fn subsystem(nqn: &str) -> Call {
    ("nvmf_create_subsystem", json!({"nqn": nqn, "allow_any_host": true}))
}

pub fn namespace(nqn: &str, device: &str) -> Call {
    ("nvmf_subsystem_add_ns", json!({"nqn": nqn, "namespace": {"bdev_name": device}}))
}

pub fn address(at: SocketAddr) -> Value {
    json!({"trtype": "tcp", "traddr": at.ip(), "trsvcid": at.port()})
}

pub fn listener(nqn: &str, at: SocketAddr) -> Call {
    ("nvmf_subsystem_add_listener", json!({"nqn": nqn, "listen_address": address(at)}))
}

pub fn attach(name: &str, at: SocketAddr, nqn: &str) -> Call {
    with(with(("bdev_nvme_attach_controller", address(at)), "name", name), "subnqn", nqn)
}

/// `call` with one more parameter.
pub fn with(mut call: Call, name: &str, value: impl Into<Value>) -> Call {
    call.1[name] = value.into();
    call
}

/// The text of an SPDK file.
pub fn config_file(calls: impl IntoIterator<Item = Call>) -> String {
    let calls = calls.into_iter().map(|(name, params)| json!({"method": name, "params": params}));
    json!({"subsystems": [{"subsystem": "nvmf", "config": Value::from_iter(calls)}]}).to_string()
}

/// One change that is made of all `calls`.
pub fn load(calls: impl IntoIterator<Item = Call>) -> Call {
    ("ripstop_load_config", json!({"text": config_file(calls)}))
}
