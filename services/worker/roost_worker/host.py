"""What the actors of one worker share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from roost_domain.tasks.facts import Holder
from roost_domain.tasks.state import TaskState
from roost_platform.artifacts import Artifacts
from roost_platform.catalog import Catalog
from roost_platform.leases import Lease
from roost_platform.repository import Cause, Head, Repository
from roost_platform.secrets.reading import Secrets
from roost_platform.snapshots.manifest import Shape
from roost_platform.tasks.output import Output
from roost_platform.tasks.reach import Reach
from roost_worker.actors.tenure import Tenure
from roost_worker.egress.service import Egress
from roost_worker.guests.stay import Attendant, Stay
from roost_worker.images.service import Images
from roost_worker.sandbox.spares import Spares
from roost_worker.settings import WorkerSettings
from roost_worker.snapshots.goldens import Goldens
from roost_worker.snapshots.service import Snapshots


@dataclass(frozen=True)
class Host:
    settings: WorkerSettings
    holder: Holder
    lease: Lease
    tasks: Repository[TaskState]
    output: Output
    artifacts: Artifacts
    snapshots: Snapshots
    spares: Spares
    goldens: Goldens
    catalog: Catalog
    secrets: Secrets
    images: Images
    egress: Egress
    attendants: Sequence[Callable[[Stay], Attendant]]
    default_shape: Shape
    reach: Reach

    def tenure(self, head: Head[TaskState]) -> Tenure:
        return Tenure(self.tasks, self.catalog, Cause.service(self.holder.name), head)
