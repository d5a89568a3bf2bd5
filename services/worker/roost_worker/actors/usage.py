"""What the actors in the slots use just now."""

import asyncio
from collections.abc import Sequence

from roost_platform.tasks.fleet import ActorUsage, Usage
from roost_worker.actors.actor import Actor

_WINDOW_SECONDS = 0.25
_IDLE_FROM_SECONDS = 0.5


async def measure(actors: Sequence[Actor]) -> Usage:
    before = {actor: actor.guest.sandbox.cpu_used() for actor in actors if actor.guest and actor.state.is_live}
    await asyncio.sleep(_WINDOW_SECONDS)
    return Usage(
        actors=[
            ActorUsage(
                atespace=actor.state.atespace,
                name=actor.state.name,
                tier="frozen" if guest.sandbox.frozen else "running",
                millicores=round((guest.sandbox.cpu_used() - cpu_used) / _WINDOW_SECONDS * 1000),
                memory=guest.sandbox.memory_used(),
                disk=guest.sandbox.disk_used(),
                idle_seconds=guest.rest.idle_seconds if guest.rest.idle_seconds > _IDLE_FROM_SECONDS else None,
                requests=len(actor.gate),
            )
            for actor, cpu_used in before.items()
            if (guest := actor.guest)
        ]
    )
