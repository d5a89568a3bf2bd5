"""Whether a guest is computing: in its own code, or in system calls."""

import asyncio
import time

from roost_domain.tasks.rest import IDLE_SHARE_WITH_KERNEL, CpuMeter
from roost_worker.sandbox.runsc import Sandbox


class Activity:
    def __init__(self, sandbox: Sandbox) -> None:
        millicores = sandbox.shape.limits.millicores
        self._sandbox = sandbox
        self._meters = CpuMeter(millicores), CpuMeter(millicores, IDLE_SHARE_WITH_KERNEL)

    @property
    def is_quiet(self) -> bool:
        return all(meter.is_quiet for meter in self._meters)

    def reset(self) -> None:
        """Count from here."""
        for meter, used in self._readings():
            meter.reset(time.monotonic(), used)

    def worked(self) -> bool:
        """Since the last look."""
        verdicts = [meter.worked(time.monotonic(), used) for meter, used in self._readings()]
        return any(verdicts)

    def _readings(self) -> list[tuple[CpuMeter, float]]:
        kernel, total = self._sandbox.kernel_cpu_used(), self._sandbox.cpu_used()
        return list(zip(self._meters, (total - kernel, total), strict=True))


async def wait_for_lull(sandbox: Sandbox, seconds: float, at_most: float) -> None:
    """Until the guest has done next to nothing for that long."""
    activity, deadline = Activity(sandbox), time.monotonic() + at_most
    while time.monotonic() < deadline and not sandbox.ended.done():
        activity.reset()
        await asyncio.sleep(seconds)
        if not (sandbox.ended.done() or activity.worked()) and activity.is_quiet:
            return
