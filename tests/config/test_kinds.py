"""The four kinds through `ax`, the SDK and the API."""

import pytest

from roost.client import Client
from roost_domain.config.model import Model
from roost_domain.errors import NotFoundError, UnavailableError
from roost_domain.manifests import parse_manifest
from tests.support.tasks import shell_task
from tests.support.waiting import eventually

LABELS = ["task.ax.io/agent", "workspace.ax.io/code", "gateway.ax.io/outside", "model.ax.io/smart", "secret.ax.io/keys"]


@pytest.fixture
async def client(stack, atespace):
    async with await Client.connect(stack.server, stack.token, atespace) as connected:
        yield connected


def put(stack, atespace, plural, name, **fields):
    answer = stack.api("PUT", f"/v1/atespaces/{atespace}/{plural}/{name}", {"metadata": {"name": name}, **fields})
    assert answer.status in (200, 201), answer.text
    return answer.json()


def test_ax_applies_shows_and_deletes_every_kind(stack, atespace, all_kinds):
    def ax(*words, input=None):
        return stack.ax(*words, "-a", atespace, input=input).stdout

    assert ax("apply", "-f", all_kinds).splitlines() == [f"{label} created" for label in LABELS]
    hosts = "git.test:443,search.task.internal"
    tables = {
        "workspaces": f"NAME ATESPACE GIT-REPOS MCP-SERVERS code {atespace} 2 1",
        "gateways": f"NAME ATESPACE LISTENERS EGRESS-HOSTS outside {atespace} 3000/HTTP {hosts}",
        "models": f"NAME ATESPACE PROVIDER MODEL smart {atespace} anthropic scripted-1",
        "secrets": f"NAME ATESPACE KEYS keys {atespace} git,model",
    }
    assert {kind: " ".join(ax("get", kind).split()) for kind in tables} == tables
    details = ["notes/AGENTS.md", "Bearer <key git of secret keys>", "maxTokens=1024", "Keys:"]
    for label, detail in zip(LABELS[1:], details, strict=True):
        described = ax("describe", label)
        assert detail in described and "ConfigApplied" in described and "canary" not in described

    printed = "---\n".join(ax("get", label) for label in LABELS[1:])
    assert "canary" not in printed
    assert ax("apply", "-f", "-", input=printed).splitlines() == [f"{label} unchanged" for label in LABELS[1:]]
    # Had that wiped the Secret's values, they would now be `configured`.
    assert ax("apply", "-f", all_kinds).splitlines() == [f"{label} unchanged" for label in LABELS]
    assert ax("delete", "secrets", "-l", "team=red") == "secret.ax.io/keys deleted\n"
    assert stack.api("GET", f"/v1/atespaces/{atespace}/secrets").json() == {"items": []}


async def test_the_sdk_rehearses_lists_and_deletes_every_kind(client, all_kinds):
    source = all_kinds.read_text()
    rehearsed = await client.apply(source, dry_run=True)
    assert {each.result for each in rehearsed} == {"created"}
    assert rehearsed[0].warnings == []  # What the task names is in the same file.
    (alone,) = await client.apply(parse_manifest(source, atespace=client.atespace)[0], dry_run=True)
    assert "does not exist" in alone.warnings[0]
    assert await client.list_secrets() == []
    task, *configs = [each.resource for each in await client.apply(source)]
    assert max(each.metadata.creation_timestamp for each in configs) < task.metadata.creation_timestamp

    for dry_run in (True, False):
        changed = await client.apply(source.replace("team: red", "team: blue"), dry_run=dry_run)
        assert {each.result for each in changed} == {"configured"}
    assert changed[-1].resource.status == configs[-1].status and changed[-1].resource.values is None

    for applied in changed[1:]:
        kind, name = applied.resource.kind.lower(), applied.resource.metadata.name
        get, listed = getattr(client, f"get_{kind}"), getattr(client, f"list_{kind}s")
        assert [await get(name)] == await listed(selector="team=blue") == [applied.resource]
        assert await listed(selector="team=red") == [] and applied.resource in await listed(all_atespaces=True)
        assert [each.type for each in await getattr(client, f"list_{kind}_events")(name)] == ["ConfigApplied"] * 2
        await getattr(client, f"delete_{kind}")(name)
        with pytest.raises(NotFoundError, match=f"no {kind}"):
            await get(name)


async def test_what_was_written_before_a_failure_is_told(client, all_kinds, monkeypatch):
    real, told = client._put, []

    async def failing(resource, *, dry_run):
        if resource.kind == "Model" and not dry_run:
            raise UnavailableError("gone")
        return await real(resource, dry_run=dry_run)

    monkeypatch.setattr(client, "_put", failing)
    with pytest.raises(UnavailableError):
        await client.apply(parse_manifest(all_kinds.read_text(), atespace=client.atespace), on_applied=told.append)
    assert [each.resource.kind for each in told] == ["Workspace", "Gateway"] and await client.list_tasks() == []


async def test_a_number_that_becomes_a_boolean_is_a_change(client):
    models = [
        Model(metadata={"name": "m"}, spec={"provider": "google", "model": "m", "parameters": {"a": value}})
        for value in (1, True, True)
    ]
    assert [(await client.apply(each))[0].result for each in models] == ["created", "configured", "unchanged"]


def test_an_open_gateway_and_an_empty_secret_are_warned_of(stack, atespace):
    gateway = put(stack, atespace, "gateways", "open", spec={"egress": {"allowlist": {"hosts": [{"host": "*"}]}}})
    assert "any public address" in gateway["warnings"][0]
    assert "holds no values" in put(stack, atespace, "secrets", "empty")["warnings"][0]
    put(stack, atespace, "secrets", "empty", stringData={"a": "b"})
    assert put(stack, atespace, "secrets", "empty", data={})["resource"]["status"]["keys"] == []


def test_a_task_waits_for_each_thing_that_it_names_and_then_gets_its_secret(stack, atespace):
    script = """echo "got $TOKEN" | tr a-z A-Z; exec python3 -c '
import os, time, urllib.request
print(urllib.request.urlopen(os.environ["AX_METADATA_URL"] + "/metadata/v1alpha1/ax/task").read(), "end", flush=True)
time.sleep(600)'"""
    task = shell_task(
        stack,
        script,
        atespace=atespace,
        env=[{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}}],
        workspaces=[{"name": "code"}],
        gateway={"name": "outside"},
        model={"name": "smart"},
    )
    steps = [
        ("Gateway 'outside' does not exist", "gateways", "outside", {}),
        ("Workspace 'code' does not exist", "workspaces", "code", {}),
        (
            "Model 'smart' does not exist",
            "models",
            "smart",
            {"spec": {"provider": "openai", "model": "m", "endpoint": "http://llm.test"}},
        ),
        ("Secret 'keys' does not exist", "secrets", "keys", {"stringData": {"other": "x"}}),
        ("Secret 'keys' has no key 'token'", "secrets", "keys", {"stringData": {"token": "canary-5e1d"}}),
    ]
    for reason, plural, name, fields in steps:
        eventually(lambda reason=reason: reason in task.condition().get("message", ""))
        assert (task.status["phase"], task.condition()["reason"]) == ("Pending", "MissingReference")
        if plural == "gateways":
            assert task.condition("GatewayReady")["status"] == "False"
        put(stack, atespace, plural, name, **fields)

    task.ready()
    assert task.condition("GatewayReady")["status"] == "True"
    eventually(lambda: "end\n" in task.logs())
    assert "GOT CANARY-5E1D" in task.logs() and "secretKeyRef" in task.logs()
    assert "canary-5e1d" not in f"{task.logs()} {task.events()} {task.status} {stack.log('worker-0')}"
