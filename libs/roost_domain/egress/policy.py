"""Which hosts and ports a task may reach. Whatever no rule allows is denied.

A task has the hosts that its Workspaces and Models name, and its Gateway's list besides. If it names a Gateway that
does not exist, it has nothing. A name needs a rule for names, and an address a rule for addresses; `*` is both.
Other tasks are reached only by a rule that ends in `.task.internal`.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_network
from typing import Self
from urllib.parse import urlsplit

from roost_domain.config.bindings import Bindings
from roost_domain.config.checks import DNS_NAME, TASK_DOMAIN
from roost_domain.config.gateway import HeaderRule
from roost_domain.config.workspace import WorkspaceSpec
from roost_domain.egress.addresses import Address, Network, literal
from roost_domain.setup.mcp import OFFICIAL_REGISTRY
from roost_domain.tasks.spec import TaskSpec

_SCP_STYLE = re.compile(r"(?:[^@/:]+@)?([^@/:]+):(?!//)")
_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443, "ssh": 22, "git+ssh": 22, "git": 9418}


def canonical(host: str) -> str:
    """As DNS carries it: in lower case and ASCII, with no final dot."""
    host = host.strip().lower().removesuffix(".")
    with suppress(UnicodeError):
        return host.encode("idna").decode()
    return host


def matches(pattern: str, name: str) -> bool:
    """`*.example.com` stands for names at any depth below example.com, and not for example.com itself."""
    return pattern in ("*", name) or (pattern.startswith("*.") and name.endswith(pattern[1:]))


@dataclass(frozen=True)
class Rule:
    hosts: str | Network
    port: int | None = None
    headers: tuple[HeaderRule, ...] = ()

    @classmethod
    def of(cls, host: str, port: int | None = None, headers: tuple[HeaderRule, ...] = ()) -> Self:
        try:
            return cls(ip_network(host.strip(), strict=False), port or None, headers)
        except ValueError:
            return cls(canonical(host), port or None, headers)

    def covers(self, host: str | Address) -> bool:
        if not isinstance(host, str):
            return self.hosts == "*" if isinstance(self.hosts, str) else host in self.hosts
        if not isinstance(self.hosts, str) or (host.endswith(TASK_DOMAIN) and not self.hosts.endswith(TASK_DOMAIN)):
            return False
        return matches(self.hosts, host)

    @property
    def precision(self) -> tuple[int, bool]:
        if isinstance(self.hosts, str):
            return len(self.hosts) - 1 if self.hosts.startswith("*") else 256, self.port is not None
        return self.hosts.prefixlen, self.port is not None


@dataclass(frozen=True)
class Policy:
    """Its methods take a canonical name, or an address."""

    rules: tuple[Rule, ...] = ()
    gateway: str | None = None
    gateway_is_gone: bool = False

    @classmethod
    def of(cls, spec: TaskSpec, bindings: Bindings) -> Self:
        name = spec.gateway.name if spec.gateway else None
        if name and bindings.gateway is None:
            return cls((), name, gateway_is_gone=True)
        listed = bindings.gateway.hosts if bindings.gateway else []
        urls = [url for workspace in bindings.workspaces.values() for url in _urls(workspace)]
        urls += [model.base_url for model in (bindings.model, bindings.goal_model) if model]
        rules = [Rule.of(each.host, each.port, tuple(each.replace_headers)) for each in listed]
        return cls((*rules, *(Rule.of(*place) for place in map(place_of, urls) if place)), name)

    def allows(self, host: str, port: int | None) -> bool:
        """With no port: whether it allows any."""
        return any(self._rules_for(host, port))

    def lists(self, host: str, port: int) -> bool:
        """Whether more than `*` allows it."""
        return any(rule.hosts != "*" for rule in self._rules_for(host, port))

    def headers(self, host: str, port: int) -> list[HeaderRule]:
        """Where several rules set one header, the most precise wins."""
        rules = sorted(self._rules_for(host, port), key=lambda rule: rule.precision)
        return list({header.header.lower(): header for rule in rules for header in rule.headers}.values())

    @property
    def why_not(self) -> str:
        if self.gateway_is_gone:
            return f"the Gateway {self.gateway} does not exist"
        if self.gateway:
            return f"not on the allowlist of the Gateway {self.gateway}"
        return "the task has no Gateway; give it one that lists this host"

    def _rules_for(self, host: str, port: int | None) -> Iterator[Rule]:
        address = literal(host)
        if address is not None or DNS_NAME.fullmatch(host):
            wanted = host if address is None else address
            yield from (each for each in self.rules if each.covers(wanted) and (not port or each.port in (None, port)))


def place_of(url: str) -> tuple[str, int] | None:
    """The one host and port that a URL, or git's `user@host:path`, names. Never a pattern."""
    if scp := _SCP_STYLE.match(url.strip()):
        url = f"ssh://{scp[1]}"
    try:
        parts = urlsplit(url.strip())
        host, port = canonical(parts.hostname or ""), parts.port or _PORTS.get(parts.scheme)
    except ValueError:
        return None
    return (host, port) if port and (DNS_NAME.fullmatch(host) or literal(host) is not None) else None


def _urls(workspace: WorkspaceSpec) -> Iterator[str]:
    yield from (each.repo for each in workspace.git)
    if workspace.skills:
        yield from (each.project for each in workspace.skills.registries if each.project)
    if workspace.mcp:
        yield from (each.endpoint for each in workspace.mcp.servers if each.endpoint)
        for each in workspace.mcp.registries:
            yield each.project or (OFFICIAL_REGISTRY if each.provider == "mcp" else "")
