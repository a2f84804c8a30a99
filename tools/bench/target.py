# SPDX-License-Identifier: GPL-2.0
"""Loads one of the targets on this host and exports null_blk disks through it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from .link import Link
from .shell import LOCAL, BenchError

TARGETS = ("ib_srpt", "srpt_rs")
SERVICE_PORT = 5555
BUILD_DIR = Path(os.environ.get("BUILD_DIR", "build/modules"))
CONFIGFS = Path("/sys/kernel/config")
FABRIC = CONFIGFS / "target/srpt"
CORE = CONFIGFS / "target/core"
SLOW_SECONDS = 0.005


@dataclass(frozen=True)
class Disk:
    """A backstore, and the null_blk disk under it. That stores nothing by default."""

    name: str
    backend: str
    settings: tuple[tuple[str, int], ...] = ()

    @property
    def device(self) -> str:
        return f"srpbench{self.name}"

    @property
    def backstore(self) -> Path:
        return CORE / f"{self.backend}_4791/bench{self.name}"


# In the order of their LUNs.
DISKS = (
    Disk("", "iblock"),
    Disk("second", "iblock"),
    Disk("cached", "fileio", (("size", 16),)),
    Disk(
        "slow",
        "fileio",
        (("irqmode", 2), ("completion_nsec", round(SLOW_SECONDS * 1e9))),
    ),
)
LUNS = {disk.name: lun for lun, disk in enumerate(DISKS)}

RAMDISK = Disk("ram", "rd_mcp")
STORING = Disk(
    "storing", "iblock", (("size", 64), ("memory_backed", 1), ("discard", 1))
)
# Two hosts have many times more reads for it than it takes at once.
NARROW = Disk(
    "narrow",
    "fileio",
    (("irqmode", 2), ("completion_nsec", 10_000_000), ("hw_queue_depth", 4)),
)
MANY = tuple(
    Disk(f"many{lun}", "iblock", (("hw_queue_depth", 32),)) for lun in range(256)
)


def mkdir(undo: ExitStack, path: Path) -> Path:
    path.mkdir()
    undo.callback(path.rmdir)
    return path


def _link(undo: ExitStack, directory: Path, to: Path) -> None:
    link = mkdir(undo, directory) / "bench"
    link.symlink_to(to)
    undo.callback(link.unlink)


def load(undo: ExitStack, module: str) -> None:
    """Prefers this checkout's build of a module to an installed one."""
    built = BUILD_DIR / f"{module}.ko"
    if built.exists():
        for needed in LOCAL.run(f"modinfo -F depends {quote(str(built))}").split(","):
            if not needed or Path("/sys/module", needed).exists():
                continue
            if needed == "rdma_cmx":
                load(undo, needed)
            else:
                LOCAL.run(f"modprobe {needed}")
        LOCAL.run(f"insmod {quote(str(built))}")
    else:
        LOCAL.run(f"modprobe {module}")
    undo.callback(LOCAL.run, f"rmmod {module}")


def loaded_targets() -> list[str]:
    return [name for name in TARGETS if Path("/sys/module", name).exists()]


def _add_disk(undo: ExitStack, disk: Disk) -> None:
    if disk != RAMDISK:
        directory = mkdir(undo, CONFIGFS / "nullb" / disk.device)
        for name, value in (*disk.settings, ("power", 1)):
            (directory / name).write_text(str(value))
    path = f"/dev/{disk.device}"
    control = {
        "iblock": f"udev_path={path}",
        "fileio": f"fd_dev_name={path},fd_buffered_io=1",
        "rd_mcp": "rd_pages=4096",
    }
    (mkdir(undo, disk.backstore) / "control").write_text(control[disk.backend])
    (disk.backstore / "enable").write_text("1")
    if disk == STORING:
        (disk.backstore / "attrib/emulate_tpu").write_text("1")


@contextmanager
def backstores(disks: Sequence[Disk] = DISKS) -> Iterator[None]:
    """The disks that both targets export."""
    if loaded := loaded_targets():
        raise BenchError(f"{loaded[0]} is loaded and may be in use; unload it first")
    LOCAL.run(
        f"""modprobe null_blk nr_devices=0
        modprobe -a target_core_iblock target_core_file
        mountpoint -q {CONFIGFS} || mount -t configfs none {CONFIGFS}"""
    )
    with ExitStack() as undo:
        for parent in {disk.backstore.parent for disk in disks}:
            if not parent.exists():
                mkdir(undo, parent)
        for disk in disks:
            _add_disk(undo, disk)
        yield


def fill_cache() -> None:
    Path("/dev", DISKS[LUNS["cached"]].device).read_bytes()


def commands_served() -> int:
    """By the first four LUNs. Under load, reading 256 counters would outlast a job."""
    counters = FABRIC.glob("*/tpgt_1/lun/lun_[0-3]/statistics/scsi_tgt_port/in_cmds")
    return sum(int(counter.read_text()) for counter in counters)


@dataclass(frozen=True)
class Portal:
    """What an initiator needs in order to log in."""

    address: str
    guid: str


@contextmanager
def serve(
    module: str,
    link: Link,
    initiators: Iterable[str],
    luns: int = 1,
    disks: Sequence[Disk] = DISKS,
    use_srq: bool = False,
) -> Iterator[Portal]:
    """Serves the first `luns` disks, by default with `module`'s default settings."""
    with ExitStack() as undo:
        load(undo, module)
        mkdir(undo, FABRIC)
        if loaded_targets() != [module]:
            raise BenchError(f"{module} is not the only target that is loaded")

        listener = FABRIC / "discovery_auth/rdma_cm_port"
        listener.write_text(str(SERVICE_PORT))
        undo.callback(listener.write_text, "0")
        group = mkdir(undo, mkdir(undo, FABRIC / f"0x{link.gid}") / "tpgt_1")
        if use_srq:
            (group / "attrib/use_srq").write_text("1")
        acls = [mkdir(undo, group / "acls" / name) for name in initiators]
        for number, disk in enumerate(disks[:luns]):
            lun = group / f"lun/lun_{number}"
            _link(undo, lun, disk.backstore)
            for acl in acls:
                _link(undo, acl / lun.name, lun)
        (group / "enable").write_text("1")
        undo.callback((group / "enable").write_text, "0")

        guid = Path(f"/sys/module/{module}/parameters/srpt_service_guid").read_text()
        host = f"[{link.address}]" if ":" in link.address else link.address
        yield Portal(f"{host}:{SERVICE_PORT}", guid.strip().removeprefix("0x"))
