"""The official SDKs, unchanged, in a sandbox."""

import json
import tarfile
import time
from importlib.util import cache_from_source
from pathlib import Path

from examples.sdk_archive import files_of
from tests.models.provider import Reply, ScriptedProvider, rate_limited
from tests.models.rig import KEY, Rig, printed
from tests.models.sdk_agent import TIMEOUT
from tests.support.waiting import eventually

TEXT = "It is sunny in Tromsø today."
USED = {"prompt_tokens": 100, "completion_tokens": 20, "cached_tokens": 30}
# Each provider's package, and the requests and tokens that its agent has used when it is first held.
SDKS = {"anthropic": ("anthropic", 2, 240), "openai": ("openai", 5, 580), "google": ("google-genai", 2, 240)}
AGENT = ["sh", "-c", "test ! -e /sdk/agent.py || PYTHONPATH=/sdk exec python3 /sdk/agent.py"]


def install_sdk(task, package, archive):
    """Compiled modules stand in for their sources, which halves what every snapshot must hold."""
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
        for file in files_of([package]):
            compiled = Path(cache_from_source(file.locate())) if file.suffix == ".py" else None
            if compiled and compiled.exists():
                tar.add(compiled, f"{file}c")
            elif file.suffix != ".pyc":
                tar.add(file.locate(), str(file))
        tar.add(Path(__file__).with_name("sdk_agent.py"), "agent.py")
    task.stack.ax("cp", "-a", task.atespace, archive, f"{task.name}:/sdk.tar")
    task.sh("mkdir /sdk && tar -xf /sdk.tar -C /sdk && rm /sdk.tar")


def test_the_official_sdks_work_unchanged_and_outlast_a_spent_budget(stack, atespace, cleanup, tmp_path):
    limited = set()

    def script(call):
        asked = json.dumps(call.history)
        if "busy" in asked and call.api not in limited:
            limited.add(call.api)
            return rate_limited(0)
        return Reply(TEXT, [("weather", {"city": "Tromsø"})] if "tool" in asked else [], **USED)

    provider = cleanup.enter_context(ScriptedProvider(script, key=KEY))
    # Each is held before any is let go, so that their calls time out side by side.
    agents = {}
    for name, (package, requests, tokens) in SDKS.items():
        cleanup.callback(stack.empty, f"{atespace}-{name}")
        rig = Rig(stack, f"{atespace}-{name}", provider)
        rig.set_model("anthropic")
        task = rig.task("agent", AGENT)
        task.wait(phase="Completed")
        install_sdk(task, package, tmp_path / "sdk.tar")
        rig.set_model(name)
        eventually(lambda task=task, name=name: task.sh("echo $AX_MODEL") == name)
        rig.task("agent", AGENT, budget={"tokens": tokens})
        task.act("restart")

        eventually(lambda task=task: task.status.keys() & {"pendingApproval", "exitCode"})
        timed_out_at = time.monotonic() + TIMEOUT
        approval = rig.held(task)
        assert rig.pending() == [approval]
        assert task.status["usage"]["requests"] == requests
        agents[name] = rig, task, approval, timed_out_at, requests + 2

    for name, (rig, task, approval, timed_out_at, requests) in agents.items():
        eventually(lambda at=timed_out_at: time.monotonic() > at)
        rig.api("POST", f"approvals/{approval}/approve", {"tokens": 240})
        (second,) = eventually(rig.pending)
        rig.api("POST", f"approvals/{second}/deny", {"reason": "enough"})
        eventually(lambda task=task: "exitCode" in task.status)
        assert task.status["exitCode"] == 0, task.logs()
        eventually(lambda task=task, requests=requests: task.status["usage"]["requests"] >= requests)
        completions = requests - (name == "openai")  # An embedding has none, and nothing is cached for it.
        usage = {"requests": requests, "promptTokens": requests * 100}
        usage |= {"completionTokens": completions * 20, "cachedTokens": completions * 30}
        assert task.status["usage"] == usage, "perhaps a call that had timed out was paid for"

        got = {step: result for model, step, result in printed(task) if model == name}
        assert got.pop("plain") == TEXT
        assert got.pop("stream") == [TEXT, {"city": "Tromsø"}]
        assert got.pop("held") == [TEXT, TEXT, True]
        denial = got.pop("denied")
        assert all(words in denial for words in ("402", "the budget of task agent is spent", "(enough)")), denial
        others = {"openai": {"responses": [TEXT, "completed"], "embeddings": [0.5, -0.5]}}
        assert got == (others | {"google": {"limited": [429, "0"]}}).get(name, {})

    # What was used outlasts a restart. With no agent to run, it asks for nothing more.
    task.sh("rm /sdk/agent.py")
    task.act("restart")
    eventually(lambda: task.event_types().count("CommandExited") == 3)
    assert task.status["usage"] == usage
    assert len(provider.calls) == 15 + len(limited) == 18
    assert {call.key for call in provider.calls} == {KEY}
