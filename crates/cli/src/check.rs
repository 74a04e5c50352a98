//! `ripstop check`.

use crate::output;
use ripstop_control::ConfigFile;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// A configuration file of SPDK or nvmetcli
    file: PathBuf,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let it = ConfigFile::read(&arguments.file)?.check()?;
    let missing = Vec::from_iter(it.missing_files.iter().map(|path| path.to_string_lossy()));
    let counts = [
        ("devices", it.devices),
        ("controllers", it.controllers),
        ("subsystems", it.subsystems),
        ("namespaces", it.namespaces),
    ];
    if arguments.json {
        let mut all = serde_json::Value::from_iter(counts);
        all["missing_files"] = json!(missing);
        return output::print(all);
    }
    // The file may be meant for another machine.
    missing
        .iter()
        .for_each(|path| output::note(format!("ripstop: warning: this machine has no {path}")));
    let counts = counts.map(|(name, count)| format!("{name} {count}")).join(", ");
    output::print(format!("{} is valid: {counts}", arguments.file.display()))
}
