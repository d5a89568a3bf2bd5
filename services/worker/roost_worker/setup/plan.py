"""Before a sandbox is chosen: asks the remotes, and so tells whether another task's finished set-up will do."""

import asyncio
import logging
from typing import Any

from roost_domain.config.workspace import GitRepo, McpRegistry
from roost_domain.errors import RoostError
from roost_domain.setup import steps
from roost_domain.setup.git import Pin
from roost_domain.setup.steps import Listing, Progress
from roost_domain.setup.text import beginning
from roost_platform.snapshots.manifest import Shape
from roost_worker.actors.tenure import Tenure
from roost_worker.egress.outbound import Outbound
from roost_worker.setup import remotes

logger = logging.getLogger(__name__)
_PLAN_SECONDS = 10
_AT_ONCE = 4


async def plan_setup(tenure: Tenure, outbound: Outbound, shape: Shape) -> tuple[str | None, dict[str, Any]]:
    """A hash of all that the outcome depends on (None if that cannot be told), and the first value of
    `stay.notes.get("setup")`, such as the commits that went into the hash."""
    inputs = inputs_of(tenure, shape)
    try:
        work = [step.work for step in steps.steps_of(tenure.state.spec.workspaces, tenure.bindings.workspaces)]
    except RoostError:
        return None, {}  # `run_setup` reports it.
    cloned = [each.repo for each in work if isinstance(each, steps.Clone | steps.CopySkills)]
    repos = {steps.source_id(repo): repo for repo in cloned if repo}
    listed = [each.mcp for each in work if isinstance(each, steps.ListServers)]
    registries = {steps.digest(registry): registry for each in listed for registry in each.registries}
    pins, listings = await _ask_remotes(outbound, repos, registries)
    progress = Progress(inputs=inputs, pins=pins, listings=listings)
    is_known = len(pins) == len(repos) and len(listings) == len(registries)
    return progress.key if is_known else None, progress.model_dump(mode="json")


def inputs_of(tenure: Tenure, shape: Shape) -> str:
    state = tenure.state
    return steps.inputs_of(state.atespace, state.spec, state.image, tenure.bindings, shape)


async def _ask_remotes(
    outbound: Outbound, repos: dict[str, GitRepo], registries: dict[str, McpRegistry]
) -> tuple[dict[str, Pin], dict[str, Listing]]:
    """Whatever does not answer in time is left out. Its step asks again, and reports what is wrong."""
    pins: dict[str, Pin] = {}
    listings: dict[str, Listing] = {}
    turns, deadline = asyncio.Semaphore(_AT_ONCE), asyncio.get_running_loop().time() + _PLAN_SECONDS

    async def ask(key: str, source: GitRepo | McpRegistry) -> None:
        try:
            async with asyncio.timeout_at(deadline), turns:
                if isinstance(source, GitRepo):
                    pins[key] = await remotes.current_pin(outbound, source)
                else:
                    listings[key] = await remotes.look_up(outbound, source)
        except (RoostError, TimeoutError) as error:
            logger.info("the set-up will not be shared, as a remote gave no answer: %s", beginning(repr(error), 300))

    await asyncio.gather(*map(ask, repos, repos.values()), *map(ask, registries, registries.values()))
    return pins, listings
