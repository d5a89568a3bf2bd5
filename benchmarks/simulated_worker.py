"""A worker with NO sandboxes. Its lease, claims and commits are real, and it answers each request itself."""

import asyncio
import secrets
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime

from roost_domain.tasks import reports
from roost_domain.tasks.evolve import TASK
from roost_domain.tasks.facts import Holder, SnapshotRef
from roost_domain.tasks.placement import WorkerReport
from roost_platform import frames
from roost_platform.background import Background
from roost_platform.bus import Bus, refusal_to_json
from roost_platform.commits import open_log
from roost_platform.leases import Lease
from roost_platform.repository import Cause, Repository
from roost_platform.settings import Settings
from roost_platform.tasks import fleet, tunnel

_CAUSE = Cause.service("simulated")
_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


class SimulatedWorker:
    def __init__(self, tasks, holder, key, slots, background):
        self.tasks = tasks
        self.holder = holder
        self._key = key
        self._slots = slots
        self._background = background
        self._starting = {}
        self._serial = 0

    def report(self):
        self._serial += 1
        used, plenty = len(self._starting), {"free_millicores": 10**6, "free_memory": 2**40}
        sizes = {"slots": max(self._slots, 1), "used": used, "room": self._slots - used}
        return WorkerReport(holder=self.holder, serial=self._serial, cpu="simulated", **sizes, **plenty)

    async def announce(self):
        await self.tasks.log.bus.announce(fleet.REPORTS, self.report().model_dump_json().encode())

    async def take(self, key, task_id):
        claim = reports.Claim(task_id, self.holder, called=True)
        return (await self.tasks.execute(key, claim, _CAUSE)).head.state

    async def start(self, state):
        return await self._say(state, reports.Running(state.run))

    async def put_to_sleep(self, state, snapshot):
        await self._say(state, reports.Checkpointed(snapshot.id, True, "evicted"))
        await self._say(state, reports.Stored(snapshot))

    async def _say(self, state, report):
        command = reports.AsHolder(state.id, state.epoch, report)
        return (await self.tasks.execute(state.key, command, _CAUSE)).head.state

    async def claim(self, request):
        state = await self.take((request.atespace, request.name), request.task_id)
        self._starting[state.id] = self._background.spawn(self.start(state))
        return fleet.ClaimAnswer(epoch=state.epoch, report=self.report())

    async def visit(self, reader, writer):
        try:
            asked = await tunnel.accept_tunnel(tunnel.Tunnel(reader, writer), self._key)
        except OSError:  # A spare that the router did not need.
            writer.close()
            return
        if asked.task_id not in self._starting:
            writer.write(frames.control({"error": refusal_to_json(tunnel.moved("it sleeps"))}))
            writer.close()
            return
        state = await self._starting[asked.task_id]
        writer.write(frames.control({"ok": True}))
        await reader.readuntil(b"\r\n\r\n")
        writer.write(_ANSWER)
        await reader.read()
        writer.close()
        made_up = {"id": secrets.token_hex(12), "manifest": "manifests/none", "size": 0, "cpu": "simulated"}
        snapshot = SnapshotRef(epoch=state.epoch, time=datetime.now(UTC), worker=self.holder.name, **made_up)
        await self.put_to_sleep(state, snapshot)
        del self._starting[state.id]
        await self.announce()


@asynccontextmanager
async def simulated_worker(stack, slots):
    settings = Settings(nats_url=stack.service_env["ROOST_NATS_URL"], key=stack.service_env["ROOST_KEY"])
    async with AsyncExitStack() as exits:
        bus, background = await Bus.connect(settings, "simulated"), Background()
        exits.push_async_callback(bus.close)
        lease = Lease(await fleet.worker_leases(bus), "simulated", "simulated", 60, lambda: None)
        await lease.acquire()
        exits.push_async_callback(lease.release)
        exits.push_async_callback(background.close)
        holder = Holder(name="simulated", session=lease.session, address=f"@roost-{lease.session}", ip="127.0.0.1")
        tasks = Repository(await open_log(bus), TASK)
        worker = SimulatedWorker(tasks, holder, settings.derive_key(tunnel.KEY_PURPOSE), slots, background)
        exits.callback((await asyncio.start_server(worker.visit, sock=tunnel.listen(holder.address))).close)
        claims = bus.answering(fleet.claims_subject(holder.name), fleet.ClaimRequest, worker.claim)
        await exits.enter_async_context(claims)
        background.every(1, lease.renew)
        background.every(1, worker.announce)
        yield worker
