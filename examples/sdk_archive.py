"""Packs Roost's SDK for a sandbox that runs the default image, from what is installed here and with no network."""

import tarfile
from collections.abc import Iterable, Iterator
from importlib.metadata import PackagePath, distribution
from importlib.util import cache_from_source
from pathlib import Path

from packaging.requirements import Requirement

import roost
import roost_domain

NEEDS = ["aiohttp", "cronsim", "cryptography", "protobuf", "pydantic", "pyyaml", "rfc8785"]


def files_of(names: Iterable[str]) -> Iterator[PackagePath]:
    """Of these distributions and all that they need, as paths under site-packages."""
    seen, pending = set(), [(name, "") for name in names]
    while pending:
        name, extra = pending.pop()
        if ((found := distribution(name)).name, extra) not in seen:
            seen.add((found.name, extra))
            for needed in map(Requirement, found.requires or []):
                if not needed.marker or needed.marker.evaluate({"extra": extra}):
                    pending += [(needed.name, each) for each in ("", *needed.extras)]
            if not extra:
                yield from (each for each in found.files if each.parts[0] != ".." and "tests" not in each.parts)


def pack_sdk(archive: Path, program: Path, name: str) -> None:
    """A tar file in which `program`, as `name`, lies beside all that `roost.relay` imports."""
    files = {str(each): each.locate() for each in files_of(NEEDS)}
    for package in (Path(each.__file__).parent for each in (roost, roost_domain)):
        files |= {str(each.relative_to(package.parent)): each for each in package.rglob("*.py")}
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
        for inside, path in files.items():
            if inside.endswith((".py", ".so", "METADATA")) or ".so." in inside:
                tar.add(path, inside)
            if inside.endswith(".py") and (compiled := Path(cache_from_source(path))).exists():
                tar.add(compiled, cache_from_source(inside))
        tar.add(program, name)
