//! What the recording does not show of the target's methods.

use crate::rig::{NQN, Rig, items};
use base64::prelude::{BASE64_STANDARD, Engine};
use ripstop_host::{Disk, Session, Uri, discover};
use ripstop_jsonrpc::Service;
use ripstop_reactor::Reactor;
use serde_json::{Value, json};
use std::io::{Read, Seek, Write};

fn uri(port: &str, rest: &str) -> Uri {
    format!("nvme+tcp://127.0.0.1:{port}/{rest}").parse().unwrap()
}

/// Writes 64 KiB, and reads them back.
fn write_and_read(disk: &mut Disk) {
    let (written, mut read) = ([7; 64 << 10], vec![0; 64 << 10]);
    disk.rewind().unwrap();
    disk.write_all(&written).and_then(|()| disk.flush()).unwrap();
    disk.rewind().and_then(|()| disk.read_exact(&mut read)).unwrap();
    assert!(read == written);
}

#[test]
fn the_transport_options_show_on_the_wire() {
    for (flags, depth, admin_depth, in_capsule, max_io) in [
        ("", 128, 128, 4096, 128 << 10),
        ("-q 17 -a 40 -c 8192 -i 16384", 17, 40, 8192, 16 << 10),
        ("-c 0 -i 8192 -o", 128, 128, 0, 8 << 10),
        // SPDK mends these, and refuses none.
        ("-q 1 -a 8 -c 1000", 128, 32, 992, 128 << 10),
        ("-c 65536 -i 8192", 128, 128, 8192, 8 << 10),
    ] {
        let (rig, port) = Rig::serving(flags);
        let mut reactor = Reactor::new(ripstop_reactor::Engine::Auto).unwrap();
        let session = Session::connect(&uri(&port, NQN), &mut reactor).unwrap();
        let controller = session.paths().remove(0).controller.unwrap();
        assert_eq!(controller.max_commands.get(), depth, "{flags}");
        assert_eq!(controller.command_capsule_size.get() * 16, 64 + in_capsule, "{flags}");
        assert_eq!(4096 << controller.max_transfer_shift, max_io, "{flags}");
        let log = discover(&uri(&port, "")).unwrap();
        assert!(log.iter().all(|it| it.max_admin_queue_size.get() == admin_depth), "{flags}");

        write_and_read(&mut Disk::connect(&uri(&port, NQN)).unwrap());
        let writes = &rig.rpc("bdev_get_iostat")["bdevs"][0]["num_write_ops"];
        assert_eq!(writes, (64_u32 << 10).div_ceil(max_io), "{flags}");
    }
}

#[test]
fn a_host_is_granted_no_more_queues_than_the_transport_has() {
    for flags in ["-m 2", "--max-qpairs-per-ctrlr 3"] {
        let (rig, port) = Rig::serving(flags);
        let mut disk = Disk::connect(&uri(&port, &format!("{NQN}?queues=8"))).unwrap();
        let count = || items(&rig.rpc(&format!("nvmf_subsystem_get_qpairs {NQN}"))).len();
        // The host connects its queues while it does I/O.
        (0..200).for_each(|_| write_and_read(&mut disk));
        assert_eq!(count(), 1 + 2);
        assert_eq!(rig.rpc("nvmf_get_transports")[0]["max_io_qpairs_per_ctrlr"], 2);
    }
}

#[test]
fn io_is_counted_until_the_counts_are_reset() {
    let (rig, port) = Rig::serving("");
    write_and_read(&mut Disk::connect(&uri(&port, NQN)).unwrap());
    let counts = |it: &Value| json!([it["bytes_written"], it["bytes_read"], it["num_read_ops"]]);
    let now = |flags: &str| rig.rpc(&format!("bdev_get_iostat -b Disk {flags}"));
    assert_eq!(counts(&now("")["bdevs"][0]), json!([65536, 65536, 1]));
    let by_core = now("-c");
    let read = items(&by_core["channels"]).iter().filter_map(|it| it["bytes_read"].as_u64());
    assert_eq!(read.sum::<u64>(), 65536);

    rig.rpc("bdev_reset_iostat -m maxmin");
    let last = &now("--reset-mode all")["bdevs"][0];
    assert_eq!((&last["max_read_latency_ticks"], &last["num_read_ops"]), (&json!(0), &json!(1)));
    assert_eq!(counts(&now("")["bdevs"][0]), json!([0, 0, 0]));
}

#[test]
fn a_histogram_counts_the_operation_that_it_is_for() {
    let (rig, port) = Rig::serving("-i 16384");
    assert!(rig.try_rpc("bdev_get_histogram Disk").is_err());
    rig.rpc("bdev_enable_histogram Disk -e -o read --granularity 3");
    write_and_read(&mut Disk::connect(&uri(&port, NQN)).unwrap());

    let it = rig.rpc("bdev_get_histogram Disk");
    let bytes = BASE64_STANDARD.decode(it["histogram"].as_str().unwrap()).unwrap();
    let counts = bytes.as_chunks().0.iter().map(|&count| u64::from_le_bytes(count));
    assert_eq!(json!([it["granularity"], it["min_range"], it["max_range"]]), json!([3, 0, 61]));
    assert_eq!((counts.len(), counts.sum::<u64>()), (62 << 3, 4));
    let below = rig.rpc("bdev_get_histogram_borders Disk --borders 0,3600000000");
    assert_eq!(below["borders_count"], json!([0, 4]));
    rig.rpc("bdev_enable_histogram Disk -d");
    assert!(rig.try_rpc("bdev_get_histogram Disk").is_err());
}

#[test]
fn a_referral_is_in_the_discovery_log_until_it_is_removed() {
    let (rig, port) = Rig::serving("");
    let other = "nqn.2016-06.io.spdk:other";
    let referral = format!("-t tcp -a 127.0.0.1 -s {port} -n {other}");
    let is_listed = || {
        discover(&uri(&port, "")).unwrap().iter().any(|it| it.subsystem_nqn.to_string() == other)
    };
    rig.rpc(&format!("nvmf_discovery_add_referral {referral}"));
    assert!(is_listed());
    rig.rpc(&format!("nvmf_discovery_remove_referral {referral}"));
    assert!(!is_listed());
    assert!(rig.try_rpc(&format!("nvmf_discovery_remove_referral {referral}")).is_err());
}

#[test]
fn a_file_is_rescanned_and_takes_its_namespace_with_it() {
    let (rig, _) = Rig::serving("");
    rig.rpc("bdev_uring_create /path/to/uring0.img File 4096");
    assert_eq!(rig.rpc(&format!("nvmf_subsystem_add_ns {NQN} File")), 2);
    rig.size_image("uring0.img", 128 << 20);
    rig.rpc("bdev_uring_rescan File");
    assert_eq!(rig.rpc("bdev_get_bdevs -b File")[0]["num_blocks"], 32768);
    rig.rpc("bdev_uring_delete File");
    let subsystems = rig.rpc("nvmf_get_subsystems");
    assert_eq!(subsystems[0]["subtype"], "Discovery");
    assert_eq!(items(&subsystems[1]["namespaces"]).len(), 1);
}

#[test]
fn a_call_may_wait_for_a_device() {
    let rig = Rig::new();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| rig.rpc("bdev_get_bdevs -b Late -t 60000"));
        rig.rpc("bdev_null_create Late 1 512");
        assert_eq!(waiter.join().unwrap()[0]["name"], "Late");
    });
}

#[test]
fn what_is_set_is_given_back() {
    let rig = Rig::new();
    rig.script(
        "log_set_level debug
         sock_set_default_impl -i uring
         sock_impl_set_options -i uring -r 4096
         framework_set_scheduler dynamic -p 500",
    );
    assert_eq!(rig.rpc("log_get_print_level"), "DEBUG");
    assert_eq!(ripstop_control::log_level(), tracing::Level::TRACE);
    assert_eq!(rig.rpc("sock_get_default_impl")["impl_name"], "uring");
    assert_eq!(rig.rpc("sock_impl_get_options -i uring")["recv_buf_size"], 4096);
    assert_eq!(rig.rpc("sock_impl_get_options -i posix")["recv_buf_size"], 0);
    assert_eq!(rig.rpc("framework_get_scheduler")["scheduler_period"], 500);
}

#[test]
fn the_older_name_of_a_method_works() {
    let rig = Rig::new();
    rig.control.call("nvmf_subsystem_create", Some(&json!({"nqn": NQN}))).unwrap();
    assert_eq!(rig.rpc("nvmf_get_subsystems")[1]["nqn"], NQN);
    assert!(items(&rig.rpc("rpc_get_methods -i")).contains(&json!("nvmf_subsystem_create")));
}
