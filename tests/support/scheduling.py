"""Which of pytest-xdist's workers runs which tests, and in what order."""

from pathlib import Path

from xdist.scheduler import LoadFileScheduling

ROOT = Path(__file__).parents[2]
# These go first, so that only short files are left at the end. The first three mostly wait, which spares chaos.
LONGEST = ["chaos", "relay", "models", "workflows", "tasks", "backup", "cluster", "console", "operator", "approvals"]
LONGEST += ["guards", "demo", "router", "storage", "egress", "quotas", "fleet", "install", "workspaces", "api", "trees"]


def area_of(nodeid):
    """Its directory under tests/."""
    return nodeid.partition("/")[2].partition("/")[0]


def turn_of(item):
    area = area_of(item.nodeid)
    return LONGEST.index(area) if area in LONGEST else len(LONGEST)


class ByPackage(LoadFileScheduling):
    """A directory with an `__init__.py` shares servers, so one worker runs all of it. Others go file by file."""

    def _split_scope(self, nodeid):
        area = area_of(nodeid)
        return area if (ROOT / "tests" / area / "__init__.py").exists() else super()._split_scope(nodeid)
