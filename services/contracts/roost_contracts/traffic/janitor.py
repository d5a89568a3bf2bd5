"""Makes room in the store of frames. Handled messages stay for traces until then; waiting ones are never removed."""

import asyncio
import time

from roost_contracts.contracts.engine import Engine

_START_AT, _STOP_AT = 0.6, 0.4
_LONGEST_REST = 60


async def make_room(engine: Engine, max_bytes: int) -> None:
    frames, after = engine.office.storage.frames, 0
    if await frames.size() < max_bytes * _START_AT:
        return
    seen: set[str] = set()
    began = time.monotonic()
    while await frames.size() > max_bytes * _STOP_AT and (batch := await frames.read(f"{frames.prefix}.>", after)):
        after = batch[-1].sequence
        for inbox in {each.subject.rpartition(".")[0] for each in batch} - seen:
            seen.add(inbox)
            _, _, _, id, role = inbox.split(".")
            if live := engine.live.get(id):
                # The saved cursor takes over the senders' sequences from the frames.
                if handled := (await live.save()).handled.get(role):
                    await frames.purge(f"{inbox}.*", before=handled + 1)
            else:
                await frames.purge(f"{inbox}.*")
    if await frames.size() >= max_bytes * _START_AT:  # What waits fills it, and reading all that again is costly.
        await asyncio.sleep(min((time.monotonic() - began) * 10, _LONGEST_REST))
