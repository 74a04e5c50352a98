//! The process as a whole: its version, its start and end, its log and its configuration.

use super::{Method, Phase, Reply, all, save};
use crate::error::{Context, Error, Kind, Result, suggest};
use crate::params::{choose, params};
use crate::setup::Setup;
use crate::{ConfigFile, log};
use rustix::process::{Signal, getpid, kill_process};
use serde_json::json;

pub(super) fn methods() -> Vec<Method> {
    let anytime = [
        Method::new(
            "spdk_get_version",
            "Gives the release of SPDK whose methods these are",
            version,
        ),
        Method::new("rpc_get_methods", "Lists the methods", list_methods),
        Method::new("spdk_kill_instance", "Sends the process a signal", kill),
        Method::new("framework_wait_init", "Waits until hosts are let in", wait_for_start),
        Method::new("log_set_level", "Sets how much is logged", set_level),
        Method::new("log_get_level", "Tells how much is logged", level),
        Method::new("log_set_print_level", "The same as log_set_level", set_level),
        Method::new("log_get_print_level", "The same as log_get_level", level),
        Method::new(
            "ripstop_load_config",
            "Adds all that a file of SPDK or nvmetcli holds, or none of it",
            load,
        ),
    ];
    let others = [
        Method::new("framework_start_init", "Lets hosts in, after --wait-for-rpc", start)
            .phase(Phase::Startup),
        Method::new(
            "framework_get_subsystems",
            "Lists the sections of the configuration",
            sections,
        ),
        Method::new("framework_get_config", "Gives the calls that make one section", section),
        Method::new(
            "ripstop_get_missing",
            "Lists what the state holds and is not up, and why",
            missing,
        ),
    ];
    anytime.into_iter().map(|method| method.phase(Phase::Any)).chain(others).collect()
}

params! {
    struct ListMethods {
        /// Only those that may be called now
        current: bool = "-c",
        /// Their older names too
        include_aliases: bool = "-i",
    }

    struct Kill {
        /// SIGINT or SIGTERM, which flush and stop, or SIGHUP, SIGQUIT or SIGKILL; or its number
        sig_name: String = "<>",
    }

    struct SetLevel {
        /// ERROR, WARNING, NOTICE, INFO or DEBUG
        level: String = "<>",
    }

    struct Section {
        /// A name from framework_get_subsystems
        name: String = "<>",
    }
    ignored { with_batches: bool, }

    struct Load {
        /// What the file holds
        text: String,
        /// What errors call it
        name: Option<String>,
    }
}

fn version(_: &mut Setup, (): ()) -> Reply {
    let ours = env!("CARGO_PKG_VERSION");
    Ok(json!({
        "version": format!("SPDK v26.05 (Ripstop {ours})"),
        "fields": {"major": 26, "minor": 5, "patch": 0, "suffix": "", "commit": format!("ripstop-{ours}")},
    }))
}

fn list_methods(setup: &mut Setup, it: ListMethods) -> Reply {
    let listed = all().filter(|method| !it.current || method.check_phase(setup.is_open).is_ok());
    let names = |method: &Method| [Some(method.name), method.alias.filter(|_| it.include_aliases)];
    Ok(listed.flat_map(names).flatten().collect())
}

fn kill(_: &mut Setup, it: Kill) -> Result<()> {
    const SIGNALS: [(&str, Signal); 5] = [
        ("SIGINT", Signal::INT),
        ("SIGTERM", Signal::TERM),
        ("SIGHUP", Signal::HUP),
        ("SIGQUIT", Signal::QUIT),
        ("SIGKILL", Signal::KILL),
    ];
    let numbered = SIGNALS.iter().find(|(_, signal)| it.sig_name.parse() == Ok(signal.as_raw()));
    let signal =
        choose(numbered.map_or(&it.sig_name, |(name, _)| name), &SIGNALS).at("sig_name")?;
    kill_process(getpid(), signal).map_err(|errno| Error::failed(errno, errno))
}

fn start(setup: &mut Setup, (): ()) -> Result<()> {
    setup.open();
    Ok(())
}

fn wait_for_start(setup: &mut Setup, (): ()) -> Result<()> {
    setup.is_open.then_some(()).ok_or_else(|| Error::new(Kind::NotYet(None), "it has not started"))
}

fn set_level(_: &mut Setup, it: SetLevel) -> Result<()> {
    choose(&it.level, &log::LEVELS).at("level").map(log::set_level)
}

fn level(_: &mut Setup, (): ()) -> Reply {
    Ok(log::LEVELS.iter().find(|(_, level)| *level == log::log_level()).map(|it| it.0).into())
}

fn sections(_: &mut Setup, (): ()) -> Reply {
    Ok(save::SECTIONS
        .iter()
        .map(|it| json!({"subsystem": it.name, "depends_on": it.needs}))
        .collect())
}

fn section(setup: &mut Setup, it: Section) -> Reply {
    let found = save::SECTIONS.iter().find(|section| section.name == it.name).ok_or_else(|| {
        let remedy = suggest(&it.name, save::SECTIONS.iter().map(|section| section.name));
        Error::parameters(format!("there is no such section{remedy}"))
    });
    Ok(found.at("name")?.calls(&setup.model).into())
}

fn load(setup: &mut Setup, it: Load) -> Result<()> {
    ConfigFile::parse(it.name.as_deref().unwrap_or("the file"), it.text)?.load(setup)
}

fn missing(setup: &mut Setup, (): ()) -> Reply {
    Ok(setup.missing.iter().map(|it| json!({"name": it.name, "reason": it.reason})).collect())
}
