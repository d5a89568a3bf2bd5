"""Turns `spec.image` into an artifact that a sandbox can be made from.

The operator's rules are checked even for an image that is in the cache. Tasks share a pull, which goes on for as long
as one of them waits for it.
"""

import asyncio
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self, TypeVar

from roost_domain.events import Fact
from roost_domain.tasks.facts import ImagePinned, StartProgressed
from roost_domain.tasks.reports import Note
from roost_domain.tasks.state import TaskState
from roost_platform.artifacts import Artifacts
from roost_platform.images.errors import ImageError, UnusableImageError
from roost_platform.images.lookup import Lookups
from roost_platform.images.references import Reference
from roost_platform.images.rules import ImageSettings
from roost_platform.settings import read_settings
from roost_platform.shell import Service
from roost_worker.actors.tenure import Tenure
from roost_worker.images import upkeep
from roost_worker.images.pull import Pull, cache_name

T = TypeVar("T")
_AT_ONCE = 4
_LOOKUP_SECONDS = 120
_HEED_SECONDS = 0.25
_PROGRESS_SLOWDOWN = 1.4
"""Each report comes this much later than the last, so that half an hour makes about twenty events."""


class PullAbandonedError(Exception):
    """The task was deleted or suspended, or got another image, while it waited for this one."""


@dataclass(frozen=True)
class _Pin(Note):
    """Says nothing if `spec.image` has changed since the look-up."""

    text: str

    def decide(self, state: TaskState, now: datetime) -> list[Fact]:
        return super().decide(state, now) if state.spec.image == self.text else []


@dataclass
class _Shared:
    pull: Pull
    outcome: asyncio.Future[str]
    waiters: int = 0


class _Wait:
    """One task's wait for its image, in which it heeds changes to the task and says how far things are."""

    def __init__(self, tenure: Tenure) -> None:
        self.text = tenure.state.spec.image or ""
        self._tenure = tenure
        self._gap = 1.0
        self._next_report = time.monotonic() + _HEED_SECONDS

    def heed(self) -> None:
        state = self._tenure.state
        if state.terminating or state.spec.suspend or state.spec.image != self.text:
            raise PullAbandonedError("its image was no longer wanted")

    async def until(self, work: asyncio.Future[T], progress: Callable[[], str]) -> T:
        while not (await asyncio.wait([work], timeout=_HEED_SECONDS))[0]:
            await self._tenure.refresh()
            self.heed()
            message = f"pulling {self.text}: {progress()}"
            if time.monotonic() >= self._next_report and message != self._tenure.state.progress:
                await self._tenure.report(Note(StartProgressed(message=message)))
                self._next_report = time.monotonic() + self._gap
                self._gap *= _PROGRESS_SLOWDOWN
        return work.result()


class Images:
    def __init__(self, settings: ImageSettings, artifacts: Artifacts) -> None:
        self._settings = settings
        self._artifacts = artifacts
        self._lookups = Lookups(settings, _LOOKUP_SECONDS)
        self._threads = ThreadPoolExecutor(_AT_ONCE, "image-pull")
        # By source too, so that one which fails does not fail the tasks of another. The cache's lock orders those.
        self._pulls: dict[tuple[Reference, str], _Shared] = {}

    @classmethod
    async def open(cls, service: Service[Any], artifacts: Artifacts) -> Self:
        settings = read_settings(ImageSettings, "images")
        images = cls(settings, artifacts)
        service.exits.callback(images._lookups.close)

        async def tidy() -> None:
            await asyncio.to_thread(upkeep.tidy, artifacts, service.settings.worker_dir, settings.image_keep_days)

        service.background.every(upkeep.SECONDS, tidy)
        return images

    async def provide(self, tenure: Tenure) -> str:
        """The digest of the unpacked artifact. It pins the image if it is not pinned, and reports progress."""
        wait = _Wait(tenure)
        try:
            reference = self._lookups.admit(wait.text)
            if tenure.state.image is None:
                await self._pin(tenure, reference, wait)
            assert tenure.state.image
            with tenure.span("pull"):
                return await self._fetch(reference, tenure.state.image.digest, wait)
        except (ImageError, OSError, subprocess.CalledProcessError) as error:
            kind = UnusableImageError if isinstance(error, UnusableImageError) else ImageError
            raise kind(f"cannot pull the image {wait.text!r}: {error}") from error

    async def _pin(self, tenure: Tenure, reference: Reference, wait: _Wait) -> None:
        lookup = asyncio.create_task(self._lookups.pin(reference))
        try:
            image = await wait.until(lookup, lambda: "looking it up")
        finally:
            lookup.cancel()
        await tenure.report(_Pin(ImagePinned(image=image), wait.text))
        wait.heed()

    async def _fetch(self, reference: Reference, digest: str, wait: _Wait) -> str:
        artifact = self._artifacts.named(cache_name(digest))
        if artifact and self._artifacts.is_unpacked(artifact):
            self._artifacts.touch(artifact)
            return artifact
        if not (shared := self._pulls.get((reference, digest))):
            pull = Pull(reference, digest, self._settings, self._artifacts)
            outcome = asyncio.get_running_loop().run_in_executor(self._threads, pull.run)
            shared = self._pulls[reference, digest] = _Shared(pull, outcome)
        shared.waiters += 1
        try:
            return await wait.until(shared.outcome, lambda: shared.pull.progress)
        finally:
            shared.waiters -= 1
            if not shared.waiters:
                del self._pulls[reference, digest]
                shared.outcome.cancel()
                shared.pull.job.call_off()
