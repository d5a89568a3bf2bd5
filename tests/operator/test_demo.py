import re
import subprocess
import sys

from tests.operator.helpers import COUNTER
from tests.support.ports import reserved_ports
from tests.support.stack import clean_environment


def test_the_demo_counts_to_four():
    with reserved_ports() as port:
        command = [sys.executable, "-m", "examples.demo_counter", str(port)]
        done = subprocess.run(command, cwd=COUNTER.parents[1], env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"-> (\d)|(gone)", done.stdout) == [("1", ""), ("2", ""), ("", "gone"), ("3", ""), ("4", "")]
