"""What other Linux distributions call Roost's packages. Only advice comes of this: nothing here is run."""

import platform
from collections.abc import Iterable
from dataclasses import dataclass, field

from roost_cli.operator.machine.programs import is_root


@dataclass(frozen=True)
class Family:
    installer: str
    renamed: dict[str, str | None] = field(default_factory=dict)
    """By Debian's name. None for one that is not packaged."""

    def command(self, packages: Iterable[str]) -> str:
        names = sorted({name for each in packages if (name := self.renamed.get(each, each))})
        return f"{'' if is_root() else 'sudo '}{self.installer} {' '.join(names)}"

    def has(self, package: str) -> bool:
        return self.renamed.get(package, package) is not None


_RPM: dict[str, str | None] = {"mount": "util-linux", "postgresql": "postgresql-server"}
_DNF = Family("dnf install", _RPM | {"iproute2": "iproute", "umoci": None})
_FAMILIES = {
    "arch": Family("pacman -S --needed", {"mount": "util-linux"}),
    "debian": Family("apt-get install"),
    "fedora": _DNF,
    "rhel": _DNF,
    "suse": Family("zypper install", _RPM),
    "ubuntu": Family("apt-get install"),
}


def ids() -> list[str]:
    """This distribution's id, and then those of the ones that it is like."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return ["linux"]
    return [release["ID"], *release.get("ID_LIKE", "").split()]


def family() -> Family | None:
    return next((_FAMILIES[each] for each in ids() if each in _FAMILIES), None)
