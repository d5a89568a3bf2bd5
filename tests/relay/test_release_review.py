import asyncio
import json

import nats

from roost.client import Client
from tests.support.demos import output_of
from tests.support.nats_server import subscribe


async def test_the_demo_passes_its_checks_and_the_operators_nats_user_sees_its_session_live(stack, atespace):
    reader = await nats.connect(stack.env["NATS_URL"])
    try:
        sessions = await subscribe(reader, "roost.session.*")
        options = ("--dir", stack.dir, "--atespace", atespace)
        assert (await asyncio.to_thread(output_of, "release-review.demo", *options)).endswith("Every check passed.\n")

        async with await Client.connect(stack.server, stack.token, atespace) as client:
            trace = await client.trace("workflow/release")
        own = {each.span_id: each.type for each in trace.events if each.session_id == trace.session_id}
        assert set(own.values()) >= {"WorkflowStarted", "TaskForked", "ContractProposed", "MessageSent"}
        heard = {}
        while not heard.keys() >= own.keys():
            message = await sessions.next_msg(60)
            if message.subject == f"roost.session.{trace.session_id}":
                event = json.loads(message.data)
                heard[event["span_id"]] = event
    finally:
        await reader.close()
    assert {span: heard[span]["type"] for span in own} == own
    frames = [each for each in heard.values() if each["type"] == "MessageSent"]
    assert not [each for each in frames if "versions.py" in json.dumps(each)], "a frame's payload is not announced"
