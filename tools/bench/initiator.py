# SPDX-License-Identifier: GPL-2.0
"""Drives the stock ib_srp initiator, by default with its own settings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from shlex import quote

from .shell import BenchError, Shell, wait_for
from .target import Portal


@dataclass(frozen=True)
class Sessions:
    disks: list[str]
    """Each session's, in the order of their LUNs."""
    login_seconds: float
    """For all of them, from the first request to the end of the last SCSI scan."""


class Initiator:
    def __init__(self, shell: Shell, device: str, port: int) -> None:
        self.shell = shell
        self._add_target = quote(
            f"/sys/class/infiniband_srp/srp-{device}-{port}/add_target"
        )
        gid = quote(f"/sys/class/infiniband/{device}/ports/{port}/gids/0")
        self._guid = shell.run(f"modprobe -a ib_srp sd_mod; cat {gid}").replace(
            ":", ""
        )[16:]

    def names(self, count: int) -> list[str]:
        """The ACLs that `count` sessions need."""
        return [f"0x{n + 1:016x}{self._guid}" for n in range(count)]

    @contextmanager
    def sessions(
        self, portal: Portal, count: int, luns: int = 1, queue_size: int = 0
    ) -> Iterator[Sessions]:
        """Logs in `count` times, one after another, and out again at the end."""
        # The disks get written to, so they must all be the benchmark's own.
        if self._hosts(portal):
            raise BenchError(
                f"the initiator already has logins to {portal.guid}; delete them"
            )
        options = f"id_ext={portal.guid},ioc_guid={portal.guid},dest={portal.address}"
        if queue_size:
            options += f",queue_size={queue_size}"
        logins = "\n".join(
            f"echo {quote(f'{options},initiator_ext={n + 1:016x}')} >{self._add_target}"
            for n in range(count)
        )
        try:
            # Starting `date` would take longer than a login, and less evenly.
            now = "echo ${EPOCHREALTIME/,/.}"
            start, end = self.shell.run(f"{now}\n{logins}\n{now}").split()
            hosts = self._hosts(portal)
            wait_for("the disks", lambda: len(self._disks(hosts)) == count * luns, 0.05)
            yield Sessions(self._disks(hosts), float(end) - float(start))
        finally:
            self._log_out(self._hosts(portal))

    def discard_with_unmap(self, disk: str) -> None:
        """sd would use WRITE SAME."""
        device = f"/sys/block/{disk.removeprefix('/dev/')}/device"
        self.shell.run(f"echo unmap | tee {device}/scsi_disk/*/provisioning_mode")

    def pass_straight(self, disks: Sequence[str]) -> None:
        """Has each I/O reach the target at once and by itself: no scheduler, and no merges."""
        names = " ".join(disk.removeprefix("/dev/") for disk in disks)
        self.shell.run(
            f"for d in {names}; do cd /sys/block/$d/queue; "
            "echo none >scheduler; echo 2 >nomerges; done"
        )

    @contextmanager
    def without_immediate_data(self) -> Iterator[None]:
        """For the logins that are made meanwhile."""
        file = "/sys/module/ib_srp/parameters/use_imm_data"
        before = self.shell.run(f"cat {file}; echo 0 >{file}")
        try:
            yield
        finally:
            self.shell.run(f"echo {before} >{file}")

    def _hosts(self, portal: Portal) -> list[int]:
        files = self.shell.run(
            f"grep -slx 0x{portal.guid} /sys/class/scsi_host/*/id_ext || :"
        )
        return sorted(
            int(name.split("/")[4].removeprefix("host")) for name in files.split()
        )

    def _disks(self, hosts: list[int]) -> list[str]:
        patterns = " ".join(
            f"/sys/class/scsi_device/{n}:0:0:*/device/block/*" for n in hosts
        )
        return self.shell.run(
            f'for d in {patterns}; do d="/dev/${{d##*/}}"; [ ! -b "$d" ] || echo "$d"; done'
        ).split()

    def _log_out(self, hosts: list[int]) -> None:
        numbers = " ".join(map(str, hosts))
        self.shell.run(
            f"for n in {numbers}; do echo 1 >/sys/class/srp_remote_ports/port-$n:1/delete; done"
        )
        left = f"for n in {numbers}; do [ ! -e /sys/class/scsi_host/host$n ] || echo $n; done"
        wait_for("the logouts", lambda: not self.shell.run(left), 0.05)
