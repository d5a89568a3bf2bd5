"""Many counters on few slots: the load and its checks, shared by the density demo and benchmark.

No request is tried twice, and every answer is kept. A check that does not hold raises `Failure`.
"""

import argparse
import asyncio
import random
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import aiohttp
import asyncpg
import yaml

from examples.harness import Failure, live_sandboxes
from roost.client import Client
from roost_cli.operator.config import Launch
from roost_cli.operator.layout import Layout
from roost_domain.tasks.resource import Task

WORKERS, SLOTS_EACH = 2, 4
SLOTS = WORKERS * SLOTS_EACH
_COUNTER = Path(__file__).with_name("counter.yaml")
_FREES_A_SLOT = ("ActorCheckpointed", "ActorReleased", "ActorLost")
_SAMPLE_SECONDS = 0.5
_REQUEST_SECONDS = 180


@dataclass
class Round:
    latencies: list[float] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    seconds: float = 0
    wakes: int = 0


def size_options(description: str | None) -> argparse.ArgumentParser:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("use 1 or more")
        return int(text)

    parser = argparse.ArgumentParser(description=description)
    for name, default in (("--actors", 250), ("--requests", 2000), ("--clients", 16)):
        parser.add_argument(name, type=positive, default=default, help="default: %(default)s")
    return parser


def miscounted(answers: Mapping[str, list[int]]) -> dict[str, list[int]]:
    """Clients overlap, so an actor's answers may arrive in any order."""
    return {name: got for name, got in answers.items() if sorted(got) != list(range(1, len(got) + 1))}


def most_slots_held(events: Iterable[tuple[str, str]]) -> int:
    """From each event's actor and type, in the log's order."""
    holding, most = set(), 0
    for actor, kind in events:
        if kind == "ActorStarted":
            holding.add(actor)
        elif kind in _FREES_A_SLOT:
            holding.discard(actor)
        most = max(most, len(holding))
    return most


class Load:
    def __init__(self, directory: Path, client: Client, http: aiohttp.ClientSession, actors: int, clients: int) -> None:
        self.client = client
        self.names = [f"counter-{number}" for number in range(actors)]
        self.most_sandboxes = 0
        self._directory = directory
        self._http = http
        self._clients = clients
        self._random = random.Random(1)
        self._answers: dict[str, list[int]] = defaultdict(list)

    async def start_counters(self, *, in_turn: bool = False) -> Round:
        """They are created suspended, which takes no slot, and each one's first request starts it.

        `in_turn` suspends each again before the next starts.
        """
        spec = yaml.safe_load(_COUNTER.read_text())["spec"] | {"suspend": True}
        for name in self.names:
            await self.client.apply(Task.model_validate({"metadata": {"name": name}, "spec": spec}))
        if not in_turn:
            return await self._send([[name] for name in self.names])
        result = Round()
        for name in self.names:
            await self._request(name, result)
            await self.client.suspend_task(name)
        if result.failures:
            raise Failure(f"{len(result.failures)} counters did not start. The first: {result.failures[0]}")
        return result

    async def send_at_random(
        self, requests: int, burst: int = 1, meanwhile: Callable[[], Awaitable[object]] | None = None
    ) -> Round:
        """A client sends `burst` requests in turn to one counter. `meanwhile` begins a quarter of the way in."""
        sizes = [min(burst, requests - sent) for sent in range(0, requests, burst)]
        return await self._send([[self._random.choice(self.names)] * size for size in sizes], meanwhile)

    async def check_slots(self) -> int:
        """The most that actors have held at once, by the log."""
        most = most_slots_held(await self._events())
        if not (0 < most <= SLOTS and 0 < self.most_sandboxes <= SLOTS):
            raise Failure(
                f"On {SLOTS} slots, the log shows {most} actors at once, and {self.most_sandboxes} were seen."
            )
        return most

    async def _send(self, visits: list[list[str]], meanwhile: Callable[[], Awaitable[object]] | None = None) -> Round:
        result, waiting, under_way, total = Round(), iter(visits), asyncio.Event(), sum(map(len, visits))

        async def client() -> None:
            for name in chain.from_iterable(waiting):
                await self._request(name, result)
                if len(result.latencies) >= total / 4:
                    under_way.set()
            result.seconds = time.perf_counter() - began

        async def interfere() -> None:
            if meanwhile:
                await under_way.wait()
                await meanwhile()

        wakes_before, began = await self._wakes(), time.perf_counter()
        work = asyncio.gather(interfere(), *(client() for _ in range(self._clients)))
        await self._observe(work, result, total)
        result.wakes = await self._wakes() - wakes_before
        if result.failures:
            raise Failure("\n".join([f"{len(result.failures)} requests failed. The first:", *result.failures[:10]]))
        if wrong := miscounted(self._answers):
            raise Failure(f"{len(wrong)} counters miscounted. The first: {next(iter(wrong.items()))}")
        return result

    async def _request(self, name: str, result: Round) -> None:
        began = time.perf_counter()
        try:
            async with self._http.get("/", headers={"ate-target-actor": f"default/{name}"}) as response:
                text = (await response.text()).strip()
            if response.status == 200 and text.isdecimal():
                self._answers[name].append(int(text))
            else:
                result.failures.append(f"{name}: {response.status} {text}")
        except (aiohttp.ClientError, TimeoutError) as error:
            result.failures.append(f"{name}: {error!r}")
        result.latencies.append(time.perf_counter() - began)

    async def _observe(self, work: "asyncio.Future[object]", result: Round, total: int) -> None:
        """Sample the sandboxes and show progress until `work` ends: in place on a terminal, else at each tenth."""
        tenths = 0
        while not work.done():
            await asyncio.wait([work], timeout=_SAMPLE_SECONDS)
            sandboxes = len(await asyncio.to_thread(live_sandboxes, self._directory))
            self.most_sandboxes = max(self.most_sandboxes, sandboxes)
            done = len(result.latencies)
            slots = ("#" * sandboxes).ljust(SLOTS, ".")
            line = f"  {done}/{total} requests, {len(result.failures)} failed, slots [{slots}]"
            if sys.stderr.isatty():
                print(f"\r\033[K{'' if work.done() else line}", end="", file=sys.stderr, flush=True)
            elif done * 10 // total > tenths:
                tenths = done * 10 // total
                print(line, file=sys.stderr, flush=True)
        work.result()

    async def _wakes(self) -> int:
        return sum(kind == "ActorStarted" for _, kind in await self._events())

    async def _events(self) -> list[tuple[str, str]]:
        await self.client.list_atespaces()  # A list waits until the read models show the whole log.
        url = Launch.load(Layout(self._directory)).service_settings()["ROOST_POSTGRES_URL"]
        connection = await asyncpg.connect(url)
        try:
            return list(
                map(tuple, await connection.fetch("SELECT subject, type FROM events ORDER BY sequence, ordinal"))
            )
        finally:
            await connection.close()


@asynccontextmanager
async def open_load(directory: Path, actors: int, clients: int) -> AsyncIterator[Load]:
    """On the running stack in `directory`."""
    settings = Launch.load(Layout(directory)).client_settings()
    async with (
        await Client.connect(settings["AX_SERVER"], settings["AX_TOKEN"]) as client,
        aiohttp.ClientSession(
            settings["AX_ROUTER"],
            headers={"Roost-Token": settings["AX_TOKEN"]},
            # aiohttp would quietly repeat a request that failed on a connection it had kept.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=_REQUEST_SECONDS),
        ) as http,
    ):
        yield Load(directory, client, http, actors, clients)
