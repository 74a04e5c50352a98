//! `ripstop serve`.

use crate::device::DeviceName;
use crate::{hints, size};
use anyhow::{Context, bail};
use ripstop_bdev::{BlockSize, Device, FileOptions, identity};
use ripstop_reactor::{CoreSet, Engine};
use ripstop_spec::Nqn;
use ripstop_target::{NamespaceConfig, Port, PortConfig, SubsystemConfig, Target, TargetConfig};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

const DEFAULT_PORT: u16 = 4420;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to export, as namespaces 1, 2, ...: a file, a block device, ram:SIZE, null:SIZE or
    /// nvme+tcp://HOST[:PORT]/NQN
    #[arg(value_name = "DEVICE", value_parser = DeviceName::parser())]
    devices: Vec<DeviceName>,

    /// Create a missing file, sparse, with this size, such as 64M. An existing file keeps its size
    #[arg(long, value_parser = size::parse, allow_hyphen_values = true)]
    size: Option<u64>,

    /// Bytes per block [default: 512, or a block device's own]
    #[arg(long, value_name = "N", value_parser = size::parse_block_size)]
    block_size: Option<BlockSize>,

    /// Refuse writes
    #[arg(long)]
    read_only: bool,

    /// Where to listen; repeatable. Beyond loopback, say who may connect [default: 127.0.0.1:4420]
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_address)]
    listen: Vec<SocketAddr>,

    /// The name of the subsystem [default: derived from the first device]
    #[arg(long)]
    nqn: Option<Nqn>,

    /// Admit the host with this NQN, and no host that is not named; repeatable
    #[arg(long, value_name = "NQN")]
    allow_host: Vec<Nqn>,

    /// Admit every host that can reach the port
    #[arg(long, conflicts_with = "allow_host")]
    allow_any_host: bool,

    /// The RPC socket. It is accepted, but there are no calls yet, and no socket is made
    #[arg(short, long, value_name = "SOCKET")]
    rpc_socket: Option<PathBuf>,

    /// The cores to run on, as 0x3 or [0,2-5] [default: one thread, not pinned]
    #[arg(short = 'm', long, value_name = "MASK")]
    cpumask: Option<CoreSet>,

    /// How the cores wait: auto, uring or epoll
    #[arg(long, default_value_t)]
    engine: Engine,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.strip_prefix("tcp://").unwrap_or(text);
    let bare =
        text.trim_matches(['[', ']']).parse().ok().map(|ip| SocketAddr::new(ip, DEFAULT_PORT));
    bare.or_else(|| text.to_socket_addrs().ok()?.min())
        .ok_or("write an address and a port, such as 127.0.0.1:4420 or [::1]:4420")
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let addresses = arguments.addresses()?;
    let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot catch signals")?;

    let mut config = TargetConfig::default();
    config.cores = arguments.cpumask.clone().unwrap_or_default();
    config.engine = arguments.engine;
    // One peer must leave descriptors for the others.
    let limit = &mut config.limits.connections_per_address;
    *limit = (raise_descriptor_limit() / 2).min(*limit);
    let cores = config.cores.clone();
    let target = Target::start(config)?;

    // The ports come first, so that no file is created if one is in use.
    let ports = addresses
        .iter()
        .map(|&address| target.bind(address, PortConfig::default()))
        .collect::<Result<Vec<_>, _>>()?;
    let mut new_files = NewFiles::default();
    let devices = arguments.open_all(&mut new_files)?;
    let report = export(arguments, &devices, &target, &ports)?;
    new_files.keep();
    ports.iter().for_each(Port::open);
    tracing::info!("running on cores {cores} with the {} engine", target.engine());
    for port in &ports {
        tracing::info!("listening on {}", port.address());
    }
    // Nobody need be reading.
    std::io::stdout().write_all(report.as_bytes()).ok();

    signals.forever().next();
    tracing::info!("stopping; a second signal ends the process without a flush");
    std::thread::spawn(move || signals.forever().next().map(|_| std::process::exit(1)));
    Ok(target.stop()?)
}

impl Arguments {
    /// Where to listen, unless that would open the devices to hosts that nobody chose.
    fn addresses(&self) -> anyhow::Result<Vec<SocketAddr>> {
        if self.listen.is_empty() && !self.devices.is_empty() {
            return Ok(vec![(Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()]);
        }
        let is_guarded = self.allow_any_host || !self.allow_host.is_empty();
        if let Some(open) =
            self.listen.iter().find(|address| !is_guarded && !address.ip().is_loopback())
        {
            bail!(
                "other machines can reach {open}; add --allow-host NQN for each host \
                 (`nvme show-hostnqn` prints it there), or --allow-any-host"
            );
        }
        Ok(self.listen.clone())
    }

    fn open_all<'a>(&'a self, new_files: &mut NewFiles<'a>) -> anyhow::Result<Vec<Device>> {
        let mut devices = Vec::new();
        for (index, name) in self.devices.iter().enumerate() {
            // Opening it would wait for our own lock, and then blame another process.
            if let Some(twin) = self.devices[..index].iter().find(|it| it.is_same_file(name)) {
                bail!("cannot export {name}: it is the same file as {twin}; name it once");
            }
            let missing = name.path().filter(|path| matches!(path.try_exists(), Ok(false)));
            devices.push(self.open(name)?);
            new_files.0.extend(missing);
        }
        Ok(devices)
    }

    fn open(&self, name: &DeviceName) -> anyhow::Result<Device> {
        let mut options = FileOptions::default();
        options.create = self.size;
        options.block_size = self.block_size;
        options.read_only = self.read_only;
        let device = name.open(options)?;
        if name.is_file() && self.size.is_some_and(|size| size != device.info().bytes()) {
            tracing::warn!("{name} exists and keeps its size; --size only creates");
        }
        Ok(device)
    }
}

/// Files that were created for this start, and that go again if it fails.
#[derive(Default)]
struct NewFiles<'a>(Vec<&'a Path>);

impl NewFiles<'_> {
    fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for NewFiles<'_> {
    fn drop(&mut self) {
        for path in &self.0 {
            std::fs::remove_file(path).ok();
        }
    }
}

/// Makes the subsystem. Returns what to tell the user: comments, then commands to paste.
fn export(
    arguments: &Arguments,
    devices: &[Device],
    target: &Target,
    ports: &[Port],
) -> anyhow::Result<String> {
    let Some(first) = devices.first() else {
        tracing::warn!("no DEVICE was given, so nothing is exported");
        return Ok(String::new());
    };
    let nqn = match &arguments.nqn {
        Some(nqn) => nqn.clone(),
        None => {
            let uuid = identity::derive("subsystem", &[first.info().id.as_bytes()]);
            Nqn::from_uuid(uuid.into_bytes())
        }
    };
    let mut config = SubsystemConfig::new(nqn);
    // Without a list, `addresses` has made sure that this was asked for or that all is loopback.
    config.allow_any_host = arguments.allow_host.is_empty();
    let subsystem = target.add_subsystem(config)?;

    let mut lines = Vec::new();
    for (name, device) in arguments.devices.iter().zip(devices) {
        let mut config = NamespaceConfig::default();
        config.read_only = arguments.read_only;
        let id = subsystem
            .add_namespace(device, config)
            .with_context(|| format!("cannot export {name}"))?;
        let (bytes, block_size) = (size::show(device.info().bytes()), device.info().block_size);
        let (name, access) =
            (name.to_string(), if arguments.read_only { ", read-only" } else { "" });
        lines.push(format!(
            "# Namespace {id}: {}, {bytes} in blocks of {block_size}{access}",
            name.escape_debug()
        ));
    }
    arguments.allow_host.iter().for_each(|host| subsystem.allow_host(host.clone()));
    ports.iter().for_each(|port| subsystem.add_port(port));

    let addresses: Vec<_> = ports.iter().map(Port::address).collect();
    let only_host = arguments.allow_host.first().filter(|_| arguments.allow_host.len() == 1);
    lines.extend(hints::connect_lines(&addresses, subsystem.nqn(), only_host));
    Ok(lines.join("\n") + "\n")
}

/// Takes all the descriptors that the process may have, and returns how many that is.
fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    getrlimit(Resource::Nofile)
        .current
        .and_then(|limit| limit.try_into().ok())
        .unwrap_or(usize::MAX)
}
