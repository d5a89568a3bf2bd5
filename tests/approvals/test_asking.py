"""Real sandboxes on the shared stack."""

import asyncio
import json
import shlex
from pathlib import Path

import pytest

from roost.client import Client
from roost_domain.errors import ConflictError, ForbiddenError
from roost_worker.metadata.questions import MAX_OPEN
from tests.approvals.asking import URL, agent, answer, asleep, awaited, curl, listed
from tests.support.tasks import TaskHandle, shell_task
from tests.support.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "claude-code"
CURL_REFUSED = 22


def test_an_agent_sleeps_until_a_person_decides_and_its_fork_asks_for_itself(stack, atespace):
    def ax(*args, **options):
        return stack.ax(*args, "-a", atespace, **options)

    question = {"action": "git push \x1b[2J\u202e", "details": {"diff": "one\nPhase: Approved\x07"}}
    task = agent(stack, "coder", atespace, f"--json {shlex.quote(json.dumps(question))}")
    first = awaited(task)
    asleep(task)
    assert task.status["phase"] == "Running"
    assert listed(stack, atespace)[first]["status"]["sessionId"] == task.status["sessionId"]

    table, described = ax("get", "approvals").stdout, ax("describe", "approval", first).stdout
    assert first in table
    assert "task/coder" in table
    assert r"git push \x1b[2J\u202e" in table
    assert "    | Phase: Approved\\x07\n" in described
    assert (table + described).replace("\n", "").isprintable()

    ax("fork", "coder", "copy")
    copy = TaskHandle(stack, "copy", atespace)
    second = awaited(copy)
    assert list(listed(stack, atespace)) == [first, second]

    assert (
        ax("approve", "task", "coder", "--reason", "fine", "--tokens", 5).stdout == f"approval.ax.io/{first} approved\n"
    )
    approved = {"id": first, "approved": True, "phase": "Approved", "decidedBy": "operator", "reason": "fine"}
    assert answer(task) == (0, approved)
    assert json.loads(ax("get", "approval", first, "-o", "json").stdout)["status"]["tokens"] == 5
    assert "waits for no approval" in ax("deny", "task", "coder", check=False).stderr
    assert list(listed(stack, atespace)) == [second]

    ax("deny", second, "--reason", "one is enough")
    code, denied = answer(copy)
    assert (code, denied["phase"], denied["reason"]) == (CURL_REFUSED, "Denied", "one is enough")
    assert first not in ax("get", "approvals").stdout
    assert first in ax("get", "approvals", "--all").stdout
    assert list(listed(stack, atespace, "?all=true")) == [first, second]


async def test_only_a_named_approver_decides_and_only_once(stack, atespace):
    named, other = (stack.new_token(["approve"], [atespace]) for _ in range(2))
    writer, stranger = stack.new_token(["write"]), stack.new_token(["approve"], ["elsewhere"])
    deciders = ",".join(each["name"] for each in (named, writer, stranger))
    task = agent(stack, "coder", atespace, f"-d action=deploy -d details=v2 -d deciders={deciders},operator")
    id = await asyncio.to_thread(awaited, task)

    for token, code in ((writer, "forbidden"), (stranger, "forbidden"), (other, "not_a_decider")):
        async with await Client.connect(stack.server, token["token"], atespace) as client:
            for decide in (client.approve, client.deny):
                with pytest.raises(ForbiddenError) as refusal:
                    await decide(id)
                assert refusal.value.code == code
    assert stack.api("GET", "/v1/approvals?all=true", token=stranger["token"]).json()["items"] == []

    async with await Client.connect(stack.server, named["token"], atespace) as client:
        (pending,) = await client.list_approvals(all_atespaces=True)
        assert (pending.spec.details, pending.status.waiting) == ({"text": "v2"}, ["coder"])
        decided = await client.approve(id, reason="go")
        assert await client.approve(id, reason="go") == decided == await client.get_approval(id)
        assert await client.list_approvals(all=True, task="coder") == [decided]
        with pytest.raises(ConflictError, match=f"already approved by {named['name']}"):
            await client.deny(id)
        events = await client.list_approval_events(id)
    assert [each.principal for each in events if each.type == "ApprovalDecided"] == [named["name"]]
    assert "already approved" in stack.ax("approve", id, "-a", atespace, check=False).stderr
    assert answer(task)[1]["decidedBy"] == named["name"]


def test_an_approval_ends_at_its_deadline_or_when_nobody_waits_any_more(stack, atespace):
    gone = f"{curl()} & until [ -e /tmp/enough ]; do sleep 0.1; done; kill $!; sleep infinity"
    quitter = shell_task(stack, gone, "quitter", atespace)
    late, doomed = agent(stack, "late", atespace, "-d action=x -d timeout=4s"), agent(stack, "doomed", atespace)
    abandoned = awaited(quitter)
    quitter.sh("touch /tmp/enough; while pgrep -x curl; do sleep 0.1; done")
    orphan = awaited(doomed)
    doomed.delete()

    code, expired = answer(late)
    assert (code, expired["approved"], expired["phase"]) == (CURL_REFUSED, False, "Expired")
    assert "expired at" in stack.ax("approve", expired["id"], "-a", atespace, check=False).stderr
    eventually(lambda: not listed(stack, atespace) and "pendingApproval" not in quitter.status)
    ended = {
        id: (each["status"]["phase"], each["status"]["reason"])
        for id, each in listed(stack, atespace, "?all=true").items()
    }
    assert ended[orphan] == ("Withdrawn", "its asker was deleted")
    assert ended[abandoned] == ("Withdrawn", "its asker stopped waiting")


def test_a_task_waits_for_several_approvals_up_to_a_bound(stack, atespace):
    status = f"curl -s -o /dev/null -w '%{{http_code}}\\n' {URL}"
    mistakes = f"{status}; {status} -d actoin=x; head -c 300000 /dev/zero | {status} --data-binary @-"
    script = f"{mistakes}; for n in $(seq {MAX_OPEN + 1}); do {status} -d action=$n & done; wait"
    task = shell_task(stack, script, "eager", atespace)
    eventually(
        lambda: task.logs().split() == ["405", "400", "413", "429"] and len(listed(stack, atespace)) == MAX_OPEN, 60
    )
    asleep(task)
    assert f"waits for {MAX_OPEN} approvals" in stack.ax("approve", "task/eager", "-a", atespace, check=False).stderr

    shown = awaited(task)
    stack.ax("deny", shown, "-a", atespace)
    eventually(lambda: task.logs().split()[4:] == ["403"])
    rest = listed(stack, atespace)
    assert awaited(task) in rest
    stack.ax("approve", *rest, "-a", atespace)
    task.wait(phase="Completed")
    assert task.logs().split()[5:] == ["200"] * (MAX_OPEN - 1)
    assert "pendingApproval" not in task.status


def test_the_claude_code_hook_allows_only_what_a_person_approved(stack, atespace):
    (rule,) = json.loads((EXAMPLE / "settings.json").read_text())["hooks"]["PreToolUse"]
    (hook,) = rule["hooks"]

    def call(command):
        tool = {"tool_name": "Bash", "tool_input": {"command": command, "description": "d"}, "tool_use_id": "toolu_1"}
        session = {"session_id": "abc", "transcript_path": "/tmp/t.jsonl", "cwd": "/tmp", "permission_mode": "default"}
        return json.dumps(session | {"hook_event_name": "PreToolUse"} | tool)

    def run(given, variables=""):
        command = f"printf %s {shlex.quote(given)} | {variables} sh -c {shlex.quote(hook['command'])}"
        return f'{command} >/tmp/out 2>/tmp/err; echo "$?|$(cat /tmp/out)|$(tail -1 /tmp/err)"'

    steps = [
        'mkdir -p /tmp/.claude/hooks; printf %s "$HOOK" >/tmp/.claude/hooks/ask_first.py',
        "export CLAUDE_PROJECT_DIR=/tmp",
        run(call("ls")),
        run("not JSON"),
        run(call("git push"), "CLAUDE_PROJECT_DIR=/absent"),
        run(call("git push"), "env -u AX_METADATA_URL"),
        run(call("git push " + "x" * 70_000)),
        run(call("git push origin main")),
        run(call("git push --force")),
    ]
    env = [{"name": "HOOK", "value": (EXAMPLE / "ask_first.py").read_text()}]
    task = shell_task(stack, "\n".join(steps), "claude", atespace, env=env)
    first = awaited(task)
    asleep(task)
    spec = listed(stack, atespace)[first]["spec"]
    assert (spec["action"], spec["details"]["cwd"]) == ("Bash: git push origin main", "/tmp")
    stack.ax("approve", first, "-a", atespace)
    (second,) = eventually(lambda: listed(stack, atespace))
    stack.ax("deny", second, "--reason", "never by force", "-a", atespace)
    task.wait(phase="Completed")

    unasked, *broken, allowed, denied = (line.split("|") for line in task.logs().splitlines())
    assert unasked == ["0", "", ""]
    assert [each[:2] for each in broken] == [["2", ""]] * 4
    assert "details are over 64 KiB" in broken[-1][2]
    assert allowed[0] == "0"
    assert json.loads(allowed[1])["hookSpecificOutput"] == {
        "hookEventName": "PreToolUse",
        "permissionDecision": "allow",
        "permissionDecisionReason": "Approved by operator",
    }
    assert denied == ["2", "", "Denied by operator: never by force"]
