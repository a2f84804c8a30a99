# SPDX-License-Identifier: GPL-2.0
"""Loads one of the targets on this host and exports a null_blk disk through it."""

import os
from collections.abc import Iterable, Iterator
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
BACKSTORE = CONFIGFS / "target/core/iblock_4791/bench"


def _mkdir(undo: ExitStack, path: Path) -> Path:
    path.mkdir()
    undo.callback(path.rmdir)
    return path


def _link(undo: ExitStack, directory: Path, to: Path) -> None:
    link = _mkdir(undo, directory) / "bench"
    link.symlink_to(to)
    undo.callback(link.unlink)


def _load(undo: ExitStack, module: str) -> None:
    """Prefers this checkout's build of a module to an installed one."""
    built = BUILD_DIR / f"{module}.ko"
    if built.exists():
        for needed in LOCAL.run(f"modinfo -F depends {quote(str(built))}").split(","):
            if not needed or Path("/sys/module", needed).exists():
                continue
            if needed == "rdma_cmx":
                _load(undo, needed)
            else:
                LOCAL.run(f"modprobe {needed}")
        LOCAL.run(f"insmod {quote(str(built))}")
    else:
        LOCAL.run(f"modprobe {module}")
    undo.callback(LOCAL.run, f"rmmod {module}")


def loaded_targets() -> list[str]:
    return [name for name in TARGETS if Path("/sys/module", name).exists()]


@contextmanager
def backstore() -> Iterator[None]:
    """The disk that both targets export. It stores nothing."""
    if loaded := loaded_targets():
        raise BenchError(f"{loaded[0]} is loaded and may be in use; unload it first")
    LOCAL.run(
        f"""modprobe null_blk nr_devices=0
        modprobe target_core_iblock
        mountpoint -q {CONFIGFS} || mount -t configfs none {CONFIGFS}"""
    )
    with ExitStack() as undo:
        (_mkdir(undo, CONFIGFS / "nullb/srpbench") / "power").write_text("1")
        _mkdir(undo, BACKSTORE.parent)
        (_mkdir(undo, BACKSTORE) / "control").write_text("udev_path=/dev/srpbench")
        (BACKSTORE / "enable").write_text("1")
        yield


def commands_served() -> int:
    return int((BACKSTORE / "statistics/scsi_lu/num_cmds").read_text())


@dataclass(frozen=True)
class Portal:
    """What an initiator needs in order to log in."""

    address: str
    guid: str


@contextmanager
def serve(module: str, link: Link, initiators: Iterable[str]) -> Iterator[Portal]:
    """Serves the backstore with `module`'s default settings."""
    with ExitStack() as undo:
        _load(undo, module)
        _mkdir(undo, FABRIC)
        if loaded_targets() != [module]:
            raise BenchError(f"{module} is not the only target that is loaded")

        listener = FABRIC / "discovery_auth/rdma_cm_port"
        listener.write_text(str(SERVICE_PORT))
        undo.callback(listener.write_text, "0")
        group = _mkdir(undo, _mkdir(undo, FABRIC / f"0x{link.gid}") / "tpgt_1")
        _link(undo, group / "lun/lun_0", BACKSTORE)
        for name in initiators:
            _link(
                undo, _mkdir(undo, group / "acls" / name) / "lun_0", group / "lun/lun_0"
            )
        (group / "enable").write_text("1")
        undo.callback((group / "enable").write_text, "0")

        guid = Path(f"/sys/module/{module}/parameters/srpt_service_guid").read_text()
        host = f"[{link.address}]" if ":" in link.address else link.address
        yield Portal(f"{host}:{SERVICE_PORT}", guid.strip().removeprefix("0x"))
