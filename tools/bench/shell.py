# SPDX-License-Identifier: GPL-2.0
"""Runs shell scripts on this host or another, and waits for conditions."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class BenchError(Exception):
    """A failure whose message is meant for the operator."""


@dataclass
class Job:
    """A script that has been started."""

    script: str
    process: "subprocess.Popen[str]"

    def line(self) -> str:
        """Waits for the script's next line."""
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return line.strip()
        self.output()
        raise BenchError(f"this ended early: {self.script}")

    def output(self) -> str:
        """Waits for the script, which must succeed."""
        out, err = self.process.communicate()
        if self.process.returncode:
            raise BenchError(f"this failed: {self.script}\n{out}{err}".strip())
        return out


@dataclass(frozen=True)
class Shell:
    """A host, reached by putting `prefix` (such as `ssh HOST`) before `bash`."""

    prefix: tuple[str, ...] = ()

    @contextmanager
    def start(self, script: str) -> Iterator[Job]:
        # Standard input needs no quoting, whereas ssh splits arguments again.
        with subprocess.Popen(
            [*self.prefix, "bash", "-e"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            assert process.stdin
            process.stdin.write(f"{{\n{script}\n}} </dev/null; exit\n")
            process.stdin.flush()
            yield Job(script, process)

    def run(self, script: str) -> str:
        with self.start(script) as job:
            return job.output().strip()


LOCAL = Shell()


def wait_for(what: str, done: Callable[[], bool], interval: float = 0.005) -> None:
    deadline = time.monotonic() + 120
    while not done():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting for {what}")
        time.sleep(interval)
