//! `ripstop perf`.

mod report;

use crate::device::DeviceName;
use crate::remote::Remote;
use crate::{guard, output, size};
use anyhow::{Context, anyhow, bail, ensure};
use ripstop_bdev::{Access, FileOptions};
use ripstop_bench::{Load, Subject, Workload};
use ripstop_reactor::{CoreSet, Engine};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Arguments {
    /// Files, block devices, ram:SIZE, null:SIZE or nvme+tcp://HOST[:PORT]/NQN
    #[arg(value_name = "DEVICE", required = true, value_parser = DeviceName::parser())]
    devices: Vec<DeviceName>,

    /// read, write, randread, randwrite, rw, randrw, verify, unmap, flush or write_zeroes
    #[arg(short, long, default_value = "randread")]
    workload: Workload,

    /// Requests outstanding on each device
    #[arg(short = 'q', long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    depth: u32,

    /// Bytes in each request
    #[arg(short = 'o', long, value_name = "BYTES", default_value = "4096", value_parser = size::parse)]
    io_size: u64,

    /// The share of reads in rw and randrw
    #[arg(short = 'M', long, value_name = "PERCENT", default_value_t = 50, value_parser = clap::value_parser!(u8).range(0..=100))]
    read_percent: u8,

    /// Connections to each path of a remote device, which share the depth [default: 1]
    #[arg(short = 'P', long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    connections: Option<u16>,

    /// How long to measure
    #[arg(short, long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    time: Duration,

    /// How long to run before measuring
    #[arg(short = 'a', long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    ramp: Duration,

    /// The most requests to start in a second, on each device
    #[arg(long, value_name = "IOPS", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,

    /// The cores to deal the devices out to, as 0x3 or [0,2-5] [default: one thread, not pinned]
    #[arg(short = 'm', long, value_name = "MASK")]
    cpumask: Option<CoreSet>,

    /// How the cores wait: auto, uring or epoll
    #[arg(long, default_value_t)]
    engine: Engine,

    /// Drive the NVMe driver alone, without the block layer
    #[arg(long)]
    raw: bool,

    /// Print a histogram of the latencies too
    #[arg(short = 'L', long)]
    histogram: bool,

    /// Write even to a device that holds data
    #[arg(long)]
    force: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or("give a number of seconds, such as 10 or 0.5")
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    ensure!(!arguments.time.is_zero(), "there is nothing to measure in no time; give -t above 0");
    let mut load = Load::new(arguments.workload);
    load.read_percent = arguments.read_percent;
    load.io_size = arguments.io_size.try_into()?;
    load.depth = arguments.depth as usize;
    load.rate = arguments.rate;
    load.ramp = arguments.ramp;
    load.duration = arguments.time;
    load.cores = arguments.cpumask.clone().unwrap_or_default();
    load.engine = arguments.engine;

    let mut subjects = Vec::new();
    let mut identities = Vec::new();
    for (index, name) in arguments.devices.iter().enumerate() {
        let twin = || format!("{name} is the same disk as an earlier device; name it once");
        // Opening it would wait for our own lock, and then blame another process.
        let is_open = arguments.devices[..index].iter().any(|other| other.is_same_file(name));
        ensure!(!(is_open && writes(&load)), twin());
        let (subject, identity) = open(name, arguments, &load)?;
        // Two jobs would overwrite what the other expects to read.
        ensure!(!(load.workload == Workload::Verify && identities.contains(&identity)), twin());
        subjects.push(subject);
        identities.push(identity);
    }
    for signal in [SIGINT, SIGTERM] {
        // The first signal ends the measurement, and a second the process.
        flag::register_conditional_shutdown(signal, 1, load.interrupted.clone())?;
        flag::register(signal, load.interrupted.clone())?;
    }

    let report = load.run(subjects, |second| output::note(report::live_line(&load, second)))?;
    if arguments.json {
        output::print(report::json(&load, &arguments.devices, &report))?;
    } else {
        output::print(report::text(&load, &arguments.devices, &report, arguments.histogram))?;
    }
    match arguments.devices.iter().zip(&report.subjects).find(|(_, tally)| tally.errors > 0) {
        Some((name, tally)) => bail!("{name}: {}", tally.messages.join("; ")),
        None => Ok(()),
    }
}

/// A flush counts, because it does nothing on a device that is open for reading.
fn writes(load: &Load) -> bool {
    load.is_destructive() || load.workload == Workload::Flush
}

fn open(
    name: &DeviceName,
    arguments: &Arguments,
    load: &Load,
) -> anyhow::Result<(Subject, ripstop_bdev::Uuid)> {
    let (device, raw) = match name.uri().cloned() {
        Some(mut uri) => {
            uri.options.queues = arguments.connections.unwrap_or(uri.options.queues);
            let remote = Remote::connect(&uri).with_context(|| format!("cannot open {name}"))?;
            (
                remote.device,
                arguments.raw.then_some(Subject::Namespace(remote.handle, remote.namespace)),
            )
        }
        None if arguments.raw => bail!("{name} is not an NVMe namespace; leave out --raw"),
        None => {
            let mut options = FileOptions::default();
            options.read_only = !writes(load);
            (name.open(options)?, None)
        }
    };
    let access = if writes(load) { Access::Write } else { Access::Read };
    let claim = device.claim(access, "perf").with_context(|| format!("cannot write to {name}"))?;
    let subject = raw.unwrap_or_else(|| Subject::Device(claim.clone()));
    load.check(&subject).map_err(|why| anyhow!("cannot put this load on {name}: {why}"))?;
    if load.is_destructive() && !arguments.force {
        guard::ensure_expendable(name, &claim)?;
    }
    Ok((subject, device.info().id))
}
