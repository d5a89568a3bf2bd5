"""The built-in intents, and those that each atespace has defined."""

from collections.abc import Callable
from typing import Self

from roost_contracts.storage import Storage, uninterrupted
from roost_domain.errors import ConflictError, NotFoundError
from roost_domain.events import Command
from roost_domain.manifests.problems import suggest
from roost_domain.relay import intents
from roost_domain.relay.intents import INTENT, MAX_INTENTS, DefinedIntent, Intent, word_key
from roost_platform.repository import Cause, Repository


class Intents:
    def __init__(self, log: Repository[DefinedIntent], known: list[DefinedIntent]) -> None:
        self.built_in = intents.built_in_intents()
        self.on_change: list[Callable[[tuple[str, str], DefinedIntent | None], object]] = []
        self._log = log
        self.defined = {(each.atespace, each.intent.name): each.intent for each in known}

    @classmethod
    async def open(cls, storage: Storage) -> Self:
        return cls(*await storage.load_all(INTENT))

    def of(self, atespace: str) -> dict[str, Intent]:
        return self.built_in | {name: each for (space, name), each in self.defined.items() if space == atespace}

    def find(self, atespace: str, name_or_id: str) -> Intent:
        known = self.of(atespace)
        if found := known.get(name_or_id) or next((each for each in known.values() if each.id == name_or_id), None):
            return found
        raise NotFoundError(f"there is no intent {name_or_id}; {suggest(name_or_id, known)}", code="no_such_intent")

    async def define(self, atespace: str, intent: Intent, cause: Cause) -> None:
        if (atespace, intent.name) not in self.defined and len(self.defined) >= MAX_INTENTS:
            raise ConflictError(f"{MAX_INTENTS} intents are defined; delete one", code="too_many_intents")
        await uninterrupted(self._change(atespace, intent.name, intents.DefineIntent(atespace, intent), cause))

    async def delete(self, atespace: str, name: str, cause: Cause) -> None:
        await uninterrupted(self._change(atespace, name, intents.delete_intent, cause))

    async def _change(self, atespace: str, name: str, command: Command[DefinedIntent], cause: Cause) -> None:
        self.note((atespace, name), (await self._log.execute(word_key(atespace, name), command, cause)).head.state)

    def note(self, key: tuple[str, str], state: DefinedIntent | None) -> None:
        self.defined.pop(key, None)
        self.defined |= {key: state.intent} if state else {}
        for hear in self.on_change:
            hear(key, state)
