"""The demos, run as the Justfile runs them."""

import subprocess
import sys

from tests.support.ports import reserved_ports
from tests.support.stack import clean_environment
from tests.support.tasks import EXAMPLES


def output_of(module, *arguments):
    """Of a module under examples/, which must succeed."""
    command = [sys.executable, "-m", f"examples.{module}", *map(str, arguments)]
    done = subprocess.run(command, cwd=EXAMPLES.parent, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_demo(module, *arguments):
    """The same, for one that starts a stack of its own."""
    with reserved_ports() as port:
        return output_of(module, *arguments, "--port", port)
