"""The goal's agent, in real sandboxes, on a scripted provider."""

import json

import pytest

from tests.models.provider import Reply, ScriptedProvider

KEY = "sk-goal"


def shell(command, **more):
    return Reply(tools=[("shell", {"command": command} | more)])


def finish(success, summary):
    return Reply(tools=[("finish", {"success": success, "summary": summary})])


@pytest.fixture
def serve(space, cleanup):
    space.workspace(commands=["echo from commands > made"])
    space.secret("key", value=KEY)

    def model(name, script, provider="anthropic", **parameters):
        server = cleanup.enter_context(ScriptedProvider(script, key=KEY))
        spec = {"provider": provider, "model": "m", "endpoint": server.endpoint(provider), "parameters": parameters}
        space.put("models", name, spec=spec | {"secretKey": {"name": "key", "key": "value"}})
        return server

    return model


def with_goal(space, name, model=None, **spec):
    spec |= {"model": {"name": model}} if model else {}
    return space.task(name, "echo ===; cat made", workspaces=[{"name": "w", "goal": "Install the tools"}], **spec)


def test_a_goal_is_carried_out_on_each_provider_with_the_models_parameters(space, serve):
    script = [shell("echo $((6 * 7))x; exit 7"), shell("echo by the agent >> made"), finish(True, "all set")]
    names = {"anthropic": "default-model", "openai": "openai", "google": "google"}
    servers = {each: serve(name, script, each, maxTokens=321, temperature=0.5) for each, name in names.items()}
    tasks = {each: with_goal(space, each, None if each == "anthropic" else each) for each in names}

    for provider, task in tasks.items():
        assert space.output(task) == "from commands\nby the agent"
        assert "[setup] goal: $ echo $((6 * 7))x; exit 7\n42x\n[setup] goal: exit code 7\n" in task.logs()
        first, second, _ = servers[provider].calls
        assert "Install the tools" in json.dumps(first.history)
        assert "exit code 7\\n42x" in json.dumps(second.history[-1])
        settings = first.body.get("generationConfig", first.body)
        assert settings["maxOutputTokens" if provider == "google" else "max_tokens"] == 321
        assert settings["temperature"] == 0.5
        assert task.status["usage"]["promptTokens"] == 30

    again = with_goal(space, "again", "openai")
    assert space.output(again) == "from commands\nby the agent"
    assert len(servers["openai"].calls) == 3


def test_the_model_is_shown_no_part_of_a_secret_variable(space, serve):
    server = serve("default-model", [shell('echo "<$LONG>" | tr -d "\\n"'), finish(True, "done")])
    space.secret("tokens", short="hunter2", long="hunter2-and-more\n")
    refs = {name.upper(): {"secretKeyRef": {"name": "tokens", "key": name}} for name in ("short", "long")}
    space.output(with_goal(space, "masked", env=[{"name": name, "valueFrom": ref} for name, ref in refs.items()]))
    assert "exit code 0\\n<***>" in json.dumps(server.calls[1].history[-1])


def test_a_goal_that_is_not_reached_fails_the_set_up_with_the_cause(space, serve):
    serve("gives-up", [shell("sleep 600", timeout=0.1), finish(False, "there is no compiler")])
    serve("slow", [shell("sleep 600")])
    serve("talks", [Reply("I would rather not")])
    serve("refuses", [Reply("no such model", status=400)])
    short = [{"name": "AX_BOOTSTRAP_TIMEOUT", "value": "1.5s"}]
    causes = {
        "the model gave up: there is no compiler": with_goal(space, "gives-up", "gives-up"),
        "not reached within 1.5s": with_goal(space, "slow", "slow", env=short),
        "I would rather not": with_goal(space, "talks", "talks"),
        "no such model": with_goal(space, "refuses", "refuses"),
        "apply one named default-model": with_goal(space, "no-model"),
    }
    for cause, task in causes.items():
        message = space.failure(task)
        assert message.startswith("w: goal failed: ")
        assert cause in message
        assert "===" not in task.logs()


def test_a_goal_that_was_not_declared_reached_is_a_warning_and_is_not_shared(space, serve):
    server = serve("default-model", lambda call: Reply("Done.") if call.turn else shell("true"))
    for name in ("first", "second"):
        task = with_goal(space, name)
        assert space.output(task) == "from commands"
        assert "without saying that it was reached" in task.condition("WorkspaceReady")["message"]
    assert [call.turn for call in server.calls] == [0, 1, 2, 0, 1, 2]
