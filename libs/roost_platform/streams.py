"""Reading and writing a JetStream stream without consumers."""

import base64
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import datetime
from math import inf
from time import monotonic
from typing import Any

from pydantic_core import from_json, to_json

from roost_domain.errors import RoostError, UnavailableError
from roost_platform.background import Nudge, persistently
from roost_platform.bus import TIMEOUT, Bus

_NO_LEADER = 10008
_NO_MESSAGE = 10037
_NO_STREAM = 10059
_WRONG_SEQUENCE = (10071, 10164)
_MAX_BATCH_BYTES = 4 * 2**20
_ELECTION_SECONDS = 3.8
"""NATS servers wait at least 4 s for a silent leader before they choose another."""


class SequenceConflictError(Exception):
    """The subject's last message is not the expected one."""


class JetStreamError(UnavailableError):
    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(f"JetStream refused: {error.get('description')}")
        self.number = error.get("err_code")


@dataclass(frozen=True, slots=True)
class Message:
    subject: str
    sequence: int
    data: bytes
    headers: dict[str, str]

    @property
    def source_sequence(self) -> int:
        """Of a copy: its sequence in the stream that it was copied from."""
        return int(self.headers["Nats-Stream-Source"].split()[1])


class Stream:
    """Holds the subjects `roost.<area>.>`, and announces each stored message, without its body, on `roost.stored.`."""

    def __init__(self, bus: Bus, area: str, name: str | None = None) -> None:
        self.bus = bus
        self.name = name or f"ROOST_{area.upper()}"
        self.prefix = f"roost.{area}"
        self._led_until = 0, 0.0
        """For which connection, and until when, the leader is known to be the only one."""

    async def ensure(self, **settings: Any) -> None:
        """Create the stream. One that exists keeps its settings, which may be the operator's."""
        config = {
            "name": self.name,
            "subjects": [f"{self.prefix}.>"],
            "storage": "file",
            "num_replicas": self.bus.replicas,
            "allow_direct": True,
            "republish": {"src": f"{self.prefix}.>", "dest": announced(f"{self.prefix}.>"), "headers_only": True},
            **settings,
        }

        async def attempt() -> None:
            if not await self.exists():
                await self._api("CREATE", config)

        await persistently(attempt)

    async def resize(self, max_bytes: int) -> None:
        """Change the bound on size, but never to below what is stored: JetStream would drop the oldest messages."""
        info = await persistently(lambda: self._api("INFO", {}))
        if info["state"]["bytes"] <= max_bytes != info["config"]["max_bytes"]:
            await self._api("UPDATE", info["config"] | {"max_bytes": max_bytes})

    async def copy_from(self, source: "Stream", kinds: Sequence[str] = ()) -> None:
        """Have JetStream copy the source's messages, or those of `kinds`, here: each once, under this prefix."""
        sources = (await persistently(lambda: self._api("INFO", {})))["config"].get("sources", [])
        if source.name not in [each["name"] for each in sources]:
            tails = [f"{kind}.>" for kind in kinds] or [">"]
            renamed = [{"src": f"{source.prefix}.{tail}", "dest": f"{self.prefix}.{tail}"} for tail in tails]
            await self.set_sources([*sources, {"name": source.name, "subject_transforms": renamed}])

    async def set_sources(self, sources: list[dict[str, Any]]) -> None:
        config = (await self._api("INFO", {}))["config"]
        if [each["name"] for each in config.get("sources", [])] != [each["name"] for each in sources]:
            await self._api("UPDATE", config | {"sources": sources})

    async def has_heard_sources(self, within_seconds: float) -> bool:
        """A source that has nothing to give says so once a second."""
        sources = (await self._api("INFO", {})).get("sources") or []
        return all(0 <= each.get("active", -1) < within_seconds * 10**9 for each in sources)

    async def exists(self) -> bool:
        try:
            await self._api("INFO", {})
        except JetStreamError as error:
            if error.number != _NO_STREAM:
                raise
            return False
        return True

    async def count_by_subject(self, subjects: str) -> tuple[dict[str, int], dict[str, Any]]:
        """How many messages each matching subject has, and the stream's info as of the last page of that."""
        counts: dict[str, int] = {}
        offset = 0
        while True:
            info = await self._api("INFO", {"subjects_filter": subjects, "offset": offset})
            counts |= (page := info["state"].get("subjects") or {})
            offset += len(page)
            if not page or offset >= info.get("total", 0):
                return counts, info

    async def size(self) -> int:
        return int((await self._api("INFO", {}))["state"]["bytes"])

    async def append(self, subject: str, data: bytes, headers: dict[str, str]) -> int:
        """Returns once the message is on disk. After UnavailableError it may be stored or not."""
        if len(data) + 1024 > self.bus.nats.max_payload:
            raise RoostError(f"a message of {len(data)} bytes is over the NATS server's max_payload; raise that")
        answer = await self._ask(subject, data, headers)
        if "error" not in answer:
            self.bus.nats.trust()
            return int(answer["seq"])
        if answer["error"].get("err_code") in _WRONG_SEQUENCE:
            raise SequenceConflictError
        raise JetStreamError(answer["error"])

    async def last(self, subject: str) -> Message | None:
        """Never stale: the stream's leader answers."""
        return await self._get({"last_by_subj": subject})

    async def next(self, subject: str, after: int) -> Message | None:
        """Never stale."""
        return await self._get({"seq": after + 1, "next_by_subj": subject})

    async def first_since(self, subject: str, time: datetime) -> Message | None:
        """Never stale. The time is by the server's clock."""
        return await self._get({"start_time": time.isoformat(), "next_by_subj": subject})

    async def last_sequence(self) -> int:
        return int((await self._from_leader())["state"]["last_seq"])

    async def read(self, subject: str, after: int, limit: int = 256) -> list[Message]:
        """The next few messages, in one request. On a cluster, the newest may be missing."""
        query = {"seq": after + 1, "next_by_subj": subject, "batch": limit, "max_bytes": _MAX_BATCH_BYTES}
        return await self._batch(query)

    async def read_on(self, subject: str, after: int, limit: int = 256) -> list[Message]:
        """As `read`, but empty only if there are no more: when a replica has none, the leader is asked."""
        if messages := await self.read(subject, after, limit):
            return messages
        return [message] if (message := await self.next(subject, after)) else []

    async def last_of_each(self, subject: str) -> list[Message]:
        """For up to 1,024 subjects. On a cluster, it may be stale."""
        return await self._batch({"multi_last": [subject]})

    async def purge(self, subject: str, before: int | None = None) -> None:
        await self._api("PURGE", {"filter": subject} | ({"seq": before} if before else {}))

    def changes(self, subject: str) -> AbstractAsyncContextManager[Nudge]:
        """Nudges when a message is stored. One can go missing, so wait with a timeout."""
        return self.bus.nudges(announced(subject))

    async def _batch(self, query: dict[str, Any]) -> list[Message]:
        *replies, end = await self.bus.collect(
            f"$JS.API.DIRECT.GET.{self.name}",
            to_json(query),
            is_last=lambda reply: "Nats-Sequence" not in (reply.headers or {}),
        )
        status = (end.headers or {}).get("Status")
        if status not in ("204", "404"):
            raise UnavailableError(f"JetStream could not read {self.name} (status {status}); try again shortly")
        # Replies come at most once, so a link that breaks and comes back can leave a hole. Each names the one before.
        told = [(each.headers or {}).get("Nats-Last-Sequence", "0") for each in (*replies, end)]
        if told != ["0", *((each.headers or {})["Nats-Sequence"] for each in replies)]:
            raise UnavailableError(f"part of a read of {self.name} was lost on the way; try again")
        messages = []
        for reply in replies:
            headers = reply.headers or {}
            messages.append(Message(headers["Nats-Subject"], int(headers["Nats-Sequence"]), reply.data, headers))
        return messages

    async def _from_leader(self) -> dict[str, Any]:
        """The stream's info, from a leader that cannot have been replaced. A cut-off one answers for up to 20 s."""
        asked, server = monotonic(), self.bus.nats.stats["reconnects"]
        info = await self._api("INFO", {})
        silences = sorted(each["active"] / 1e9 or inf for each in info.get("cluster", {}).get("replicas", []))
        needed = info["config"]["num_replicas"] // 2
        left = _ELECTION_SECONDS - [0, *silences, *[inf] * needed][needed]
        if left <= 0:
            await self._doubt()
            raise UnavailableError(f"the NATS server that leads {self.name} has lost the others; try again shortly")
        self._led_until = server, asked + left
        return info

    async def _get(self, query: dict[str, Any]) -> Message | None:
        if self.bus.replicas > 1 and self._led_until < (self.bus.nats.stats["reconnects"], monotonic()):
            await self._from_leader()
        try:
            found = (await self._api("MSG.GET", query))["message"]
        except JetStreamError as error:
            if error.number == _NO_MESSAGE:
                return None
            raise
        lines = base64.b64decode(found.get("hdrs", "")).decode().split("\r\n")[1:]
        headers = {name: value.strip() for name, _, value in (line.partition(":") for line in lines if line)}
        return Message(found["subject"], found["seq"], base64.b64decode(found.get("data", "")), headers)

    async def _api(self, verb: str, body: dict[str, Any]) -> dict[str, Any]:
        answer = await self._ask(f"$JS.API.STREAM.{verb}.{self.name}", to_json(body))
        if "error" in answer:
            raise JetStreamError(answer["error"])
        return answer

    async def _ask(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> dict[str, Any]:
        try:
            answer: dict[str, Any] = from_json((await self.bus.request(subject, data, headers)).data)
        except UnavailableError:
            await self._doubt()
            raise
        if answer.get("error", {}).get("err_code") == _NO_LEADER:
            await self._doubt()
        return answer

    async def _doubt(self) -> None:
        if self.bus.replicas > 1:
            await self.bus.nats.doubt(TIMEOUT)


def stream_of(bus: Bus, area: str, node: str) -> Stream:
    """One of a Relay node's own."""
    return Stream(bus, f"{area}-{node}", f"ROOST_{area.upper()}_{node}")


def announced(subject: str) -> str:
    return subject.replace("roost.", "roost.stored.", 1)
