"""The agent that carries out a binding's goal. Its loop and its key are in the worker; only its commands run inside.

A goal is reached when the model says so. Turns, time and the output that the model is shown are bounded.
"""

import asyncio

from roost_domain.errors import ConflictError, InvalidError, NotFoundError, TimedOutError
from roost_domain.setup.conversation import Call, Tool, converse
from roost_domain.setup.text import beginning, masked
from roost_domain.tasks.state import TaskState
from roost_domain.units import parse_seconds
from roost_worker.guests.stay import Stay
from roost_worker.models.calls import ModelCalls
from roost_worker.models.retries import ask_model
from roost_worker.setup.console import Console

_TIMEOUT = "AX_BOOTSTRAP_TIMEOUT"
_MAX_TURNS = 50
_MAX_CALLS = 16
"""In one turn."""
_SHOWN = 8000
_COMMAND_SECONDS = 300
_SYSTEM = """You prepare a workspace in a Linux sandbox, for a program that starts there when you are done.
The workspace is {directory}. Its repositories and files are in place, and some of the work may be done already.
Reach the user's goal with the `shell` tool, and check the result. Nobody can answer questions, and the network reaches
only hosts that have been allowed. End by calling `finish`, and say truthfully whether the goal was reached."""
_REMINDER = "Go on with `shell`, or call `finish` to say whether the goal was reached."
_TOOLS = [
    Tool(
        "shell",
        "Run a command with `sh -c` in the workspace, with no input. Gives its exit code and the end of its output.",
        {
            "type": "object",
            "properties": {
                "command": {"type": "string"},
                "timeout": {"type": "integer", "description": f"In seconds. The default is {_COMMAND_SECONDS}."},
            },
            "required": ["command"],
        },
    ),
    Tool(
        "finish",
        "End the work.",
        {
            "type": "object",
            "properties": {
                "success": {"type": "boolean", "description": "Whether the goal was reached."},
                "summary": {"type": "string", "description": "What was done, or what stands in the way."},
            },
            "required": ["success", "summary"],
        },
    ),
]


def _allowed_time(state: TaskState) -> tuple[str, float]:
    env = (state.image.env if state.image else {}) | {each.name: each.value for each in state.spec.env}
    text = env.get(_TIMEOUT) or "10m"
    try:
        return text, parse_seconds(text)
    except ValueError as error:
        raise InvalidError(f"{_TIMEOUT}: {error}") from None


class GoalAgent:
    def __init__(self, stay: Stay, console: Console, directory: str) -> None:
        self._stay = stay
        self._console = console
        self._directory = directory
        self._last_code: int | None = None

    async def reach(self, goal: str) -> bool:
        """Whether the model declared success, rather than just stopping after a command that went well."""
        text, seconds = _allowed_time(self._stay.state)
        try:
            async with asyncio.timeout(seconds):
                return await self._converse(goal)
        except TimeoutError:
            raise TimedOutError(f"not reached within {text}; raise {_TIMEOUT} in the task's env") from None

    async def _converse(self, goal: str) -> bool:
        if (model := self._stay.bindings.goal_model) is None:
            raise NotFoundError("there is no Model to carry it out; set spec.model, or apply one named default-model")
        conversation = converse(model, _SYSTEM.format(directory=self._directory), _TOOLS)
        conversation.say(goal)
        was_reminded = False
        for _ in range(_MAX_TURNS):
            turn = conversation.hear(await ask_model(self._stay.attendant(ModelCalls), model, *conversation.request()))
            if turn.text.strip():
                self._say(turn.text)
            if len(turn.calls) > _MAX_CALLS:
                raise ConflictError(f"the model asked for more than {_MAX_CALLS} commands at once")
            results = []
            for call in turn.calls:
                if call.name == "finish" and isinstance(call.arguments.get("success"), bool):
                    self._finish(call)
                    return True
                results.append((call, await self._perform(call)))
            if results:
                conversation.answer(results)
            elif not was_reminded:
                conversation.say(_REMINDER)
            elif self._last_code == 0 and turn.text.strip():
                return False
            else:
                raise ConflictError(f"the model stopped short ({turn.stop_reason}): {turn.text or 'it said nothing'}")
            was_reminded = not results
        raise ConflictError(f"not reached in {_MAX_TURNS} turns; move the known part of the work to `commands`")

    def _finish(self, call: Call) -> None:
        summary = str(call.arguments.get("summary") or "it gave no summary")
        if not call.arguments["success"]:
            raise ConflictError(f"the model gave up: {summary}")
        self._say(f"reached: {summary}")

    async def _perform(self, call: Call) -> str:
        command, timeout = call.arguments.get("command"), call.arguments.get("timeout")
        if call.name != "shell" or not isinstance(command, str):
            return "error: the tools are shell(command: string) and finish(success: boolean, summary: string)"
        seconds = timeout if isinstance(timeout, int | float) and 0 < timeout < 2**31 else _COMMAND_SECONDS
        self._say(f"$ {command}")
        try:
            async with asyncio.timeout(seconds):
                result = await self._console.shell(command.encode(errors="replace").decode(), self._directory)
        except TimeoutError:
            self._last_code = None
            self._say(f"stopped after {seconds} s")
            return f"stopped after {seconds} s; give a longer timeout, or start a server in the background"
        self._last_code = result.code
        if result.code:
            self._say(f"exit code {result.code}")
        output = masked(result.tail, self._console.hidden)
        return f"exit code {result.code}\n{'[...]' if len(output) > _SHOWN else ''}{output[-_SHOWN:]}"

    def _say(self, text: str) -> None:
        self._console.say(f"goal: {beginning(text, 2000, self._console.hidden)}")
