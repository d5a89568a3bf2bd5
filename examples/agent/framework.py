"""Brings the OpenAI Agents SDK into a sandbox without a network, from the environment that runs the demo."""

import sys
import tarfile
from pathlib import Path

from examples.harness import Failure
from examples.sdk_archive import files_of

ARCHIVE = "/tmp/framework.tar"
COPIED = "/tmp/copied"
COMMAND = [
    "sh",
    "-c",
    f"until [ -e {COPIED} ]; do sleep 0.2; done; tar -xf {ARCHIVE} -C .agent && "
    "exec python .agent/framework_agent.py 'Make the tests pass.'",
]


def pack(archive: Path) -> None:
    if sys.version_info[:2] != (3, 11):
        raise Failure("--framework copies compiled packages into an image with Python 3.11; run it with Python 3.11.")
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(Path(__file__).with_name("framework_agent.py"), "framework_agent.py")
        for file in files_of(["openai-agents"]):
            if Path(file.locate()).exists():
                tar.add(file.locate(), str(file))
