"""The stream that holds sealed values, one subject for each version of a Secret. When it is full, it refuses more."""

from collections.abc import AsyncGenerator
from typing import Any, Self

from roost_domain.errors import TooLargeError
from roost_domain.units import format_bytes
from roost_platform.bus import Bus
from roost_platform.secrets.sealing import Keyring, Place, SecretSettings, Values
from roost_platform.settings import read_settings
from roost_platform.shell import Service
from roost_platform.streams import JetStreamError, Message, Stream

STORE_BYTES = 256 * 2**20
_BASE = "Roost-Base"
_STORE_FAILED = 10077


class Shelf(Stream):
    def __init__(self, bus: Bus, keyring: Keyring) -> None:
        super().__init__(bus, "secrets")
        self._keyring = keyring

    @classmethod
    async def open(cls, service: Service[Any]) -> Self:
        shelf = cls(service.bus, Keyring.of(read_settings(SecretSettings, "secrets")))
        await shelf.ensure(max_bytes=STORE_BYTES, discard="new")
        return shelf

    async def get(self, place: Place) -> Values | None:
        message = await self.last(self._subject(*place))
        return self.values_in(message) if message else None

    async def put(self, place: Place, values: Values, base: int, replacing: int = 0) -> None:
        """`base` is the Secret's commit that this version is to follow.

        Raises SequenceConflictError unless the place holds the message `replacing`, or with 0 nothing.
        """
        headers = {_BASE: str(base), "Nats-Expected-Last-Subject-Sequence": str(replacing)}
        try:
            await self.append(self._subject(*place), self._keyring.seal(place, values), headers)
        except JetStreamError as error:
            if error.number == _STORE_FAILED and "maximum bytes" in error.message:
                raise TooLargeError(
                    f"the store of Secrets is full (by default {format_bytes(STORE_BYTES)}); delete some",
                    code="secret_store_full",
                ) from None
            raise

    async def stored(self, atespace: str = "*", name: str = "*") -> AsyncGenerator[Message]:
        """Oldest first, up to what was the newest at the start."""
        after, end = 0, await self.last_sequence()
        while (message := await self.next(self._subject(atespace, name, "*"), after)) and message.sequence <= end:
            after = message.sequence
            yield message

    async def erase(self, message: Message) -> None:
        """Unlike a purge, this overwrites the message in NATS's files."""
        try:
            await self._api("MSG.DELETE", {"seq": message.sequence})
        except JetStreamError:
            still = await self.next(message.subject, message.sequence - 1)
            if still and still.sequence == message.sequence:
                raise

    def values_in(self, message: Message) -> Values:
        return self._keyring.unseal(place_of(message), message.data)

    def _subject(self, atespace: str, name: str, version: str) -> str:
        return f"{self.prefix}.{atespace}.{name}.{version}"


def place_of(message: Message) -> Place:
    return Place(*message.subject.split(".")[-3:])


def base_of(message: Message) -> int:
    return int(message.headers[_BASE])
