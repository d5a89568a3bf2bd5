"""Modules by name and by hash. Every module that a contract uses is stored, so an upgrade strands no contract."""

import asyncio
import hashlib
from base64 import b64decode, b64encode
from collections import OrderedDict
from collections.abc import Callable
from typing import Self

from roost_contracts.peers import Peers
from roost_contracts.storage import Storage, uninterrupted
from roost_domain.errors import ConflictError, NotFoundError
from roost_domain.events import Record
from roost_domain.manifests.problems import suggest
from roost_domain.relay.identity import HUB
from roost_domain.relay.intents import word_key
from roost_domain.relay.modules import MAX_MODULES, MODULE, NamedModule, NameModule
from roost_domain.relay.resources import ModuleView
from roost_domain.relay.values import Hash
from roost_platform.relay import wasm
from roost_platform.repository import Cause, Repository
from roost_platform.streams import Stream

_COMPILED = 64


class _Code(Record):
    hash: Hash
    code: str = ""


class Modules:
    def __init__(self, stream: Stream, log: Repository[NamedModule], known: list[NamedModule], peers: Peers) -> None:
        self.on_change: list[Callable[[NamedModule], object]] = []
        self._peers = peers
        self._stream = stream
        self._log = log
        self.named = {(each.atespace, each.name): each for each in known}
        self._built_in: dict[str, ModuleView] = {}
        self._compiled: OrderedDict[str, wasm.Module] = OrderedDict()
        self._compiling = asyncio.Lock()

    @classmethod
    async def open(cls, storage: Storage, peers: Peers) -> Self:
        modules = cls(storage.modules, *await storage.load_all(MODULE), peers)
        peers.answer("module", _Code, modules._give)
        for name in wasm.BUILT_IN:
            code = wasm.built_in(name)
            modules._built_in[name] = ModuleView(
                name=name, hash=await modules._store(code), bytes=len(code), built_in=True
            )
        return modules

    def of(self, atespace: str) -> dict[str, ModuleView]:
        own = (each for each in self.named.values() if each.atespace == atespace)
        return self._built_in | {each.name: ModuleView(**dict(each)) for each in own}

    def find(self, atespace: str, name_or_hash: str) -> ModuleView:
        known = self.of(atespace)
        # A hash comes first, since a name can be made to look like one.
        by_hash = (each for each in known.values() if each.hash == name_or_hash)
        if found := next(by_hash, None) or known.get(name_or_hash):
            return found
        fix = f"`relay-cli module upload` adds one, or {suggest(name_or_hash, known)}"
        raise NotFoundError(f"there is no module {name_or_hash}; {fix}", code="no_such_module")

    def is_built_in(self, hash: str) -> bool:
        return any(each.hash == hash for each in self._built_in.values())

    async def upload(self, atespace: str, name: str, code: bytes, cause: Cause) -> ModuleView:
        if name in self._built_in:
            raise ConflictError(f"module {name} is built in; choose another name", code="already_exists")
        if (atespace, name) not in self.named and len(self.named) >= MAX_MODULES:
            raise ConflictError(f"{MAX_MODULES} modules have names; use one again", code="too_many_modules")

        async def store() -> ModuleView:
            async with self._compiling:
                self._keep(await asyncio.to_thread(wasm.Module, code))
            named = NamedModule(atespace=atespace, name=name, hash=await self._store(code), bytes=len(code))
            await self._log.execute(word_key(atespace, name), NameModule(named), cause)
            self.note(named)
            return ModuleView(**dict(named))

        return await uninterrupted(store())

    def note(self, module: NamedModule) -> None:
        self.named[module.atespace, module.name] = module
        for hear in self.on_change:
            hear(module)

    async def code(self, hash: str, source: str = HUB) -> bytes:
        """One that this node lacks is fetched from `source`, and kept."""
        if stored := await self._stream.last(f"{self._stream.prefix}.{hash}"):
            return stored.data
        if source != self._peers.name:
            code = b64decode((await self._peers.call(source, "module", _Code(hash=hash), _Code, timeout=60)).code)
            if hashlib.sha256(code).hexdigest() == hash:
                await self._store(code)
                return code
        raise NotFoundError(f"node {source} has lost module {hash}; upload it again", code="no_such_module")

    async def _give(self, node: str, asked: _Code) -> _Code:
        return _Code(hash=asked.hash, code=b64encode(await self.code(asked.hash, self._peers.name)).decode())

    async def compiled(self, hash: str, source: str = HUB) -> wasm.Module:
        if hash not in self._compiled:
            code = await self.code(hash, source)
            async with self._compiling:
                if hash not in self._compiled:
                    self._keep(await asyncio.to_thread(wasm.Module, code))
        self._compiled.move_to_end(hash)
        return self._compiled[hash]

    def _keep(self, module: wasm.Module) -> None:
        self._compiled[module.hash] = module
        if len(self._compiled) > _COMPILED:
            self._compiled.popitem(last=False)

    async def _store(self, code: bytes) -> str:
        hash = hashlib.sha256(code).hexdigest()
        if not await self._stream.last(subject := f"{self._stream.prefix}.{hash}"):
            await self._stream.append(subject, code, {})
        return hash
