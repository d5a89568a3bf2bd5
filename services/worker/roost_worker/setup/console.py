"""A set-up's hands in the sandbox: programs, files and the task's log. All that comes back is a bounded claim.

Text reaches a program as an argument of its own, never inside a script.
"""

import asyncio
import codecs
import io
import tarfile
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from roost_domain.errors import ConflictError, NotFoundError, RoostError, TooLargeError, UnreachableError
from roost_domain.setup.text import ending
from roost_platform import frames
from roost_platform.background import Nudge, cancel
from roost_platform.tasks.tunnel import Tunnel
from roost_worker.guests import runner
from roost_worker.sandbox.runsc import Sandbox

_TAIL_BYTES = 64 * 1024
_EXCERPT = 1000
_LOGGED_BYTES = 2**20
"""For each program."""
_MAX_PENDING = 2 * _LOGGED_BYTES
_LOG_BATCH = 128 * 1024
_LOG_PAUSE_SECONDS = 0.02
_MAX_ANSWER_BYTES = 4 * 2**20
_FRAMES_PER_PAUSE = 256


@dataclass(frozen=True)
class Result:
    code: int
    tail: str
    """The end of its output."""
    answer: bytes
    """All of its standard output, if that was asked for."""


class Console:
    def __init__(self, sandbox: Sandbox, hidden: Iterable[str]) -> None:
        self.hidden = list(hidden)
        """Values that must not reach an event."""
        self._sandbox = sandbox
        self._pending = ""
        self._has_news = Nudge()
        self._is_closing = False

    @asynccontextmanager
    async def logging(self) -> AsyncIterator[None]:
        """The log is sent apart from the steps, so that nothing is awaited between a step's end and its record."""
        sending = asyncio.create_task(self._send_log())
        try:
            yield
        finally:
            self._is_closing = True
            self._has_news()
            try:
                current = asyncio.current_task()
                await asyncio.wait([sending], timeout=0.2 if current and current.cancelling() else 10)
            finally:
                await cancel(sending)

    def say(self, line: str) -> None:
        self._log(f"[setup] {line}\n")

    async def run(
        self, argv: list[str], cwd: str, env: Mapping[str, str] | None = None, *, answers: bool = False
    ) -> Result:
        """`cwd` is made if need be. With `answers`, standard output is returned and not logged."""
        tail, answer, size, last = b"", bytearray(), 0, "\n"
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async with self._session({"op": "exec", "argv": argv, "cwd": cwd, "env": dict(env or {})}) as session:
            session.send(b"")
            async for kind, data in session.output():
                if answers and kind == frames.Kind.STDOUT:
                    _keep(answer, data)
                    continue
                tail = (tail + data)[-_TAIL_BYTES:]
                if size < _LOGGED_BYTES:
                    text = decoder.decode(data)
                    self._log(text)
                    last = text[-1:] or last
                size += len(data)
        self._log("" if last == "\n" else "\n")
        if size > _LOGGED_BYTES:
            self.say(f"only the first MiB of these {size} bytes of output is shown")
        return Result(session.code, tail.decode(errors="replace"), bytes(answer))

    async def shell(self, script: str, cwd: str, *args: str, **options: Any) -> Result:
        return await self.run(["sh", "-c", "--", script, "sh", *args], cwd, **options)

    def check(self, result: Result, hint: str = "") -> Result:
        if result.code:
            output = ending(result.tail, _EXCERPT, self.hidden) or "no output"
            raise ConflictError(f"exit code {result.code}: {output}{hint and f'; {hint}'}")
        return result

    async def make_directory(self, path: str) -> None:
        """The runner does it on the way to starting a program, so the image need not have that program."""
        async with self._session({"op": "exec", "argv": ["true"], "cwd": path}) as session:
            async for _ in session.output():
                pass

    async def write(self, files: Mapping[str, bytes]) -> None:
        """By absolute path. One that starts with `#!` is executable."""
        for top in dict.fromkeys(path.lstrip("/").partition("/")[0] for path in files):
            archive = io.BytesIO()  # It may have only one top-level entry.
            with tarfile.open(fileobj=archive, mode="w") as tar:
                for path, content in files.items():
                    if path.lstrip("/").partition("/")[0] == top:
                        entry = tarfile.TarInfo(path.lstrip("/"))
                        entry.size, entry.mtime = len(content), int(time.time())
                        entry.mode = 0o755 if content.startswith(b"#!") else 0o644
                        tar.addfile(entry, io.BytesIO(content))
            async with self._session({"op": "write", "path": "/"}) as session:
                session.send(archive.getvalue())
                async for _ in session.output():
                    pass

    async def read(self, path: str) -> bytes:
        """A file that is not there is empty."""
        archive = bytearray()
        try:
            async with self._session({"op": "read", "path": path}) as session:
                async for _, data in session.output():
                    _keep(archive, data)
        except NotFoundError:
            return b""
        with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
            if (entry := tar.next()) and entry.type == tarfile.REGTYPE and (file := tar.extractfile(entry)):
                return file.read(_MAX_ANSWER_BYTES)
        raise ConflictError(f"{path} is not a file")

    @asynccontextmanager
    async def _session(self, operation: dict[str, Any]) -> AsyncIterator["_Session"]:
        """Leaving it early hangs up on the program."""
        _, link = await runner.begin(self._sandbox, operation | {"setup": True})
        try:
            yield _Session(link)
        except ConnectionError as error:
            raise UnreachableError(f"the runner in the sandbox broke off: {error}") from None
        finally:
            link.close()

    def _log(self, text: str) -> None:
        if text and len(self._pending) < _MAX_PENDING:
            self._pending += text
            self._has_news()

    async def _send_log(self) -> None:
        while self._pending or not self._is_closing:
            if not self._pending:
                await self._has_news.wait(None)
                continue
            text, self._pending = self._pending[:_LOG_BATCH], self._pending[_LOG_BATCH:]
            with suppress(RoostError):  # A runner that has gone fails the step.
                await runner.ask(self._sandbox, {"op": "log", "text": text.encode(errors="replace").decode()})
            if not self._is_closing:
                await asyncio.sleep(_LOG_PAUSE_SECONDS)


class _Session:
    def __init__(self, link: Tunnel) -> None:
        self.code = 0
        self._link = link

    def send(self, data: bytes) -> None:
        """All of the input."""
        for start in range(0, len(data), frames.MAX_PAYLOAD):
            self._link.writer.write(frames.frame(frames.Kind.STDIN, data[start : start + frames.MAX_PAYLOAD]))
        self._link.writer.write(frames.frame(frames.Kind.STDIN, b""))

    async def output(self) -> AsyncIterator[tuple[frames.Kind, bytes]]:
        while True:
            for _ in range(_FRAMES_PER_PAUSE):
                kind, payload = await frames.read_frame(self._link.reader)
                if kind == frames.Kind.CONTROL:
                    self._end(frames.parse_control(payload))
                    return
                yield kind, payload
            await asyncio.sleep(_LOG_PAUSE_SECONDS)  # A flood of output must not keep the worker busy.

    def _end(self, message: dict[str, Any]) -> None:
        if isinstance(refusal := message.get("error"), dict):
            raise ConflictError(runner.printable(refusal.get("message")))
        if type(code := message.get("exit")) is not int or not 0 <= code <= 255:
            raise frames.BadFrameError("it sent no exit code")
        self.code = code


def _keep(kept: bytearray, data: bytes) -> None:
    kept += data
    if len(kept) > _MAX_ANSWER_BYTES:
        raise TooLargeError(f"there is more than {_MAX_ANSWER_BYTES // 2**20} MiB to read")
