"""The CPU features that a snapshot's programs may have come to rely on."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

# Only instructions. x86's other flags come and go with kernels and microcode, and would strand sleepers.
_X86_INSTRUCTIONS = re.compile(
    r"avx.*|amx.*|sse.*|ssse3|pni|bmi\d|fma4?|aes|vaes|sha_ni|xsave|v?pclmul.*|gfni|adx|f16c|rdrand|rdseed|popcnt|movbe|abm"
)


@cache
def features() -> list[str]:
    line = re.search(r"^(flags|Features)\s*:(.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    assert line is not None
    return sorted(flag for flag in line[2].split() if line[1] == "Features" or _X86_INSTRUCTIONS.fullmatch(flag))


def fingerprint(of: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(of).encode()).hexdigest()[:12]


def lacking(needed: Iterable[str]) -> list[str]:
    return sorted(set(needed) - set(features()))
