"""What a guest asks through its metadata server, and how much it may ask. All of it is hostile."""

import codecs
import hashlib
import time
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web
from pydantic import ValidationError

from roost_domain.approvals.commands import Question
from roost_domain.errors import InvalidError, RoostError
from roost_domain.resources import Document
from roost_domain.units import parse_seconds
from roost_worker.guests.notes import Notes

ID_PREFIX = "ask-"
MAX_OPEN = 16
MAX_PER_HOUR = 600
MAX_BODY_BYTES = 256 * 1024
_MAX_FORM_FIELDS = 64
_NOTE = "approvals"
_USAGE = "send action, and any of details, timeout and deciders, as JSON or with curl --data-urlencode"


class TooManyApprovalsError(RoostError):
    status = 429
    code = "too_many_approvals"


class _Fields(Document):
    action: str
    details: dict[str, Any] | str = {}
    timeout: str = "24h"
    deciders: list[str] | str = []


def approval_id(task_id: str, request: web.BaseRequest) -> str:
    """The same whenever the runner repeats the call, and another in a fork of the task."""
    if not (call := request.headers.get("Roost-Call")):
        raise InvalidError("this call would not outlast a sleep; send it to $AX_METADATA_URL")
    return ID_PREFIX + hashlib.sha256(f"{task_id} {call!a}".encode()).hexdigest()[:16]


def parse_question(body: bytes) -> Question:
    """JSON or a form, whatever the Content-Type: `curl -d` calls both a form."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    try:
        fields = _Fields.model_validate_json(body) if body.startswith(b"{") else _Fields.model_validate(_form(body))
        seconds = parse_seconds(fields.timeout[:200])
    except ValidationError as error:
        fault = error.errors()[0]
        raise InvalidError(
            f"{str(fault['loc'][0])[:80] if fault['loc'] else 'body'}: {fault['msg']}; {_USAGE}"
        ) from None
    except ValueError as error:
        raise InvalidError(str(error)) from None
    details = {"text": fields.details} if isinstance(fields.details, str) else fields.details
    deciders = fields.deciders.replace(",", " ").split() if isinstance(fields.deciders, str) else fields.deciders
    return Question(fields.action, seconds, details, deciders)


def _form(body: bytes) -> dict[str, str]:
    pairs = parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MAX_FORM_FIELDS)
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a field is given twice; give each once, and separate deciders with commas")
    return fields


class Allowance:
    """A task's open calls and its count for the hour. They are in its notes, so sleeping resets neither."""

    def __init__(self, notes: Notes, task_id: str) -> None:
        self._notes = notes
        noted = notes.get(_NOTE)
        is_own = noted and noted["task"] == task_id  # A fork begins with its parent's notes.
        fresh = {"version": 1, "task": task_id, "open": [], "since": 0, "count": 0}
        self._note: dict[str, Any] = noted if is_own else fresh

    @property
    def open(self) -> list[str]:
        return list(self._note["open"])

    def admit(self, id: str, *, is_new: bool) -> None:
        if id in self.open:
            return
        now = time.time()
        since, count = (self._note["since"], self._note["count"]) if now - self._note["since"] < 3600 else (now, 0)
        if is_new and len(self.open) >= MAX_OPEN:
            raise TooManyApprovalsError(f"this task waits for {MAX_OPEN} approvals already; wait for an answer")
        if is_new and count >= MAX_PER_HOUR:
            wait = since + 3600 - now
            raise TooManyApprovalsError(f"this task has asked {MAX_PER_HOUR} times in an hour; wait {wait:.0f} s")
        self._update(open=[*self.open, id], since=since, count=count + is_new)

    def close(self, id: str) -> None:
        self._update(open=[each for each in self.open if each != id])

    def _update(self, **changes: object) -> None:
        self._note = self._note | changes
        self._notes.set(_NOTE, self._note)
