# SPDX-License-Identifier: GPL-2.0
"""The I/O workloads, and fio's account of them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from shlex import quote

from .shell import BenchError, Job, Shell, wait_for
from .target import commands_served


@dataclass(frozen=True)
class Workload:
    direction: str
    size: str
    depth: int
    profiled: int = 0
    """The length of its profile, in timed runs."""
    kind: str = ""
    """`sequential`, or the disk of `target.DISKS` that it runs on if not the first."""

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.direction}-{self.size}-{self.depth}".lstrip("-")


WORKLOADS = [
    *(
        Workload(direction, size, depth, profiled)
        for size, depth, profiled in (
            ("4k", 1, 0),
            ("4k", 32, 4),
            ("256k", 8, 2),
            ("1m", 4, 0),
        )
        for direction in ("read", "write")
    ),
    Workload("write", "4k", 32, kind="sequential"),
]
CACHED = [
    Workload(direction, "4k", depth, kind="cached")
    for depth in (1, 32)
    for direction in ("read", "write")
]
SLOW = Workload("read", "4k", 32, kind="slow")


@dataclass(frozen=True)
class Outcome:
    ios: int
    iops: float
    mib_per_s: float
    p50_us: float
    p99_us: float


def parse(output: str) -> list[Outcome]:
    """One outcome for each job."""
    outcomes = []
    for job in json.loads(output[output.index("{") :])["jobs"]:
        side = max(job["read"], job["write"], key=lambda side: side["total_ios"])
        if job["error"] or not side["total_ios"]:
            raise BenchError(
                f"fio job {job['jobname']} failed with error {job['error']}"
            )
        latency = side["lat_ns"]["percentile"]
        outcomes.append(
            Outcome(
                side["total_ios"],
                side["iops"],
                side["bw_bytes"] / 2**20,
                latency["50.000000"] / 1000,
                latency["99.000000"] / 1000,
            )
        )
    return outcomes


@contextmanager
def running(
    shell: Shell, jobs: Sequence[tuple[Workload, str]], seconds: float
) -> Iterator[Job]:
    """Starts each workload on its disk, and enters once commands reach the target."""
    command = (
        "fio --output-format=json --eta=never --thread --clocksource=clock_gettime"
        " --ioengine=libaio --direct=1 --norandommap --allow_file_create=0 --invalidate=0"
        " --disk_util=0 --lat_percentiles=1 --percentile_list=50:99"
        f" --time_based --runtime={round(seconds * 1000)}ms"
    )
    for work, disk in jobs:
        order = "" if work.kind == "sequential" else "rand"
        command += (
            f" --name={work.name} --filename={quote(disk)} --rw={order}{work.direction}"
            f" --bs={work.size} --iodepth={work.depth}"
            # The same blocks again would come from the target's page cache.
            f" --randrepeat={int(work != SLOW)}"
        )
    # Opening a disk sends a few commands too.
    flowing = commands_served() + 8 * len(jobs)
    with shell.start(command) as job:
        wait_for(
            "fio", lambda: commands_served() > flowing or job.process.poll() is not None
        )
        yield job


def run(
    shell: Shell, jobs: Sequence[tuple[Workload, str]], seconds: float
) -> list[Outcome]:
    with running(shell, jobs, seconds) as job:
        return parse(job.output())
