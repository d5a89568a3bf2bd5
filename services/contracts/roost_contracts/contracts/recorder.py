"""Writes contracts' histories: has the module judge an input, signs the record, and appends it."""

import asyncio
from datetime import datetime

from roost_contracts.catalog.modules import Modules
from roost_contracts.members.authority import Authority
from roost_contracts.storage import Storage
from roost_domain.errors import UnavailableError
from roost_domain.events import Fact
from roost_domain.relay.contract import CONTRACT, Contract
from roost_domain.relay.envelope import Parsed
from roost_domain.relay.identity import SessionKey, to_base64
from roost_domain.relay.judging import judge
from roost_domain.relay.values import Json
from roost_platform.repository import Cause, Head, Repository

_IS_OPEN = "Roost-Open"


class Recorder:
    def __init__(self, storage: Storage, authority: Authority, modules: Modules) -> None:
        self.log = Repository(storage.own, CONTRACT, headers=lambda each, _: {_IS_OPEN: "1"} if each.is_open else {})
        self._storage = storage
        self._authority = authority
        self._modules = modules

    async def open_contracts(self) -> list[str]:
        return [id for (id,) in await self._storage.keys_of(CONTRACT.kind, _IS_OPEN)]

    async def append(
        self,
        id: str,
        module: str,
        contract: Contract | None,
        given: Json,
        cause: Cause,
        signed: tuple[Parsed, SessionKey] | None = None,
    ) -> Head[Contract]:
        run = await self._modules.compiled(module)
        # A user's module may take all its fuel, and other contracts must not wait for that.
        is_trusted = self._modules.is_built_in(module)
        record = judge(contract, given, run) if is_trusted else await asyncio.to_thread(judge, contract, given, run)
        signer, own = self._authority.session()
        keys, shown = [own, *(signed[1:] if signed else ())], contract.shown_keys if contract else []
        evidence = {
            "envelope": to_base64(signed[0].raw) if signed else None,
            "credentials": {key.id.hex(): key.credential for key in keys if key.id.hex() not in shown},
            "key_id": own.id.hex(),
        }
        record = record.model_copy(update=evidence)
        hash = record.hashed(id)
        record = record.model_copy(update={"hash": hash, "signature": to_base64(signer.sign("record", hash.encode()))})

        def follow(stored: Contract | None, now: datetime) -> list[Fact]:
            if (stored.head if stored else "") != record.previous:
                raise UnavailableError(f"contract {id} changed meanwhile; try again")
            return [record]

        return (await self.log.execute((id,), follow, cause, likely_new=contract is None)).head
