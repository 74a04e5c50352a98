//! The tuning that does something here: the scheduler, and sending without a copy.

use super::tuning::{AsGiven, keep, only};
use super::{Method, Phase, Reply, merged};
use crate::error::{Context, Result};
use crate::model::{Change, Model, Remarks, Scheduler, Tuning};
use crate::params::{Field, choose, params};
use crate::setup::Setup;
use serde_json::{Value, json};
use std::time::Duration;

const SOCKET_OPTIONS: &str = "sock_impl_set_options";
const SOCKET_KIND: &str = "sock_set_default_impl";
const SCHEDULER: &str = "framework_set_scheduler";

pub(super) fn methods() -> Vec<Method> {
    let all = [
        Method::new(SCHEDULER, "Chooses whether connections move between cores", set_scheduler)
            .in_files(),
        Method::new("framework_get_scheduler", "Describes the scheduler", scheduler),
        Method::new(
            SOCKET_OPTIONS,
            "Sets the options of the ports and controllers that come later",
            set_socket_options,
        )
        .in_files(),
        Method::new(
            "sock_impl_get_options",
            "Gives the options of a kind of socket",
            socket_options,
        ),
        Method::new(
            SOCKET_KIND,
            "Chooses whose options count. There is one kind of socket",
            set_socket_kind,
        )
        .in_files(),
        Method::new("sock_get_default_impl", "Tells whose options count", socket_kind),
    ];
    all.into_iter().map(|method| method.phase(Phase::Any)).collect()
}

only!(SocketKind: "posix", "uring");

params! {
    struct SetScheduler {
        /// static or dynamic, which is the default. gscheduler means static
        name: String = "<>",
        /// Microseconds between looks at the load, from 10,000. By default 100,000
        period: Option<u64> = "-p",
    }
    ignored { load_limit: u8, core_limit: u8, core_busy: u8, mappings: String, }

    struct SocketOptions {
        /// posix, uring or ssl
        impl_name: String = "-i --impl",
        /// The target sends large payloads without a copy
        enable_zerocopy_send_server: bool,
        /// The initiator does
        enable_zerocopy_send_client: bool,
        /// The least size of those payloads, on average in one send. By default 16384
        zerocopy_threshold: Option<u32>,
    }
    ignored {
        recv_buf_size: u32 = "-r", send_buf_size: u32 = "-s", enable_recv_pipe: bool,
        enable_quickack: bool, enable_placement_id: u32 = "-p", tls_version: u32, enable_ktls: bool,
    }

    struct OfSocket {
        /// posix, uring or ssl
        impl_name: String = "-i --impl",
    }

    struct DefaultSocket {
        impl_name: SocketKind = "-i --impl",
    }
}

fn option(model: &Model, group: &str, name: &str) -> Option<Value> {
    model.options.get(group)?.get(name).cloned()
}

fn socket_group(kind: &str) -> Result<String> {
    let kind = choose(kind, &["posix", "uring", "ssl"].map(|it| (it, it))).at("impl_name")?;
    Ok(format!("{SOCKET_OPTIONS} {kind}"))
}

fn default_kind(model: &Model) -> Value {
    option(model, SOCKET_KIND, "impl_name").unwrap_or("posix".into())
}

/// Keeps options, each call adding to the last, and works out what they now come to.
fn tune(setup: &mut Setup, group: &str, fields: Remarks) -> Result<()> {
    keep(setup, group, fields)?;
    let (model, mut tuning) = (&setup.model, Tuning::default());
    let given = |group: &str| model.options.get(group).cloned().map(Value::from);
    if let Some(it) = given(SCHEDULER).as_ref().map(SetScheduler::decode).transpose()? {
        let dynamic = Scheduler::Dynamic {
            period: it.period.filter(|&it| it > 0).map(Duration::from_micros),
        };
        let names = [
            ("static", Scheduler::Static),
            ("dynamic", dynamic),
            ("gscheduler", Scheduler::Static),
        ];
        tuning.scheduler = choose(&it.name, &names).at("name")?;
    }
    let sockets = given(&socket_group(&String::decode(&default_kind(model))?)?);
    if let Some(it) = sockets.as_ref().map(SocketOptions::decode).transpose()? {
        tuning.target_zero_copy = it.enable_zerocopy_send_server;
        tuning.host_zero_copy = it.enable_zerocopy_send_client;
        tuning.zero_copy_from = it.zerocopy_threshold.filter(|&bytes| bytes > 0);
    }
    setup.set(Change::Tuning(Some(tuning)))
}

fn set_scheduler(setup: &mut Setup, it: AsGiven<SetScheduler>) -> Result<()> {
    tune(setup, SCHEDULER, it.fields)
}

fn set_socket_options(setup: &mut Setup, it: AsGiven<SocketOptions>) -> Result<()> {
    tune(setup, &socket_group(&it.checked.impl_name)?, it.fields)
}

fn set_socket_kind(setup: &mut Setup, it: AsGiven<DefaultSocket>) -> Result<()> {
    tune(setup, SOCKET_KIND, it.fields)
}

fn socket_options(setup: &mut Setup, it: OfSocket) -> Reply {
    let mut given =
        setup.model.options.get(&socket_group(&it.impl_name)?).cloned().unwrap_or_default();
    given.shift_remove("impl_name");
    // The kernel sizes the buffers, which zero stands for.
    let defaults = json!({
        "recv_buf_size": 0, "send_buf_size": 0, "enable_recv_pipe": true, "enable_quickack": false,
        "enable_placement_id": 0, "enable_zerocopy_send_server": false,
        "enable_zerocopy_send_client": false, "zerocopy_threshold": 0, "tls_version": 0,
        "enable_ktls": false,
    });
    Ok(merged(defaults, &given))
}

fn socket_kind(setup: &mut Setup, (): ()) -> Reply {
    Ok(json!({"impl_name": default_kind(&setup.model)}))
}

fn scheduler(setup: &mut Setup, (): ()) -> Reply {
    let model = &setup.model;
    // With one core, nothing moves.
    let (name, period) = match setup.runtime()?.target.cores().len() {
        1 => ("static", Duration::ZERO),
        _ => ("dynamic", ripstop_target::Scheduler::PERIOD),
    };
    Ok(json!({
        "scheduler_name": option(model, SCHEDULER, "name").unwrap_or(name.into()),
        "scheduler_period": option(model, SCHEDULER, "period").unwrap_or(json!(period.as_micros())),
        "isolated_core_mask": option(model, "scheduler_set_options", "isolated_core_mask").unwrap_or("0".into()),
        "scheduling_core": option(model, "scheduler_set_options", "scheduling_core").unwrap_or(0.into()),
    }))
}
