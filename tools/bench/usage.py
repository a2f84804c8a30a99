# SPDX-License-Identifier: GPL-2.0
"""How much CPU time and kernel memory this host is using."""

import os
import time
from contextlib import suppress
from pathlib import Path


class CpuMeter:
    """Counts from its creation."""

    def __init__(self) -> None:
        self._idle = self._idle_seconds()
        self._start = time.monotonic()

    def read(self) -> tuple[float, float]:
        """The seconds that passed, and the CPU seconds spent in them."""
        elapsed = time.monotonic() - self._start
        return elapsed, elapsed * (os.cpu_count() or 1) - (
            self._idle_seconds() - self._idle
        )

    @staticmethod
    def _idle_seconds() -> float:
        idle, iowait = Path("/proc/stat").read_text().split(maxsplit=6)[4:6]
        return (int(idle) + int(iowait)) / os.sysconf("SC_CLK_TCK")


def kernel_memory_kib() -> int:
    """Memory that is neither free, nor a process's, nor a cache of files."""
    # Lets grace periods end and lazy frees happen.
    time.sleep(1)
    for cache in Path("/sys/kernel/slab").glob("*/shrink"):
        if not cache.parent.is_symlink():
            with suppress(OSError):
                cache.write_text("1")
    Path("/proc/sys/vm/stat_refresh").write_text("1")

    zones = (line.split() for line in Path("/proc/zoneinfo").read_text().splitlines())
    free_on_cpus = sum(int(line[1]) for line in zones if line[:1] == ["count:"])
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    info = {line[0].rstrip(":"): int(line[1]) for line in lines}
    others = ("MemFree", "Buffers", "Cached", "AnonPages", "PageTables", "SReclaimable")
    page_kib = os.sysconf("SC_PAGE_SIZE") // 1024
    return (
        info["MemTotal"] - sum(info[name] for name in others) - free_on_cpus * page_kib
    )
