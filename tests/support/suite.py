"""Runs the tests side by side. A few that fail get one more try, alone, and are named whatever comes of it.

Real servers with leases and idle timers share a machine that can stall for seconds. A test that needs its second try
has a race, in itself or in Roost, that is still to be found.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

WORKERS = 3
"""For two cores: a test waits, for a lease or a timer, about a third of its time."""
MAX_SECOND_TRIES = 3
FAILED = Path(".pytest_cache/v/cache/lastfailed")


def run(*arguments):
    return subprocess.call([sys.executable, "-m", "pytest", *arguments])


def main(arguments):
    code = run("--numprocesses", str(WORKERS), "--cache-clear", *arguments)
    if code != pytest.ExitCode.TESTS_FAILED or arguments:  # Some arguments, such as -x, leave tests unrun.
        return code
    failed = list(json.loads(FAILED.read_text()))
    if not 0 < len(failed) <= MAX_SECOND_TRIES:
        return code
    code = run(*failed)
    print("Failed twice, or some of them did:" if code else "FLAKY: passed only at a second try:", *failed, sep="\n  ")
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
