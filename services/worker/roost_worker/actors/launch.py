"""From a claim to a sandbox that runs: what it is made of, and which snapshot it goes on from."""

from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from roost_platform.snapshots.manifest import Origin, Shape
from roost_worker.actors.tenure import Tenure
from roost_worker.egress.outbound import Outbound
from roost_worker.host import Host
from roost_worker.setup.plan import plan_setup
from roost_worker.snapshots.local import LocalSnapshot


@dataclass(frozen=True)
class Launch:
    shape: Shape
    snapshot: LocalSnapshot | None
    notes: Mapping[str, Any]
    own: Origin | None = None
    """Set if the snapshot is the task's own, and not one that many tasks start from."""
    setup_key: str | None = None
    """Under this, its finished set-up is to be kept for later tasks."""


@asynccontextmanager
async def plan_launch(host: Host, tenure: Tenure, outbound: Outbound) -> AsyncIterator[Launch]:
    """Its snapshot stays on the disk meanwhile."""
    async with host.snapshots.latest(tenure.state) as own:
        if own:
            yield Launch(own.origin.shape, own, own.origin.notes, own.origin)
            return
    launch = await _first_launch(host, tenure, outbound)
    with ExitStack() as exits:
        if launch.snapshot:
            exits.enter_context(host.snapshots.local.reading(launch.snapshot))
        yield launch


async def _first_launch(host: Host, tenure: Tenure, outbound: Outbound) -> Launch:
    spec = tenure.state.spec
    image = host.default_shape.image if spec.uses_default_image else await host.images.provide(tenure)
    shape = host.default_shape.model_copy(update={"image": image, "limits": spec.limits})
    if not spec.workspaces:
        return _from_golden(host, shape, {})
    key, plan = await plan_setup(tenure, outbound, shape)
    if key and (prepared := host.goldens.prepared(key)):
        return Launch(shape, prepared, prepared.origin.notes)
    return _from_golden(host, shape, {"setup": plan}, key)


def _from_golden(host: Host, shape: Shape, notes: dict[str, Any], setup_key: str | None = None) -> Launch:
    golden = host.goldens.get(shape)
    return Launch(shape, golden, {**golden.origin.notes, **notes} if golden else notes, setup_key=setup_key)
