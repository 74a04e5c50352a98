#!/usr/bin/env python3
"""Measures NVMe/TCP targets or initiators side by side. See docs/performance.md."""

import argparse
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WIRE = ROOT / "target/wire"
RIPSTOP = ROOT / "target/release/ripstop"
NQN = "nqn.2014-08.org.example:bench"
TARGET_CORE, LOAD_CORE = 0, 1
# A cache line's round trip is about 100 ns between cores that share a cache, and 750 ns otherwise.
NEAR_NS = 350


@dataclass(frozen=True)
class Workload:
    name: str
    read_percent: int
    size: int = 4096
    depth: int = 127
    connections: int = 1


Initiator = Callable[[int, Workload, float], float]

WORKLOADS = [
    Workload("4 KiB read", 100),
    Workload("4 KiB write", 0),
    Workload("4 KiB 70/30", 70),
]
MORE_WORKLOADS = [
    Workload("4 KiB read, 4 connections at depth 32", 100, depth=32, connections=4),
    Workload("4 KiB read, 64 connections at depth 4", 100, depth=4, connections=64),
    Workload("4 KiB read, depth 1", 100, depth=1),
    Workload("128 KiB read", 100, size=1 << 17),
    Workload("128 KiB write", 0, size=1 << 17),
]


def wire_load(port: int, load: Workload, seconds: float) -> float:
    numbers = [load.read_percent, load.size, load.depth, load.connections, seconds]
    command = pinned(LOAD_CORE, [WIRE, "load", port, NQN, *numbers])
    return float(subprocess.check_output(command).split()[1])


def perf(port: int, load: Workload, seconds: float, *flags: str) -> float:
    command: list[object] = [RIPSTOP, "perf", f"nvme+tcp://127.0.0.1:{port}/{NQN}", *flags]
    command += ["-w", "randrw", "-M", load.read_percent, "-o", load.size, "-P", load.connections]
    command += ["-q", load.depth * load.connections, "--ramp", 0.2, "-t", seconds]
    command += ["--force", "--json"]
    output = subprocess.check_output(pinned(LOAD_CORE, command), stderr=subprocess.DEVNULL)
    return float(json.loads(output)["iops"])


INITIATORS: dict[str, Initiator] = {
    "wire load": wire_load,
    "perf": perf,
    "perf --raw": lambda port, load, seconds: perf(port, load, seconds, "--raw"),
}


@dataclass(frozen=True)
class Pair:
    """An initiator, and a target that is stopped between samples since some spin when idle."""

    process: subprocess.Popen[bytes]
    port: int
    initiator: Initiator = wire_load

    def measure(self, load: Workload, seconds: float) -> float:
        self.process.send_signal(signal.SIGCONT)
        iops = self.initiator(self.port, load, seconds)
        # Lets the target notice that the load has gone.
        time.sleep(0.02)
        self.process.send_signal(signal.SIGSTOP)
        return iops


def pinned(core: int, command: list[object]) -> list[str]:
    return ["taskset", "-c", str(core), *map(str, command)]


def placement() -> str:
    return "near" if float(subprocess.check_output([WIRE, "distance"])) < NEAR_NS else "far"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def spdk_command(spdk: Path, device: str, port: int, folder: Path) -> list[object]:
    def call(method: str, **params: object) -> dict[str, object]:
        return {"method": method, "params": params}

    kind = "malloc" if device == "ram" else "null"
    address = {"trtype": "TCP", "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": str(port)}
    bdev = [call(f"bdev_{kind}_create", name="disk", num_blocks=1 << 18, block_size=4096)]
    nvmf = [
        call("nvmf_create_transport", trtype="TCP", in_capsule_data_size=4096),
        call("nvmf_create_subsystem", nqn=NQN, allow_any_host=True),
        call("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "disk"}),
        call("nvmf_subsystem_add_listener", nqn=NQN, listen_address=address),
    ]
    parts = [{"subsystem": "bdev", "config": bdev}, {"subsystem": "nvmf", "config": nvmf}]
    config = folder / "spdk.json"
    config.write_text(json.dumps({"subsystems": parts}))
    has_huge_pages = int(Path("/proc/sys/vm/nr_hugepages").read_text()) >= 1024
    print(f"SPDK runs {'with' if has_huge_pages else 'without'} huge pages", file=sys.stderr)
    options = ["--no-pci", "-m", f"[{TARGET_CORE}]", "-r", folder / "spdk.sock", "-c", config]
    memory = [] if has_huge_pages else ["--no-huge", "-s", "2048"]
    return [spdk / "build/bin/nvmf_tgt", *options, *memory]


@contextmanager
def serve(name: str, device: str) -> Iterator[Pair]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        command: list[object]
        if name == "wire":
            command = [WIRE, "serve", port, 1024 if device == "ram" else 0]
        elif name == "spdk":
            command = spdk_command(Path(os.environ["SPDK_DIR"]), device, port, Path(folder))
        else:
            command = [RIPSTOP, "serve", f"{device}:1G", "--block-size", 4096, "--nqn", NQN]
            command += ["--listen", f"127.0.0.1:{port}", "--engine", name, "--no-rpc-socket"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(pinned(TARGET_CORE, command), stdout=quiet, stderr=quiet) as process:
            try:
                wait_for_port(name, process, port)
                pair = Pair(process, port)
                # This touches nearly all of a RAM disk's memory.
                pair.measure(Workload("fill", 0, size=1 << 17), 3 if device == "ram" else 0.2)
                yield pair
            finally:
                process.kill()


def wait_for_port(name: str, process: subprocess.Popen[bytes], port: int) -> None:
    while process.poll() is None:
        try:
            socket.create_connection(("127.0.0.1", port)).close()
        except ConnectionRefusedError:
            time.sleep(0.1)
        else:
            time.sleep(0.1)
            return
    sys.exit(f"{name} ended with status {process.returncode} before it listened")


def compare(pairs: dict[str, Pair], load: Workload, rounds: int, seconds: float) -> list[str]:
    """Returns a table row for each placement in which every pair has samples."""
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(rounds):
        for name, pair in pairs.items():
            before, iops, after = placement(), pair.measure(load, seconds), placement()
            if before == after:
                samples[before][name].append(iops)
    rows = []
    for place, by_name in sorted(samples.items(), reverse=True):
        fewest = min(len(by_name[name]) for name in pairs)
        if fewest >= min(3, rounds):
            medians = [statistics.median(by_name[name]) for name in pairs]
            cells = [f"{iops / 1000:.0f}k ({iops / medians[0]:.2f})" for iops in medians]
            rows.append(" | ".join([load.name, place, str(fewest), *cells]))
    return rows or [f"{load.name} | the placement changed too often; try more rounds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="samples of each target and row")
    parser.add_argument("--seconds", type=float, default=0.5, help="length of a sample")
    parser.add_argument("--all", action="store_true", help="add other depths and sizes")
    parser.add_argument("--only", default="", help="keep the rows whose name contains this")
    parser.add_argument("--initiators", action="store_true", help="compare those, on our target")
    options = parser.parse_args()

    subprocess.check_call(["cargo", "build", "--quiet", "--release"], cwd=ROOT)
    subprocess.check_call(["cc", "-O2", "-pthread", "-o", WIRE, ROOT / "bench/wire.c"])
    names = ["wire", "uring", "epoll"] + (["spdk"] if os.environ.get("SPDK_DIR") else [])
    if options.initiators:
        names = list(INITIATORS)
    loads = WORKLOADS + (MORE_WORKLOADS if options.all else [])

    print(f"| Device | Workload | Cores | Samples | {' | '.join(names)} |")
    print("| --- " * (4 + len(names)) + "|")
    for device in ["null", "ram"]:
        with ExitStack() as stack:
            if options.initiators:
                ours = stack.enter_context(serve("auto", device))
                pairs = {name: replace(ours, initiator=INITIATORS[name]) for name in names}
            else:
                pairs = {name: stack.enter_context(serve(name, device)) for name in names}
            for load in (load for load in loads if options.only in load.name):
                for row in compare(pairs, load, options.rounds, options.seconds):
                    print(f"| {device} | {row} |", flush=True)


if __name__ == "__main__":
    main()
