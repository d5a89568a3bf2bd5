"""Tasks that create, call and await others."""

import json
import shlex

from tests.support.tasks import COUNTER, TaskHandle, shell_task
from tests.support.waiting import eventually

CHILDREN = "$AX_METADATA_URL/metadata/v1alpha1/ax/children"
SLOTS = 4
BOUNDS = {"ROOST_MAX_CHILDREN": "3", "ROOST_MAX_CHILD_DEPTH": "2"}


def create(child, query=""):
    return f"curl -sS {CHILDREN}{query} -d {shlex.quote(json.dumps(child))}"


def names(stack, atespace="default"):
    return [task["metadata"]["name"] for task in stack.api("GET", f"/v1/atespaces/{atespace}/tasks").json()["items"]]


def test_parents_that_fill_every_slot_still_finish(file_stack):
    stack = file_stack(slots=SLOTS, env=BOUNDS)
    parents = []
    for number in range(SLOTS):
        worker = {"name": f"worker-{number}", "spec": {"command": ["sh", "-c", f"echo result {number}; exit 4"]}}
        server = {"name": f"server-{number}", "spec": {"command": COUNTER, "suspend": True}}
        script = (
            f"mkfifo go; read _ < go; {create(server)} >/dev/null; "
            f"curl -sS {CHILDREN}/server-{number}/call/; "
            f"{create(worker, '?wait=true')} | grep -o '\"exitCode\": 4'; curl -sS {CHILDREN}/worker-{number}/logs"
        )
        parents.append(shell_task(stack, script, f"parent-{number}", allowChildren=True))
    for parent in parents:
        parent.ready()
    for parent in parents:
        parent.sh("until [ -p go ]; do sleep 0.1; done; echo > go")
    for number, parent in enumerate(parents):
        parent.wait(phase="Completed", timeout=240)
        assert parent.logs() == f'1\n"exitCode": 4\nresult {number}\n'
    assert any(event["type"] == "ActorCheckpointed" for parent in parents for event in parent.events())


def test_a_tree_is_bounded_shares_a_session_and_goes_with_its_root(file_stack):
    stack = file_stack(slots=SLOTS, env=BOUNDS)
    root = TaskHandle(stack, "root").apply(debug=True, allowChildren=True).ready()
    stranger = TaskHandle(stack, "stranger").apply(debug=True).ready()

    def ask(parent, name, **spec):
        answer = json.loads(parent.sh(create({"name": name, "spec": {"debug": True, "allowChildren": True} | spec})))
        return answer.get("code") or TaskHandle(stack, name)

    child = ask(root, "child")
    assert ask(root, "child").status["id"] == child.status["id"]
    grandchild = ask(child, "grandchild")
    assert (child.status["parent"], grandchild.status["parent"]) == ("root", "child")
    assert grandchild.status["sessionId"] == root.status["sessionId"]
    assert child.events()[0]["causality_id"] in {event["span_id"] for event in root.events()}
    assert ask(grandchild, "deeper") == "too_deep"
    assert ask(root, "stranger") == "already_exists"
    assert ask(root, "greedy", gateway={"name": "wide"}) == "beyond_parent"
    assert ask(stranger, "any") == "forbidden"
    assert "no child" in root.sh(f"curl -sS -X DELETE {CHILDREN}/stranger")
    ask(child, "third", suspend=True)
    assert ask(root, "fourth") == "too_many_children"

    root.sh(f"curl -fsS -X DELETE {CHILDREN}/child")
    eventually(lambda: names(stack) == ["root", "stranger"])
    assert ask(root, "fourth").name == "fourth"
    assert [each["metadata"]["name"] for each in json.loads(root.sh(f"curl -sS {CHILDREN}"))["items"]] == ["fourth"]
    root.delete()
    eventually(lambda: names(stack) == ["stranger"])
