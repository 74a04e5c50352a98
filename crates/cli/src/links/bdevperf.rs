//! `bdevperf`: load on the devices of a configuration, which calls can change meanwhile.

use super::flags::Effect::{Ignored, Means, Refused};
use super::flags::{self, Flag, Program};
use super::{app, summary};
use crate::perf::{self, Job, LoadArguments};
use crate::size;
use anyhow::{Context, anyhow, bail};
use ripstop_bench::Load;
use ripstop_control::{ConfigFile, Control};
use ripstop_jsonrpc::{
    Failure, INTERNAL_ERROR, INVALID_PARAMS, Listener, METHOD_NOT_FOUND, Service,
};
use serde::Deserialize;
use serde_json::Value;
use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// How long a process that was killed may still have our socket.
const PATIENCE: Duration = Duration::from_secs(2);
/// How often `-z` looks for a signal.
const TICK: Duration = Duration::from_millis(100);

const FLAGS: &[Flag] = &[
    ("-q DEPTH", Means("--depth", "Requests outstanding in each job")),
    ("-o BYTES", Means("--io-size", "Bytes in each request")),
    ("-w WORKLOAD", Means("--workload", "As for `ripstop perf`: randread, randrw, verify, ...")),
    ("-M PERCENT", Means("--read-percent", "The share of reads in rw and randrw")),
    ("-t SECONDS", Means("--time", "How long to measure")),
    ("-T DEVICE", Means("--device", "Use this device [default: all]")),
    ("-C", Means("--every-core", "Give every core a job on each device")),
    ("-l", Means("--histogram", "Print percentiles and a histogram of the latencies")),
    ("-z", Means("--wait-for-tests", "Run a load at each call of perform_tests")),
    ("-S SECONDS", Ignored),
    ("-P PERIODS", Ignored),
    ("-E", Ignored),
    ("-H", Ignored),
    ("-N", Ignored),
    ("-Z", Ignored),
    ("-j FILE", Refused("job files")),
    ("-F THETA", Refused("Zipf distribution")),
    ("-D", Refused("map of the offsets that were used")),
    ("-U", Refused("unique data for each write")),
    ("-f", Refused("way to go on after an error")),
    ("-k SECONDS", Refused("count of slow requests")),
    ("-X", Refused("way to abort slow requests")),
    ("-J FILE", Refused("log of calls")),
];

const PROGRAM: Program = Program {
    name: "bdevperf",
    about: "Ripstop's load generator, with the flags of SPDK's. It overwrites data without asking",
    flags: &[FLAGS, app::FLAGS],
};

/// What [`PROGRAM`] is rewritten to.
#[derive(clap::Args)]
struct Arguments {
    #[command(flatten)]
    load: LoadArguments,
    #[arg(long)]
    config: Option<PathBuf>,
    #[arg(long)]
    device: Vec<String>,
    #[arg(long)]
    every_core: bool,
    #[arg(long)]
    histogram: bool,
    #[arg(long)]
    rpc_socket: Option<PathBuf>,
    #[arg(long)]
    no_rpc_socket: bool,
    #[arg(long)]
    wait_for_rpc: bool,
    #[arg(long)]
    wait_for_tests: bool,
}

struct Bdevperf {
    arguments: Arguments,
    control: Arc<Control>,
    /// What one call sets holds for the next. It is locked while it runs.
    load: Mutex<Load>,
}

pub fn run(words: &[OsString]) -> anyhow::Result<()> {
    let arguments: Arguments = flags::parse(&app::rewrite(&PROGRAM, words)?)?;
    let load = arguments.load.load()?;
    let file = arguments.config.as_deref().map(ConfigFile::read).transpose()?;
    let listener = arguments.listen()?;
    let control = Control::start_without_exports()?;
    control.seed(file.as_ref(), None)?;
    if !arguments.wait_for_rpc {
        control.open();
    }
    let it = Arc::new(Bdevperf { arguments, control, load: load.clone().into() });
    let server = listener.map(|listener| listener.serve(it.clone())).transpose()?;

    it.control.call("framework_wait_init", None)?;
    perf::catch_signals(&load)?;
    if it.arguments.wait_for_tests {
        while !load.interrupted.load(Relaxed) {
            thread::sleep(TICK);
        }
        // A load that a call began needs its devices until it has drained.
        drop(it.load.lock());
    } else {
        it.test(&load)?;
    }
    drop(server);
    Ok(it.control.stop()?)
}

impl Arguments {
    fn listen(&self) -> anyhow::Result<Option<Listener>> {
        let needs_calls = self.wait_for_tests || self.wait_for_rpc;
        match &self.rpc_socket {
            None if needs_calls => bail!("no call could start the load; leave out --no-rpc-server"),
            None => Ok(None),
            Some(path) if needs_calls => Ok(Some(Listener::unix(path, PATIENCE)?)),
            // A target on this machine often has it.
            Some(path) => Ok(Listener::unix(path, Duration::ZERO)
                .inspect_err(|error| tracing::warn!("this run takes no calls: {error}"))
                .ok()),
        }
    }
}

impl Bdevperf {
    /// Runs the load and prints its summary. Returns the result of `perform_tests`.
    fn test(&self, load: &Load) -> anyhow::Result<Value> {
        let mut jobs = Job::configured(&self.control, &self.arguments.device, load)?;
        if self.arguments.every_core {
            jobs = super::on_every_core(&jobs, load)?;
        }
        let report = perf::measure(load, &jobs)?;
        summary::print(summary::bdevperf(load, &jobs, &report), &report, self.arguments.histogram)?;
        perf::ensure_no_errors(&jobs, &report)?;
        Ok(summary::results(load, &jobs, &report))
    }

    fn perform_tests(&self, params: Option<&Value>) -> Result<Value, Failure> {
        let failure = |code, error: anyhow::Error| Failure::new(code, format!("{error:#}"));
        let load = self.load.try_lock().ok().filter(|_| self.arguments.wait_for_tests);
        let mut load = load
            .ok_or_else(|| Failure::new(INTERNAL_ERROR, "a load is running; wait for its end"))?;
        if let Some(params) = params {
            *load = changed(&load, params).map_err(|error| failure(INVALID_PARAMS, error))?;
        }
        self.test(&load).map_err(|error| failure(INTERNAL_ERROR, error))
    }
}

impl Service for Bdevperf {
    fn call(&self, method: &str, params: Option<&Value>) -> Result<Value, Failure> {
        match method {
            "perform_tests" => self.perform_tests(params),
            _ if method.starts_with("nvmf_") => {
                Err(Failure::new(METHOD_NOT_FOUND, "bdevperf is no target; call nvmf_tgt's socket"))
            }
            _ => self.control.call(method, params),
        }
    }
}

/// The parameters of `perform_tests`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Changes {
    workload_type: Option<String>,
    queue_depth: Option<NonZero<u16>>,
    io_size: Option<String>,
    rw_percentage: Option<u8>,
    time_in_sec: Option<NonZero<u32>>,
}

fn changed(load: &Load, params: &Value) -> anyhow::Result<Load> {
    let (mut load, it) = (load.clone(), Changes::deserialize(params).context("perform_tests")?);
    if let Some(name) = it.workload_type {
        load.workload = name.parse().map_err(|why| anyhow!("workload_type {name}: {why}"))?;
    }
    if let Some(text) = it.io_size {
        let bytes = size::parse(&text).map_err(|why| anyhow!("io_size {text}: {why}"))?;
        load.io_size = bytes.try_into()?;
    }
    load.read_percent = match it.rw_percentage {
        Some(percent @ 101..) => bail!("rw_percentage {percent}: give 0 to 100"),
        percent => percent.unwrap_or(load.read_percent),
    };
    load.depth = it.queue_depth.map_or(load.depth, |depth| depth.get().into());
    load.duration = it.time_in_sec.map_or(load.duration, |it| Duration::from_secs(it.get().into()));
    Ok(load)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_socket_is_spdks_by_default() {
        let arguments: Arguments = flags::parse(&app::rewrite(&PROGRAM, &[]).unwrap()).unwrap();
        assert_eq!(arguments.rpc_socket, Some("/var/tmp/spdk.sock".into()));
    }
}
