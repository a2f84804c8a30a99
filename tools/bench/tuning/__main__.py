# SPDX-License-Identifier: GPL-2.0
"""Checks one experiment's results, and rewrites its part of the tuning guide."""

import sys
from pathlib import Path

from . import pacing, storm, streams

EXPERIMENTS = {
    "pacing": pacing.report,
    "storm": storm.report,
    "batch": streams.batch_report,
    "read_depth": streams.read_depth_report,
}


def main(name: str) -> int:
    report = EXPERIMENTS[name](Path("build/tuning") / name)
    Path("Documentation/tuning").mkdir(exist_ok=True)
    for file, text in report.files.items():
        (Path("Documentation/tuning") / file).write_text(text)
        if file.endswith(".inc"):
            print(text.partition("\n\n")[2])
    for claim, holds in report.claims.items():
        print("holds:" if holds else "DOES NOT HOLD:", claim)
    return 0 if all(report.claims.values()) else 1


sys.exit(main(sys.argv[1]))
