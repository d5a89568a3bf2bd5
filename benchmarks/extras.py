"""Packages that only benchmarks need. They get an environment of their own, so that they change none of Roost's."""

import subprocess
import sys
from pathlib import Path

HOME = Path(sys.prefix) / "extras"
PYTHON = HOME / "bin/python"


def install(*packages):
    if not PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME], check=True, timeout=120)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, *packages], check=True, timeout=600)
