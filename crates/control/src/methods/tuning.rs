//! Options that tune what Ripstop does not have. They are checked, kept, shown and saved.

use super::{Method, Phase, Reply, merged};
use crate::error::{Context, Result};
use crate::model::{Change, Remarks};
use crate::params::{Field, Shape, Switch, choose, params};
use crate::setup::Setup;
use serde_json::{Value, json};

const SOCKET_OPTIONS: &str = "sock_impl_set_options";
const SOCKET_KIND: &str = "sock_set_default_impl";
const SCHEDULER: &str = "framework_set_scheduler";

pub(super) fn methods() -> Vec<Method> {
    use Phase::{Any, Runtime, Startup};
    let nothing = |_: &mut Setup, (): ()| Ok(());
    let all = [
        Method::new(SOCKET_OPTIONS, "Sets the options of a kind of socket", set_socket_options)
            .phase(Any)
            .in_files(),
        Method::new("sock_impl_get_options", "Gives them", socket_options).phase(Any),
        kept::<DefaultSocket>(SOCKET_KIND, "Chooses a kind of socket", Any),
        Method::new("sock_get_default_impl", "Gives it", default_socket).phase(Any),
        kept::<Scheduler>(SCHEDULER, "Chooses a scheduler", Any),
        Method::new("framework_get_scheduler", "Gives it", scheduler).phase(Any),
        kept::<SchedulerCores>("scheduler_set_options", "Chooses the scheduler's cores", Startup),
        Method::new(
            "framework_enable_cpumask_locks",
            "Locks cores against other processes",
            nothing,
        )
        .phase(Any),
        Method::new("framework_disable_cpumask_locks", "Unlocks them", nothing).phase(Any),
        kept::<Buffers>("iobuf_set_options", "Sizes the buffer pools", Startup),
        kept::<Acceleration>("accel_set_options", "Sizes the pools of offload engines", Startup),
        kept::<BlockLayer>("bdev_set_options", "Sizes the block layer's pools", Startup),
        kept::<Raid>("bdev_raid_set_options", "Paces RAID rebuilds", Any),
        kept::<Hotplug>("bdev_nvme_set_hotplug", "Watches for PCIe devices", Runtime),
        Method::new(
            "bdev_wait_for_examine",
            "Returns at once: a device is ready when it exists",
            nothing,
        )
        .in_files(),
        kept::<Target>("nvmf_set_config", "Sets options of the target", Startup),
        kept::<MaxSubsystems>("nvmf_set_max_subsystems", "Sizes the table of subsystems", Startup),
        kept::<RetryDelays>(
            "nvmf_set_crdt",
            "Sets the retry delays that commands can ask for",
            Startup,
        ),
        dropped::<Iscsi>("iscsi_set_options", "Tunes the iSCSI target"),
        dropped::<IscsiInitiator>("bdev_iscsi_set_options", "Tunes the iSCSI initiator"),
        dropped::<FileSystems>("fsdev_set_opts", "Sizes the pools of file system devices"),
    ];
    all.into_iter().map(Method::without_effect).collect()
}

/// Declares a type of parameter of which only some values are safe to accept.
macro_rules! only {
    ($name:ident: $first:literal $(, $others:literal)*) => {
        pub(super) struct $name;

        impl $crate::params::Field for $name {
            const SHAPE: $crate::params::Shape = $crate::params::Shape::Text;
            const HELP: &str = concat!("Only ", $first $(, " or ", $others)*);

            fn decode(value: &serde_json::Value) -> $crate::error::Result<Self> {
                let word = String::decode(value)?;
                match [$first $(, $others)*].iter().any(|it| it.eq_ignore_ascii_case(&word)) {
                    true => Ok(Self),
                    false => Err($crate::error::Error::parameters(format!(
                        "{word:.64} is not implemented; give {}", concat!($first $(, " or ", $others)*)
                    ))),
                }
            }
        }
    };
}
pub(super) use only;

only!(SocketKind: "posix", "uring");
only!(SchedulerName: "static", "dynamic", "gscheduler");
only!(DiscoveryFilter: "match_any");
only!(DuplicateHosts: "allow");

params! {
    struct SocketOptions {
        /// posix, uring or ssl
        impl_name: String = "-i --impl",
    }
    ignored {
        recv_buf_size: u32 = "-r", send_buf_size: u32 = "-s", enable_recv_pipe: bool,
        enable_quickack: bool, enable_placement_id: u32 = "-p", enable_zerocopy_send_server: bool,
        enable_zerocopy_send_client: bool, zerocopy_threshold: u32, tls_version: u32,
        enable_ktls: bool,
    }

    struct OfSocket {
        /// posix, uring or ssl
        impl_name: String = "-i --impl",
    }

    struct DefaultSocket {
        impl_name: SocketKind = "-i --impl",
    }

    struct Scheduler {
        name: SchedulerName = "<>",
    }
    ignored { period: u64 = "-p", load_limit: u8, core_limit: u8, core_busy: u8, mappings: String, }

    struct SchedulerCores {}
    ignored { scheduling_core: u32 = "-s", isolated_core_mask: String = "-i", }

    struct Buffers {}
    ignored {
        small_pool_count: u64, large_pool_count: u64, small_bufsize: u32, large_bufsize: u32,
        enable_numa: bool,
    }

    struct Acceleration {}
    ignored {
        small_cache_size: u32, large_cache_size: u32, task_count: u32, sequence_count: u32,
        buf_count: u32,
    }

    struct BlockLayer {}
    ignored {
        bdev_io_pool_size: u32 = "-p", bdev_io_cache_size: u32 = "-c",
        bdev_auto_examine: bool = "-e --auto-examine --enable-auto-examine !-d !--no-auto-examine !--disable-auto-examine",
        iobuf_small_cache_size: u32, iobuf_large_cache_size: u32, small_buf_pool_size: u32,
        large_buf_pool_size: u32,
    }

    struct Raid {}
    ignored { process_window_size_kb: u32 = "-w", process_max_bandwidth_mb_sec: u32 = "-b", }

    struct Hotplug {}
    ignored { enable: Switch = "-e --hotplug !-d !--no-hotplug !--disable", period_us: u64 = "-r", }

    struct Target {
        discovery_filter: Option<DiscoveryFilter> = "-d",
        dup_host_policy: Option<DuplicateHosts>,
    }
    ignored { poll_groups_mask: String = "-m", dhchap_digests: Vec<String>, dhchap_dhgroups: Vec<String>, }
    refused { admin_cmd_passthru: Vec<String> = "-p --passthru-admin-cmds", }

    struct MaxSubsystems {}
    ignored { max_subsystems: u32 = "-x", }

    struct RetryDelays {}
    ignored { crdt1: u16 = "-t1", crdt2: u16 = "-t2", crdt3: u16 = "-t3", }

    struct Iscsi {}
    ignored {
        auth_file: String = "-f", node_base: String = "-b", nop_timeout: i32 = "-o",
        nop_in_interval: i32 = "-n", disable_chap: bool = "-d", require_chap: bool = "-r",
        mutual_chap: bool = "-m", chap_group: i32 = "-g", max_sessions: u32 = "-a",
        max_queue_depth: u32 = "-q", max_connections_per_session: u32 = "-c",
        default_time2wait: u32 = "-w", default_time2retain: u32 = "-v",
        first_burst_length: u32 = "-s", immediate_data: bool = "!-i !--immediate-data",
        error_recovery_level: u32 = "-l", allow_duplicated_isid: bool = "-p",
        max_large_datain_per_connection: u32 = "-x", max_r2t_per_connection: u32 = "-k",
        pdu_pool_size: u32 = "-u", immediate_data_pool_size: u32 = "-j",
        data_out_pool_size: u32 = "-z",
    }

    struct IscsiInitiator {}
    ignored { timeout_sec: u64 = "-t", }

    struct FileSystems {}
    ignored { fsdev_io_pool_size: u32 = "<>", fsdev_io_cache_size: u32 = "<>", }
}

/// Parameters that have been checked, and their fields as they came.
pub(super) struct AsGiven<P> {
    pub checked: P,
    pub fields: Remarks,
}

impl<P: Field> Field for AsGiven<P> {
    const SHAPE: Shape = P::SHAPE;

    fn decode(value: &Value) -> Result<Self> {
        let mut fields = value.as_object().cloned().unwrap_or_default();
        fields.retain(|_, value| !value.is_null());
        Ok(Self { checked: P::decode(value)?, fields })
    }
}

fn kept<P: Field>(name: &'static str, help: &'static str, phase: Phase) -> Method {
    Method::new(name, help, |setup, it: AsGiven<P>| keep(setup, name, it.fields))
        .phase(phase)
        .in_files()
}

/// `spdk_tgt` writes these into every file. They are not saved, because `nvmf_tgt` lacks them.
fn dropped<P: Field>(name: &'static str, help: &'static str) -> Method {
    Method::new(name, help, |_, _: P| Ok(())).phase(Phase::Startup).in_files()
}

/// Adds `fields` to a group of options. Its name is that of its method, and may go on after a space.
pub(super) fn keep(setup: &mut Setup, group: &str, fields: Remarks) -> Result<()> {
    let mut options = setup.model.options.get(group).cloned().unwrap_or_default();
    options.extend(fields);
    setup.set(Change::Options(group.to_owned(), Some(options)))
}

fn option(setup: &Setup, group: &str, name: &str, default: impl Into<Value>) -> Value {
    let given = setup.model.options.get(group).and_then(|options| options.get(name));
    given.cloned().unwrap_or_else(|| default.into())
}

fn socket_group(kind: &str) -> Result<String> {
    let kind = choose(kind, &["posix", "uring", "ssl"].map(|it| (it, it))).at("impl_name")?;
    Ok(format!("{SOCKET_OPTIONS} {kind}"))
}

fn set_socket_options(setup: &mut Setup, it: AsGiven<SocketOptions>) -> Result<()> {
    keep(setup, &socket_group(&it.checked.impl_name)?, it.fields)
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

fn default_socket(setup: &mut Setup, (): ()) -> Reply {
    Ok(json!({"impl_name": option(setup, SOCKET_KIND, "impl_name", "posix")}))
}

fn scheduler(setup: &mut Setup, (): ()) -> Reply {
    Ok(json!({
        "scheduler_name": option(setup, SCHEDULER, "name", "static"),
        "scheduler_period": option(setup, SCHEDULER, "period", 0),
        "isolated_core_mask": option(setup, "scheduler_set_options", "isolated_core_mask", "0"),
        "scheduling_core": option(setup, "scheduler_set_options", "scheduling_core", 0),
    }))
}
