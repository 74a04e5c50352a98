//! Results as SPDK's load programs give them. Scripts count the fields of these lines.

#![expect(clippy::cast_precision_loss, reason = "figures are shown to a few digits")]

use crate::output;
use crate::perf::Job;
use crate::perf::report::{histogram, latency_line, mib_per_s};
use ripstop_bench::{Load, Report, Tally, Workload};
use serde_json::{Value, json};

/// With this much, the heading fits above the names.
const LEAST_NAME_WIDTH: usize = 5;

pub fn print(table: String, report: &Report, with_histogram: bool) -> anyhow::Result<()> {
    output::print(table)?;
    if with_histogram {
        let total = report.total();
        output::print(format!("\n{}\n\n{}", latency_line(&total), histogram(&total)))?;
    }
    Ok(())
}

pub fn bdevperf(load: &Load, jobs: &[Job], report: &Report) -> String {
    let figures = |tally: &Tally| {
        let failures = tally.errors as f64 / tally.elapsed.as_secs_f64().max(1e-3);
        format!("{} {failures:10.2} {:8.2} {}", rates(load, tally), 0.0, latencies(tally))
    };
    let mut lines = vec![
        format!("{:>107}", "Latency(us)"),
        format!(
            " {:28}: {} {:>8} {}",
            "Device Information",
            headings(["runtime(s)", "IOPS", "MiB/s", "Fail/s"]),
            "TO/s",
            headings(["Average", "min", "max"]),
        ),
    ];
    for (index, (Job { name, .. }, tally)) in jobs.iter().zip(&report.subjects).enumerate() {
        let share = read_percent(load).map(|it| format!(", percentage: {it}")).unwrap_or_default();
        lines.push(format!(
            "Job: {name} (Core Mask {}, workload: {}{share}, depth: {}, IO size: {})",
            core_mask(load, index),
            load.workload.name(),
            load.depth,
            load.io_size,
        ));
        let seconds = tally.elapsed.as_secs_f64();
        lines.push(format!("\t {name:20}: {seconds:10.2} {}", figures(tally)));
    }
    lines.push(format!(" {}", "=".repeat(115)));
    // To awk, the carriage return that SPDK prints here is the first field.
    lines.push(format!("\r {:28}: {:10} {}", "Total", "", figures(&report.total())));
    lines.join("\n")
}

/// The result of `perform_tests`.
pub fn results(load: &Load, jobs: &[Job], report: &Report) -> Value {
    let result = |(index, (job, tally)): (usize, (&Job, &Tally))| {
        let is_interrupted = load.interrupted.load(std::sync::atomic::Ordering::Relaxed);
        let mut result = json!({
            "job": job.name,
            "core_mask": core_mask(load, index),
            "workload": load.workload.name(),
            "status": if is_interrupted { "terminated" } else { "finished" },
            "queue_depth": load.depth,
            "io_size": load.io_size,
            "runtime": tally.elapsed.as_secs_f64(),
            "iops": tally.iops(),
            "mibps": mib_per_s(load, tally.iops()),
            "io_failed": tally.errors,
            "io_timeout": 0,
            "avg_latency_us": tally.mean_us(),
            "min_latency_us": tally.percentile_us(0.0),
            "max_latency_us": tally.percentile_us(100.0),
        });
        if let Some(percent) = read_percent(load) {
            result["percentage"] = percent.into();
        }
        if load.workload == Workload::Verify {
            result["verify_range"] =
                json!({"start": 0, "length": job.bytes() / load.io_size as u64});
        }
        result
    };
    let results: Value = jobs.iter().zip(&report.subjects).enumerate().map(result).collect();
    json!({"results": results, "core_count": load.cores.cores().len().min(jobs.len())})
}

pub fn nvme_perf(load: &Load, jobs: &[Job], report: &Report) -> String {
    let longest = jobs.iter().map(|job| job.name.len()).fold(LEAST_NAME_WIDTH, usize::max);
    let label = |(index, job): (usize, &Job)| {
        format!("{:longest$} from core {:2}", job.name, core(load, index))
    };
    let width = longest + " from core 00".len();
    let row = |label: String, tally: &Tally| {
        format!("{label:width$}: {} {}", rates(load, tally), latencies(tally))
    };
    let columns = headings(["IOPS", "MiB/s", "Average", "min", "max"]);
    let rule = "=".repeat(56);
    let mut lines = vec![
        rule.clone(),
        format!("{:width$}{:>47}", "", "Latency(us)"),
        format!("{:width$}: {columns}", "Device Information"),
    ];
    let labels = jobs.iter().enumerate().map(label);
    lines.extend(labels.zip(&report.subjects).map(|(label, tally)| row(label, tally)));
    lines.extend([rule, row("Total".into(), &report.total())]);
    lines.join("\n")
}

fn headings<const N: usize>(names: [&str; N]) -> String {
    names.map(|name| format!("{name:>10}")).join(" ")
}

fn rates(load: &Load, tally: &Tally) -> String {
    format!("{:10.2} {:10.2}", tally.iops(), mib_per_s(load, tally.iops()))
}

fn latencies(tally: &Tally) -> String {
    let (least, most) = (tally.percentile_us(0.0), tally.percentile_us(100.0));
    format!("{:10.2} {least:10.2} {most:10.2}", tally.mean_us())
}

fn read_percent(load: &Load) -> Option<u8> {
    matches!(load.workload, Workload::Mixed | Workload::RandomMixed).then_some(load.read_percent)
}

/// The core of the job at `index`. A thread that is not pinned counts as core 0.
fn core(load: &Load, index: usize) -> usize {
    let cores = load.cores.cores();
    cores[index % cores.len()].number().unwrap_or(0)
}

/// It is written digit by digit, because a machine may have more cores than an integer has bits.
fn core_mask(load: &Load, index: usize) -> String {
    let core = core(load, index);
    format!("0x{}{}", 1 << (core % 4), "0".repeat(core / 4))
}
