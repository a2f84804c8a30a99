# SPDX-License-Identifier: GPL-2.0
"""Records kernel call stacks with perf, and reads them back."""

import os
import re
import shutil
import subprocess
import tempfile
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .shell import BenchError


class Frame(NamedTuple):
    function: str
    module: str = ""


Stack = tuple[Frame, ...]
"""Innermost frame first. Empty for a sample of user space."""
Window = Callable[[], AbstractContextManager[None]]


@contextmanager
def record(output: Path, event: str, period: int) -> Iterator[Window]:
    """Gets perf ready. It samples every CPU inside the window that this yields."""
    # The output's own file system may be slow enough to show in the profile.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        data = f"{scratch}/perf.data"
        ack, ack_writer = os.pipe()
        command = (
            f"perf record --all-cpus -g --kernel-callchains -c {period} -m 32M"
            f" --no-buildid --no-buildid-cache --no-bpf-event --synth=no -o {data}"
            f" --delay=-1 --control=fd:0,{ack_writer}"
        )
        with (
            subprocess.Popen(
                [*command.split(), "--event", event],
                stdin=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[ack_writer],
                bufsize=0,
            ) as perf,
            open(ack, "rb", buffering=0) as acks,
        ):
            os.close(ack_writer)

            def tell(word: str) -> None:
                assert perf.stdin and perf.stderr
                perf.stdin.write(f"{word}\n".encode())
                if not acks.read(16):
                    raise BenchError(
                        f"perf record failed: {perf.stderr.read().decode()}"
                    )

            @contextmanager
            def window() -> Iterator[None]:
                tell("enable")
                yield
                tell("disable")

            tell("ping")
            try:
                yield window
            finally:
                tell("stop")
                perf.communicate()
        shutil.copyfile(data, output)


class Symbols:
    """A copy of /proc/kallsyms, which outlives the modules that it lists."""

    def __init__(self, kallsyms: str) -> None:
        # Of the many symbols few are looked up, so a line is taken apart only then.
        rows = re.findall(r"^(\w+) [tTwW] (?!__pfx_)(.*)", kallsyms, re.MULTILINE)
        table = sorted((int(address, 16), symbol) for address, symbol in rows)
        if not table or not table[-1][0]:
            raise BenchError(
                "/proc/kallsyms hides its addresses; lower kernel.kptr_restrict"
            )
        self._addresses = [address for address, _ in table]
        self._symbols = [symbol for _, symbol in table]

    def stack(self, addresses: tuple[int, ...]) -> Stack:
        # A return address may lie just past its function's end.
        places = (
            bisect_right(self._addresses, address - (depth > 0))
            for depth, address in enumerate(addresses)
        )
        return tuple(_frame(self._symbols[place - 1]) for place in places if place)


@cache
def _frame(symbol: str) -> Frame:
    name, _, module = symbol.partition("\t")
    plain = re.sub(r"\.(isra|constprop|part|cold|llvm)\b.*", "", name)
    return Frame(plain, module.strip("[]"))


def read(data: Path, symbols: Symbols) -> Counter[Stack]:
    """How often each stack was seen."""
    script = subprocess.run(
        ["perf", "script", "--force", "--fields=period,ip", "--input", data],
        capture_output=True,
        text=True,
        check=False,
    )
    if script.returncode:
        raise BenchError(f"perf script failed on {data}: {script.stderr}")
    stacks: Counter[Stack] = Counter()
    for sample, count in Counter(script.stdout.split("\n\n")).items():
        if words := sample.split():
            stacks[symbols.stack(tuple(int(word, 16) for word in words[1:]))] += count
    return stacks


def demangle(names: list[str]) -> list[str]:
    """Spells out Rust's symbols, without the crates' hashes."""
    if not shutil.which("c++filt"):
        return names
    text = subprocess.check_output(["c++filt"], input="\n".join(names), text=True)
    return re.sub(r"\[[0-9a-f]+\]", "", text).splitlines()
