# SPDX-License-Identifier: GPL-2.0
"""What a connection costs an unmodified program, with and without rdma_cmx's hooks."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ipaddress import IPv4Address
from pathlib import Path
from shlex import quote

from .link import Link
from .shell import LOCAL, BenchError
from .target import BUILD_DIR, CONFIGFS, load, mkdir
from .usage import CpuMeter

PORT = 7471
PROGRAM = BUILD_DIR / "selftests/progs/connect_loop"
HOST = CONFIGFS / "rdma_cmx"
RULES = CONFIGFS / "rdma_cmx_rules"
TRACING = Path("/sys/kernel/tracing")
INSTANCE = TRACING / "instances/rdma_cmx_bench"
MAX_RULES = 1024
WINNER = "winner"
# How many peers each measure goes round.
PEERS = {"connect": 1, "peers": 1000}
# A GID's index has 8 bits in `struct ib_global_route`.
ADDRESSES_PER_DEVICE = 250
FIRST_PEER = IPv4Address("198.18.0.1")

# None is the default, so that each hook has something to change.
SETTINGS = {
    "cm_response_timeout": "18",
    "max_cm_retries": "7",
    "give_up_after": "3000",
    "ack_timeout": "14",
    "retry_count": "5",
    "rnr_retry": "5",
    "min_rnr_timer": "12",
    "tos": "96",
    "pacing": "auto",
}
RULE_SETTINGS = {
    "max_cm_retries": "5",
    "give_up_after": "2000",
    "ack_timeout": "15",
    "enable": "1",
}


def rules(link: Link) -> dict[str, dict[str, str]]:
    """The conditions of as many rules as there can be.

    One matches. Most others would win over it, and many miss by one condition:
    eight of them by the device alone.
    """

    def miss(n: int) -> dict[str, str]:
        net, port = f"10.{n // 256}.{n % 256}", 10000 + n
        kinds = [
            {"destination": f"{net}.0/{24 + n // 8 % 9}"},
            {"destination": f"2001:db8:{n:x}::/{48 + n // 8 % 17}"},
            {"port": f"{port}"},
            {"port": f"{port},{port + 10000},{port + 20000}", "device": link.device},
            {"destination": f"{net}.1,{net}.128/25,2001:db8:{n:x}::1"},
            {"destination": f"{net}.0/24", "port": f"{PORT}"},
            {"destination": link.address, "port": f"{port}"},
            {"device": f"adapter{n // 8 % 8}", "port": f"{PORT if n < 64 else port}"},
        ]
        return kinds[n % len(kinds)]

    misses = {f"miss{n}": miss(n) for n in range(MAX_RULES - 1)}
    return misses | {WINNER: {"port": f"{PORT}"}}


def _write(directory: Path, values: dict[str, str]) -> None:
    for name, value in values.items():
        (directory / name).write_text(value)


@contextmanager
def configured(state: str, link: Link) -> Iterator[None]:
    """`stock` is no module, `idle` the module as it loads, `recording` that with the
    record traced, and `armed` that with every setting and all rules."""
    if Path("/sys/module/rdma_cmx").exists():
        raise BenchError("rdma_cmx is loaded and may be in use; unload it first")
    LOCAL.run(
        f"""modprobe rdma_ucm
        mountpoint -q {CONFIGFS} || mount -t configfs none {CONFIGFS}
        mountpoint -q {TRACING} || mount -t tracefs none {TRACING}"""
    )
    with ExitStack() as undo:
        if state != "stock":
            load(undo, "rdma_cmx")
        if state in ("recording", "armed"):
            event = mkdir(undo, INSTANCE) / "events/rdma_cmx/rdma_cmx_connection"
            _write(event, {"enable": "1"})
            _write(HOST, {"record": "1"})
        if state == "armed":
            _write(HOST, SETTINGS)
            for name, conditions in rules(link).items():
                _write(mkdir(undo, RULES / name), conditions | RULE_SETTINGS)
        yield


def _traced() -> int:
    stats = "".join(path.read_text() for path in INSTANCE.glob("per_cpu/*/stats"))
    return sum(map(int, re.findall(r"(?m)^(?:entries|overrun): (\d+)", stats)))


@contextmanager
def _peers(link: Link, count: int) -> Iterator[str]:
    """Makes that many consecutive addresses on rxe devices, and yields the first."""
    if count == 1:
        yield link.address
        return
    with ExitStack() as undo:
        for start in range(0, count, ADDRESSES_PER_DEVICE):
            name = f"peers{start}"
            end = min(start + ADDRESSES_PER_DEVICE, count)
            addresses = " ".join(str(FIRST_PEER + n) for n in range(start, end))
            LOCAL.run(f"ip link add {name} up mtu 9000 type dummy")
            undo.callback(LOCAL.run, f"ip link delete {name}")
            LOCAL.run(
                f"""printf 'address add %s/32 dev {name}\\n' {addresses} | ip -batch -
                rdma link add {name} type rxe netdev {name}"""
            )
        yield str(FIRST_PEER)


def run(state: str, link: Link, seconds: float, peers: int) -> dict[str, float]:
    """The cost of one connection, from resolving to destroying, on both of its ends."""
    with _peers(link, peers) as first:
        command = f"exec {quote(str(PROGRAM))} {first} {PORT} {seconds} {peers}"
        with LOCAL.start(command) as job:
            job.line()
            meter = CpuMeter()
            count = int(job.line())
            _, busy = meter.read()
            job.output()
    # A hook that does not run would look cheap.
    if state in ("recording", "armed") and _traced() < 4 * count:
        raise BenchError(f"{count} connections left only {_traced()} trace events")
    if state == "armed" and int((RULES / WINNER / "hits").read_text()) < 2 * count:
        raise BenchError("the rule that should match every connection did not")
    return {"cpu_ns": busy / count * 1e9}
