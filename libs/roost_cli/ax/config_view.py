"""How Workspaces, Gateways, Models, Secrets and Quotas are shown. On plain JSON, so that reading needs no pydantic."""

import json
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from roost_cli.ax.kind import Kind
from roost_cli.ax.output import Columns, Json, age, cell, with_age
from roost_domain.units import format_bytes

Details = dict[str, list[str]]
"""What `describe` shows: each heading with its lines."""

_SHOWN_IN_A_CELL = 4


def _at(resource: Json, *path: str) -> Any:
    """Whatever is left out reads as empty."""
    found: Any = resource
    for key in path:
        found = found.get(key, {})
    return found


def _few(words: Iterable[str]) -> str:
    found = list(words)
    more = len(found) - _SHOWN_IN_A_CELL
    return ",".join(found[:_SHOWN_IN_A_CELL] + [f"+{more}"] * (more > 0))


def _pairs(fields: Json) -> str:
    return " ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in fields.items()
        if value not in ("", [])
    )


def _labels(resource: Json) -> list[str]:
    return [f"{key}={value}" for key, value in sorted(resource["metadata"]["labels"].items())]


def _secret_key(ref: Json) -> str:
    return f"key {ref['key']} of secret {ref['name']}"


def _workspace(workspace: Json) -> Details:
    spec = workspace["spec"]
    return {
        "Git Repos": [_pairs(repo) for repo in spec["git"]],
        "Files": [f"{file['path']} ({len(file['content'].encode())} bytes)" for file in spec["files"]],
        "Skills Path": [_at(spec, "skills", "path") or ""],
        "Skill Registries": [_pairs(registry) for registry in _at(spec, "skills", "registries")],
        "MCP Servers": [_pairs(server) for server in _at(spec, "mcp", "servers")],
        "MCP Registries": [_pairs(registry) for registry in _at(spec, "mcp", "registries")],
        "Commands": [line for command in spec["commands"] for line in command.splitlines()],
    }


def _listener(listener: Json) -> str:
    return "/".join(str(part) for part in (listener["port"], listener.get("protocol")) if part)


def _host(rule: Json) -> str:
    host = f"[{rule['host']}]" if ":" in rule["host"] else rule["host"]
    return f"{host}:{rule['port']}" if rule.get("port") else str(rule["host"])


def _rules(gateway: Json) -> list[Json]:
    return list(_at(gateway, "spec", "egress", "allowlist", "hosts"))


def _gateway(gateway: Json) -> Details:
    hosts = []
    for rule in _rules(gateway):
        hosts.append(_host(rule))
        hosts += [
            f"  {each['header']}: {each['prefix']}<{_secret_key(each['secretKey'])}>" for each in rule["replaceHeaders"]
        ]
    return {"Listeners": [_pairs(each) for each in gateway["spec"]["listeners"]], "Egress Hosts": hosts}


def _model(model: Json) -> Details:
    spec = model["spec"]
    return {
        "Provider": [spec["provider"]],
        "Model": [spec["model"]],
        "Endpoint": [spec.get("endpoint", "")],
        "Secret Key": [_secret_key(spec["secretKey"])] if "secretKey" in spec else [],
        "Parameters": [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in spec["parameters"].items()],
    }


def _secret(secret: Json) -> Details:
    return {"Keys": secret["status"]["keys"], "Version": [secret["status"]["version"]]}


def _used(field: str, show: Callable[[int], str] = str) -> Callable[[Json], str]:
    return lambda quota: f"{show(quota['status']['used'][field])}/{quota['spec'].get(field, '-')}"


def _rate(quota: Json) -> str:
    spec = quota["spec"]
    burst = f" (burst {spec['requestBurst']})" if "requestBurst" in spec else ""
    return f"{spec['requestsPerSecond']:g}{burst}" if "requestsPerSecond" in spec else "-"


_QUOTA_COLUMNS: dict[str, Callable[[Json], str]] = {
    "TASKS": _used("tasks"),
    "SLOTS": _used("slots"),
    "SNAPSHOT-BYTES": _used("snapshotBytes", format_bytes),
    "REQUESTS/S": _rate,
}


def _quota(quota: Json) -> Details:
    headings = ("Tasks", "Slots", "Snapshot Bytes", "Requests/s")
    return {heading: [show(quota)] for heading, show in zip(headings, _QUOTA_COLUMNS.values(), strict=True)}


def _kind(singular: str, columns: Columns, details: Callable[[Json], Details]) -> Kind:
    def describe(resource: Json) -> list[str]:
        metadata = resource["metadata"]
        fields = {
            "Name": [metadata["name"]],
            "Atespace": [metadata["atespace"]],
            "Labels": _labels(resource),
            "Created": [with_age(metadata["creationTimestamp"])],
            **details(resource),
            "ID": [resource["status"]["id"]],
        }
        return [
            f"{'' if index else heading + ':':18}{cell(line) if line or not index else ''}".rstrip()
            for heading, lines in fields.items()
            for index, line in enumerate(lines or [""])
        ]

    return Kind(
        singular,
        f"{singular}s",
        {
            "NAME": lambda each: each["metadata"]["name"],
            "ATESPACE": lambda each: each["metadata"]["atespace"],
            **columns,
        },
        {
            "AGE": lambda each: age(each["metadata"]["creationTimestamp"]),
            "LABELS": lambda each: ",".join(_labels(each)),
        },
        describe=describe,
        delete=attrgetter(f"delete_{singular}"),
        select=attrgetter(f"list_{singular}s"),
    )


KINDS: tuple[Kind, ...] = (
    _kind(
        "workspace",
        {
            "GIT-REPOS": lambda workspace: len(workspace["spec"]["git"]),
            "MCP-SERVERS": lambda workspace: len(_at(workspace, "spec", "mcp", "servers")),
        },
        _workspace,
    ),
    _kind(
        "gateway",
        {
            "LISTENERS": lambda gateway: _few(map(_listener, gateway["spec"]["listeners"])),
            "EGRESS-HOSTS": lambda gateway: _few(map(_host, _rules(gateway))),
        },
        _gateway,
    ),
    _kind(
        "model",
        {"PROVIDER": lambda model: model["spec"]["provider"], "MODEL": lambda model: model["spec"]["model"]},
        _model,
    ),
    _kind("secret", {"KEYS": lambda secret: _few(secret["status"]["keys"])}, _secret),
    _kind("quota", _QUOTA_COLUMNS, _quota),
)
