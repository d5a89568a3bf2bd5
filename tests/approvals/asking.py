"""Agents that ask, and people who answer."""

import json

from tests.support.tasks import shell_task
from tests.support.waiting import eventually

URL = "$AX_METADATA_URL/metadata/v1alpha1/ax/approvals"


def curl(arguments="-d 'action=git push'"):
    return f"curl -s --fail-with-body {URL} {arguments}"


def agent(stack, name, atespace="default", arguments="-d 'action=git push'"):
    """Prints the answer, and exits as curl did."""
    return shell_task(stack, curl(arguments), name, atespace)


def awaited(task):
    return eventually(lambda: task.status.get("pendingApproval"))["id"]


def asleep(task):
    eventually(lambda: task.status.get("tier") in ("asleep", "elsewhere") and not task.sandboxes())


def answer(task):
    """The exit code of the task's curl, and the response."""
    eventually(lambda: task.status.get("exitCode") is not None)
    assert "pendingApproval" not in task.status
    return task.status["exitCode"], json.loads(eventually(task.logs))


def listed(stack, atespace="default", query=""):
    response = stack.api("GET", f"/v1/atespaces/{atespace}/approvals{query}")
    assert response.status == 200, response.text
    return {each["metadata"]["name"]: each for each in response.json()["items"]}
