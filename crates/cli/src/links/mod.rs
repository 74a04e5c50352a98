//! What the binary does when it is run through a link with the name of one of SPDK's programs.
//!
//! Each program has a table of its flags, by which its command line is rewritten to ours.

mod app;
mod bdevperf;
mod flags;
mod nvme_perf;
mod summary;
mod transport_id;

use crate::perf::Job;
use anyhow::ensure;
use ripstop_bench::{Load, Workload};
use std::ffi::OsString;
use std::path::Path;

/// Runs the program that the first of `words` names, if it is one of SPDK's.
pub fn run(mut words: impl Iterator<Item = OsString>) -> Option<anyhow::Result<()>> {
    let path = words.next()?;
    let words = Vec::from_iter(words);
    Some(match Path::new(&path).file_name()?.to_str()? {
        "nvmf_tgt" => app::serve(&app::NVMF_TGT, &words),
        "spdk_tgt" => app::serve(&app::SPDK_TGT, &words),
        "bdevperf" => bdevperf::run(&words),
        "spdk_nvme_perf" => nvme_perf::run(&words),
        _ => return None,
    })
}

/// Repeats each job, so that dealing them out gives one to every core.
fn on_every_core(jobs: &[Job], load: &Load) -> anyhow::Result<Vec<Job>> {
    let cores = load.cores.cores().len();
    ensure_shareable(cores > 1, load)?;
    Ok(jobs.iter().flat_map(|job| std::iter::repeat_n(job.clone(), cores)).collect())
}

fn ensure_shareable(is_shared: bool, load: &Load) -> anyhow::Result<()> {
    ensure!(
        !(is_shared && load.workload == Workload::Verify),
        "verify cannot share a device between cores; give each device one core"
    );
    Ok(())
}
