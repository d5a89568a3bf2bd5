"""`just bench`: every benchmark that has one of the project's targets, then their verdicts and a plot."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import extras, figures

RUNS = [
    ["wake", "30"],
    ["router"],
    ["workflows", "--timers=0"],
    ["relay", "--hub-only"],
    ["activations"],
    ["scale"],
    ["history"],
    ["heavy"],
    ["density"],  # Last, because the disk is still busy with its gigabytes afterwards.
]
_SECONDS_EACH = 1800


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="where to draw the results")
    plot = parser.parse_args().plot
    if plot:
        extras.install("matplotlib")
    failed = []
    with tempfile.NamedTemporaryFile("r") as records:
        for name, *arguments in RUNS:
            print("\n$ just bench", name, *arguments, flush=True)
            command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
            if subprocess.call(command, env=os.environ | {figures.RECORDS: records.name}, timeout=_SECONDS_EACH):
                failed.append(name)
        print("\nTargets")
        for record in map(json.loads, records):
            if "value" in record:
                print(figures.verdict(**record))
        if failed:
            sys.exit(f"These did not finish: {', '.join(failed)}")
        if plot:
            subprocess.run([extras.PYTHON, "-m", "benchmarks.plot", records.name, plot], check=True, timeout=120)


if __name__ == "__main__":
    main()
