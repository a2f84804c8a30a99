# SPDX-License-Identifier: GPL-2.0
"""The RDMA port that the target serves, and its traffic counters."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from .shell import LOCAL, BenchError

# Each driver has some of these.
RETRY_COUNTERS = (
    "completer_retry_err",
    "duplicate_request",
    "local_ack_timeout_err",
    "packet_seq_err",
    "rnr_nak_retry_err",
)
SOFT_DRIVERS = {"rxe": "rdma_rxe", "siw": "siw"}


@dataclass(frozen=True)
class Link:
    device: str
    port: int
    address: str
    driver: str
    """The name of the device's kernel module."""

    @property
    def sysfs(self) -> Path:
        return Path(f"/sys/class/infiniband/{self.device}/ports/{self.port}")

    @property
    def gid(self) -> str:
        return (self.sysfs / "gids/0").read_text().strip().replace(":", "")

    def mtu(self) -> int:
        info = LOCAL.run(f"ibv_devinfo -d {quote(self.device)} -i {self.port}")
        for line in info.splitlines():
            if "active_mtu:" in line:
                return int(line.split()[1])
        raise BenchError(f"ibv_devinfo shows no MTU for {self.device}")

    def traffic(self) -> tuple[int, int]:
        """Packets received by the port, and retransmissions."""
        if self.driver == "siw":
            lines = Path("/proc/net/snmp").read_text().splitlines()
            names, values = (line.split() for line in lines if line.startswith("Tcp:"))
            tcp = dict(zip(names, values, strict=True))
            return int(tcp["InSegs"]), int(tcp["RetransSegs"])
        return (
            self._sum("hw_counters/rcvd_pkts")
            or self._sum("counters/port_rcv_packets"),
            self._sum(*(f"hw_counters/{name}" for name in RETRY_COUNTERS)),
        )

    def _sum(self, *names: str) -> int:
        paths = (self.sysfs / name for name in names)
        return sum(int(path.read_text()) for path in paths if path.exists())


def existing_link(device: str, port: int, address: str) -> Link:
    sysfs = Path("/sys/class/infiniband") / device
    if not (sysfs / f"ports/{port}").is_dir():
        raise BenchError(f"this host has no RDMA device {device} with a port {port}")
    if (sysfs / "parent").exists():
        driver = "rdma_rxe"
    elif (sysfs / "node_desc").read_text().startswith("Software iWARP"):
        driver = "siw"
    else:
        driver = (sysfs / "device/driver/module").resolve().name
    return Link(device, port, address, driver)


@contextmanager
def loopback_link(kind: str) -> Iterator[Link]:
    """A software device that talks to itself."""
    # ib_srpt resets IPv4 logins on siw.
    address = "fd00:bec::1" if kind == "siw" else "192.0.2.1"
    options = "/64 nodad" if kind == "siw" else "/24"
    LOCAL.run(
        f"modprobe -a ib_uverbs {SOFT_DRIVERS[kind]}; ip link add bench type dummy"
    )
    try:
        LOCAL.run(
            f"""ip link set lo up
            ip link set bench mtu 9000 up
            ip address add {address}{options} dev bench
            rdma link add bench0 type {kind} netdev bench"""
        )
        yield Link("bench0", 1, address, SOFT_DRIVERS[kind])
    finally:
        LOCAL.run("ip link del bench")
