import uuid
from contextlib import ExitStack

import pytest

from roost.client import Client
from tests.support.stack import scratch_stack
from tests.workflows.stack_rig import Rig


@pytest.fixture(scope="package")
def battered_stack():
    """Shared by the tests that kill its processes. Each leaves it able to recover."""
    with scratch_stack(env={"ROOST_WORKFLOW_LEASE_SECONDS": "2"}) as stack:
        stack.up()
        yield stack


@pytest.fixture
async def rig(battered_stack, tmp_path):
    stack, atespace = battered_stack, f"test-{uuid.uuid4().hex[:10]}"
    stack.wait_healthy()
    logged = len(stack.log("workflows"))
    async with await Client.connect(stack.server, stack.token, atespace, retry_seconds=120) as client:
        with ExitStack() as exits:
            yield Rig(stack, client, tmp_path, exits)
    log = stack.log("workflows")[logged:]
    print(log[-8000:])
    stack.wait_healthy()
    stack.empty(atespace)
    assert "Traceback" not in log, log[log.find("Traceback") :][:4000]
