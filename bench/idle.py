#!/usr/bin/env python3
"""Measures what an idle `ripstop serve` costs with a host connected, and how soon it listens."""

import argparse
import os
import shutil
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NQN, HOST_NQN = b"nqn.2014-08.org.example:idle", b"nqn.2014-08.org.example:host"
NOBODY = 65534
# The period is a Linux host's. The timeout is longer, because this host has one thread, which
# sends nothing while it waits for a slow disk.
KEEP_ALIVE_MS, KEEP_ALIVE_PERIOD = 30_000, 2.5
DEPTH, TRANSFER, BLOCK = 127, 1 << 20, 512

IC_REQ, COMMAND, RESPONSE, H2C_DATA, C2H_DATA, R2T = 0, 4, 5, 6, 7, 9
WRITE, READ, SET_FEATURES, KEEP_ALIVE, FABRICS = 1, 2, 9, 0x18, 0x7F
PROPERTY_SET, CONNECT = 0, 1
LAST, SUCCESS = 4, 8


class Queue:
    """Just enough of an NVMe/TCP host to stay connected, which `wire load` does not."""

    def __init__(self, port: int, queue_id: int, controller: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.send(IC_REQ, 0, bytes(120))
        self.receive()
        data = struct.pack("<16sH238x256s512s", b"host", controller, NQN, HOST_NQN)
        self.submit(FABRICS, CONNECT, [queue_id << 16, DEPTH, KEEP_ALIVE_MS], data=data)
        self.controller = self.complete() & 0xFFFF

    def send(self, kind: int, flags: int, header: bytes, data: bytes = b"") -> None:
        size = 8 + len(header)
        common = struct.pack("<4BI", kind, flags, size, size if data else 0, size + len(data))
        self.socket.sendall(common + header + data)

    def receive(self) -> tuple[int, int, bytes]:
        common = self.input.read(8)
        if not common:
            sys.exit("the target closed the connection")
        kind, flags, length = struct.unpack("<BB2xI", common)
        return kind, flags, self.input.read(length - 8)

    def submit(
        self,
        opcode: int,
        namespace: int,
        dwords: list[int],
        *,
        tag: int = 0,
        length: int = 0,
        data: bytes = b"",
    ) -> None:
        head = struct.pack("<BBHI24x", opcode, 0x40, tag, namespace)
        sgl = struct.pack("<I3xB", length or len(data), 0x01 if data else 0x5A)
        tail = struct.pack(f"<{len(dwords)}I", *dwords).ljust(24, b"\0")
        self.send(COMMAND, 0, head + sgl + tail, data)

    def complete(self) -> int:
        """Waits for a command to succeed, and returns its result."""
        while True:
            kind, flags, body = self.receive()
            if kind == R2T:
                self.send(H2C_DATA, LAST, body, b"\xa5" * struct.unpack_from("<I", body, 8)[0])
            elif kind == C2H_DATA and flags & SUCCESS:
                return 0
            elif kind == RESPONSE:
                result, status = struct.unpack("<I10xH", body)
                if status >> 1:
                    sys.exit(f"a command failed with status {status >> 1:#x}")
                return int(result)


class Host:
    def __init__(self, port: int, queues: int) -> None:
        self.admin = Queue(port, 0, 0xFFFF)
        self.call(FABRICS, PROPERTY_SET, [0, 0x14, 0x460001])
        self.call(SET_FEATURES, 0, [7, (queues - 1) * 0x10001])
        self.queues = [Queue(port, 1 + each, self.admin.controller) for each in range(queues)]

    def call(self, opcode: int, namespace: int, dwords: list[int]) -> None:
        self.admin.submit(opcode, namespace, dwords)
        self.admin.complete()

    def idle(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.call(KEEP_ALIVE, 0, [])
            time.sleep(min(left, KEEP_ALIVE_PERIOD))

    def burst(self) -> None:
        """Fills each queue with the largest writes, and then with the largest reads."""
        blocks = TRANSFER // BLOCK
        for queue in self.queues:
            for opcode in WRITE, READ:
                for tag in range(DEPTH):
                    queue.submit(opcode, 1, [tag * blocks, 0, blocks - 1], tag=tag, length=TRANSFER)
                for _ in range(DEPTH):
                    queue.complete()
                    self.call(KEEP_ALIVE, 0, [])


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    start_ms: float

    def cpu_seconds(self) -> float:
        # The clock that clock_getcpuclockid(3) gives: exact, and for all threads there have been.
        return time.clock_gettime(~self.pid << 3 | 2)

    def resident_mib(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / (1 << 20)


@contextmanager
def serve(folder: Path, engine: str) -> Iterator[Server]:
    command = ["./ripstop", "serve", "disk.img", "--size", "1G", "--listen", "127.0.0.1:0"]
    command += ["--nqn", NQN.decode(), "--engine", engine, "--no-rpc-socket"]
    user, groups = (NOBODY, [NOBODY]) if os.geteuid() == 0 else (None, None)
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        with subprocess.Popen(
            command,
            cwd=folder,
            user=user,
            group=user,
            extra_groups=groups,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process:
            try:
                # It prints this line once it accepts connections.
                line = next((line for line in process.stdout or [] if " -s " in line), None)
                start_ms = (time.perf_counter() - began) * 1000
                if line is None:
                    sys.exit("the target ended before it listened")
                yield Server(process.pid, int(line.split(" -s ")[1].split()[0]), start_ms)
            except SystemExit:
                log.seek(0)
                sys.stderr.write(log.read())
                raise
            finally:
                process.terminate()


def measure(server: Server, host: Host, seconds: float) -> str:
    """CPU is over the whole wait, so it includes winding down. Memory is at its end."""
    cpu, began = server.cpu_seconds(), time.monotonic()
    host.idle(seconds)
    share = (server.cpu_seconds() - cpu) / (time.monotonic() - began)
    return f"{share:.3%} of a core, {server.resident_mib():.1f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="instead of building the release binary")
    parser.add_argument("--folder", default="/var/tmp", help="where the image goes")
    parser.add_argument("--seconds", type=float, default=20, help="length of each idle wait")
    parser.add_argument("--queues", type=int, default=8, help="the host's I/O queues")
    parser.add_argument("--starts", type=int, default=21, help="samples of the time to start")
    options = parser.parse_args()
    if not options.binary:
        subprocess.check_call(["cargo", "build", "--quiet", "--release"], cwd=ROOT)

    print("| Engine | Start, median (worst) | Idle | As a burst ends | Idle after it |")
    print("| --- " * 5 + "|")
    for engine in "uring", "epoll":
        with tempfile.TemporaryDirectory(dir=options.folder) as name:
            # The unprivileged user may not be able to reach the checkout.
            folder = Path(name)
            shutil.copy(options.binary or ROOT / "target/release/ripstop", folder / "ripstop")
            if os.geteuid() == 0:
                os.chown(folder, NOBODY, NOBODY)
            starts = []
            for _ in range(options.starts):
                with serve(folder, engine) as server:
                    starts.append(server.start_ms)
            cells = [engine, f"{statistics.median(starts):.1f} ms ({max(starts):.1f} ms)"]
            with serve(folder, engine) as server:
                host = Host(server.port, options.queues)
                cells.append(measure(server, host, options.seconds))
                host.burst()
                cells.append(f"{server.resident_mib():.1f} MiB")
                cells.append(measure(server, host, options.seconds))
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
