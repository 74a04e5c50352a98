#!/usr/bin/env python3
"""Measures how long `ripstop serve` takes to create, change and restore subsystems."""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COUNT, SIZES = 1000, (100, 1000, 10_000)

Call = tuple[str, dict[str, object]]


class Target:
    """One connection to a target, which waits for each reply as `rpc.py` does."""

    def __init__(self, path: Path, start_seconds: float) -> None:
        self.start_seconds = start_seconds
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.input = self.socket.makefile("rb")

    def call(self, method: str, params: dict[str, object], *, is_refused: bool = False) -> object:
        request = {"jsonrpc": "2.0", "id": 1, "method": method}
        self.socket.sendall(json.dumps(request | ({"params": params} if params else {})).encode())
        reply = json.loads(self.input.readline())
        if ("error" in reply) != is_refused:
            sys.exit(f"{method} gave {reply}")
        return reply.get("result")

    def seconds(self, calls: list[Call], *, is_refused: bool = False) -> float:
        began = time.perf_counter()
        for method, params in calls:
            self.call(method, params, is_refused=is_refused)
        return time.perf_counter() - began


@contextmanager
def serve(binary: Path, folder: Path, *, has_state: bool) -> Iterator[Target]:
    command = [str(binary), "serve", "-r", "rpc.sock", *(["--state", "state"] if has_state else [])]
    began = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            # It logs this line once all is restored and its ports are open.
            log = []
            for line in process.stderr or []:
                log.append(line)
                if "taking calls" in line:
                    break
            else:
                sys.exit("".join(log))
            yield Target(folder / "rpc.sock", time.perf_counter() - began)
        finally:
            process.terminate()


def nqn(number: int) -> str:
    return f"nqn.2014-08.org.example:{number}"


def bare(number: int, _port: int) -> list[Call]:
    return [("nvmf_create_subsystem", {"nqn": nqn(number), "allow_any_host": True})]


def full(number: int, port: int) -> list[Call]:
    name, address = f"Null{number}", {"trtype": "tcp", "traddr": "127.0.0.1", "trsvcid": port}
    return [
        ("bdev_null_create", {"name": name, "num_blocks": 2048, "block_size": 512}),
        *bare(number, port),
        ("nvmf_subsystem_add_ns", {"nqn": nqn(number), "namespace": {"bdev_name": name}}),
        ("nvmf_subsystem_add_listener", {"nqn": nqn(number), "listen_address": address}),
    ]


def create(target: Target, shape: Callable[[int, int], list[Call]], count: int, port: int) -> float:
    target.call("nvmf_create_transport", {"trtype": "tcp"})
    return target.seconds([call for number in range(count) for call in shape(number, port)])


def restore(binary: Path, folder: Path, count: int) -> str:
    with serve(binary, folder, has_state=True) as target:
        found = target.call("nvmf_get_subsystems", {})
        if target.call("ripstop_get_missing", {}) or not isinstance(found, list):
            sys.exit("something is missing")
        if len(found) != count + 1:
            sys.exit(f"{len(found) - 1} of {count} subsystems were restored")
        return f"{target.start_seconds:.3f} s"


def change(target: Target, number: int, port: int, samples: int) -> list[str]:
    """The time of a call that adds, removes and is refused. The mean includes compactions."""
    adds = full(number, port)
    removals: list[Call] = [
        ("nvmf_delete_subsystem", {"nqn": nqn(number)}),
        ("bdev_null_delete", {"name": f"Null{number}"}),
    ]
    kinds = (adds, False), (removals, False), (removals, True)
    rounds = [
        [target.seconds(calls, is_refused=is_refused) / len(calls) for calls, is_refused in kinds]
        for _ in range(samples)
    ]
    return [
        f"{statistics.median(times) * 1e6:.0f} ({statistics.mean(times) * 1e6:.0f}) µs"
        for times in zip(*rounds, strict=True)
    ]


def sync_seconds(folder: str, samples: int) -> float:
    """What the disk takes to make one more line stable, which each stored change waits for."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        began = time.perf_counter()
        for _ in range(samples):
            file.write(bytes(256))
            os.fdatasync(file)
        return (time.perf_counter() - began) / samples


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def head(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="instead of building the release binary")
    parser.add_argument("--folder", default="/var/tmp", help="where the state goes")
    parser.add_argument("--samples", type=int, default=500, help="samples of each change")
    options = parser.parse_args()
    if not options.binary:
        subprocess.check_call(["cargo", "build", "--quiet", "--release"], cwd=ROOT)
    binary = (options.binary or ROOT / "target/release/ripstop").resolve()
    # The kernel gives this port to nobody else, but the target may listen on it.
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    port = reserved.getsockname()[1]

    sync = sync_seconds(options.folder, options.samples)
    print(f"An append and its sync take {sync * 1e6:.0f} µs in {options.folder}.\n")
    head(f"{COUNT} subsystems", "State", "Create", "Restore")
    for label, shape in ("Bare", bare), ("With a device, namespace and listener", full):
        for has_state in False, True:
            with tempfile.TemporaryDirectory(dir=options.folder) as name:
                with serve(binary, Path(name), has_state=has_state) as target:
                    created = create(target, shape, COUNT, port)
                restored = restore(binary, Path(name), COUNT) if has_state else ""
                row(label, "yes" if has_state else "no", f"{created:.3f} s", restored)

    print()
    head("Subsystems", "State", "Add, median (mean)", "Remove", "Refused", "Restore")
    for has_state in False, True:
        for size in SIZES:
            with tempfile.TemporaryDirectory(dir=options.folder) as name:
                with serve(binary, Path(name), has_state=has_state) as target:
                    create(target, full, size, port)
                    cells = change(target, size, port, options.samples)
                restored = restore(binary, Path(name), size) if has_state else ""
                row(size, "yes" if has_state else "no", *cells, restored)


if __name__ == "__main__":
    main()
