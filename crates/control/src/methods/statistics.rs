//! What the devices have done.

use super::devices::find;
use super::{Method, Reply, TICK_RATE, activity, sparse, ticks};
use crate::error::{Context, Error, Result};
use crate::params::{Switch, choose, params};
use crate::setup::Setup;
use base64::prelude::{BASE64_STANDARD, Engine};
use ripstop_bdev::{Device, Histogram, HistogramConfig, Op, Reset, Statistics};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};
use std::time::Duration;

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::bdev("bdev_get_iostat", "Counts the I/O of devices", counts),
        Method::bdev("bdev_reset_iostat", "Sets the counts back to zero", reset),
        Method::bdev(
            "bdev_enable_histogram",
            "Starts or stops a histogram of latencies",
            switch_histogram,
        ),
        Method::bdev(
            "bdev_get_histogram",
            "Gives a histogram as SPDK's histogram.py reads it",
            histogram,
        ),
        Method::bdev(
            "bdev_get_histogram_borders",
            "Counts the requests below some latencies",
            below,
        ),
    ]
}

params! {
    struct Counts {
        /// The devices. By default all
        names: Vec<String> = "-b --name",
        /// Counts for each core, of one device
        per_channel: bool = "-c",
        /// What to reset afterwards: all, maxmin, error or none
        reset_mode: Option<String>,
    }

    struct ResetCounts {
        /// The device. By default all
        name: Option<String> = "-b",
        /// What to reset: all, maxmin, error or none
        mode: Option<String> = "-m",
    }

    struct SwitchHistogram {
        /// The device
        name: String = "<>",
        /// Starts it afresh, or stops it
        enable: Switch = "-e --histogram !-d !--no-histogram !--disable",
        /// Only this operation: read, write, unmap, flush, write_zeroes or compare
        opc: Option<String> = "-o",
        /// Each doubling of the latency has 2 to the power of this many buckets
        granularity: Option<u8>,
    }
    ignored { min_nsec: u64, max_nsec: u64, }

    struct GetHistogram {
        /// The device
        name: String = "<>",
    }

    struct Below {
        /// The device
        name: String = "<>",
        /// Microseconds
        borders: Vec<u64>,
    }
}

const RESETS: [(&str, Option<Reset>); 4] = [
    ("all", Some(Reset::All)),
    ("maxmin", Some(Reset::Extremes)),
    ("error", Some(Reset::Errors)),
    ("none", None),
];

fn chosen(setup: &Setup, names: &[String]) -> Result<Vec<(String, Device)>> {
    match names {
        [] => setup.runtime()?.devices.all(&setup.model),
        _ => names.iter().map(|name| find(setup, name)).collect(),
    }
}

fn counts(setup: &mut Setup, it: Counts) -> Reply {
    let reset = choose(it.reset_mode.as_deref().unwrap_or("none"), &RESETS).at("reset_mode")?;
    let devices = chosen(setup, &it.names)?;
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    let mut answer = json!({"tick_rate": TICK_RATE, "ticks": ticks(now)});
    match &devices[..] {
        _ if !it.per_channel => {
            let each =
                devices.iter().map(|(name, it)| describe("name", json!(name), &it.statistics()));
            answer["bdevs"] = each.collect();
        }
        [(name, device)] if !it.names.is_empty() => {
            let (cores, counted) = (setup.runtime()?.target.cores(), device.statistics_by_thread());
            let each = cores.iter().enumerate().map(|(index, core)| {
                let own = counted.iter().find(|(thread, _)| *thread == core.thread);
                describe(
                    "thread_id",
                    activity::thread_id(index).into(),
                    &own.map(|it| it.1).unwrap_or_default(),
                )
            });
            (answer["name"], answer["channels"]) = (json!(name), each.collect());
        }
        _ => return Err(Error::invalid("per_channel is for one device; name it")),
    }
    if let Some(reset) = reset {
        devices.iter().for_each(|(_, device)| device.reset_statistics(reset));
    }
    Ok(answer)
}

fn describe(key: &str, owner: Value, it: &Statistics) -> Value {
    let mut fields = json!({
        key: owner,
        "bytes_read": it.bytes_read,
        "num_read_ops": it.reads,
        "bytes_written": it.bytes_written,
        "num_write_ops": it.writes,
        "bytes_unmapped": it.bytes_unmapped,
        "num_unmap_ops": it.unmaps,
        "bytes_copied": 0,
        "num_copy_ops": 0,
    });
    for (op, latency) in [
        ("read", it.read_latency),
        ("write", it.write_latency),
        ("unmap", it.unmap_latency),
        ("copy", Default::default()),
    ] {
        for (prefix, time) in [("", latency.total), ("max_", latency.max), ("min_", latency.min)] {
            fields[format!("{prefix}{op}_latency_ticks")] = ticks(time).into();
        }
    }
    fields["io_error"] =
        sparse(json!({"failed": (it.media_errors > 0).then_some(it.media_errors)}));
    fields
}

fn reset(setup: &mut Setup, it: ResetCounts) -> Result<()> {
    let reset = choose(it.mode.as_deref().unwrap_or("all"), &RESETS).at("mode")?;
    for (_, device) in chosen(setup, it.name.as_slice())? {
        reset.inspect(|&reset| device.reset_statistics(reset));
    }
    Ok(())
}

fn switch_histogram(setup: &mut Setup, it: SwitchHistogram) -> Result<()> {
    const OPS: [(&str, Op); 6] = [
        ("read", Op::Read),
        ("write", Op::Write),
        ("unmap", Op::Unmap),
        ("flush", Op::Flush),
        ("write_zeroes", Op::WriteZeroes { unmap: false }),
        ("compare", Op::Compare),
    ];
    let (_, device) = find(setup, &it.name)?;
    let mut config = HistogramConfig::default();
    config.only = it.opc.map(|op| choose(&op, &OPS)).transpose().at("opc")?;
    config.granularity = it.granularity.unwrap_or(config.granularity);
    match it.enable {
        Switch(true) => device.start_histogram(config),
        Switch(false) => device.stop_histogram(),
    }
    Ok(())
}

fn histogram_of(setup: &Setup, name: &str) -> Result<Histogram> {
    let (name, device) = find(setup, name)?;
    let none = || Error::invalid(format!("{name} has no histogram; call bdev_enable_histogram"));
    device.histogram().ok_or_else(none)
}

fn histogram(setup: &mut Setup, it: GetHistogram) -> Reply {
    let histogram = histogram_of(setup, &it.name)?;
    let bytes = Vec::from_iter(histogram.counts.iter().flat_map(|count| count.to_le_bytes()));
    Ok(json!({
        "histogram": BASE64_STANDARD.encode(bytes),
        "granularity": histogram.granularity,
        "min_range": 0,
        "max_range": 64 - histogram.granularity,
        "tsc_rate": TICK_RATE,
    }))
}

fn below(setup: &mut Setup, it: Below) -> Reply {
    let used =
        Vec::from_iter(histogram_of(setup, &it.name)?.buckets().filter(|&(_, count)| count > 0));
    let count = |microseconds: &u64| {
        let border = microseconds.saturating_mul(1000);
        used.iter()
            .take_while(|(range, _)| range.end <= border)
            .map(|(_, count)| count)
            .sum::<u64>()
    };
    Ok(json!({"borders_count": Value::from_iter(it.borders.iter().map(count))}))
}
