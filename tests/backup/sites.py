"""A NATS server with Roost's streams and no services. A test writes what those would."""

import os
import subprocess
import uuid
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

from roost_cli.operator.backup import archive, jetstream, restoring, saving
from roost_contracts.storage import Storage
from roost_domain.config.secret import Secret
from roost_domain.tasks import commands, facts, reports
from roost_domain.tasks.evolve import TASK
from roost_domain.tasks.resource import Task
from roost_platform.bus import Bus
from roost_platform.commits import open_log
from roost_platform.repository import Repository
from roost_platform.secrets.keeping import Keeper
from roost_platform.secrets.sealing import Keyring, Place, SecretSettings
from roost_platform.secrets.shelf import Shelf
from roost_platform.snapshots.store import SnapshotStore
from tests.projector.rig import CAUSE, HOLDER
from tests.storage.samples import origin
from tests.support.nats_server import nats_server
from tests.support.stack import BIN, clean_environment
from tests.support.waiting import until

KEY = "k" * 32
SAMPLE = Path(__file__).parent / "samples" / "backup-1.roost"


def roost(*args, env=None, check=True):
    command = [BIN / "roost", *map(str, args)]
    done = subprocess.run(command, env=clean_environment() | (env or {}), capture_output=True, text=True, timeout=300)
    assert (done.returncode == 0) == check and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


class Site:
    def __init__(self, settings, bus, exits, directory):
        self.settings, self.bus, self._exits, self._directory = settings, bus, exits, directory
        self.env = {"ROOST_NATS_URL": settings.nats_url.get_secret_value(), "ROOST_KEY": KEY}

    async def open(self):
        """As the services do when they start."""
        self.log = await open_log(self.bus)
        self.tasks = Repository(self.log, TASK)
        self.relay = await Storage.open(self.log, "hub", 2**26)
        self.store = await SnapshotStore.open(SimpleNamespace(settings=self.settings, exits=self._exits, bus=self.bus))
        self.shelf = Shelf(self.bus, Keyring.of(self.settings))
        await self.shelf.ensure(max_bytes=2**26, discard="new")
        return self

    async def backup(self, path, wait=None):
        with archive.new_file(path) as file:
            return await saving.save(self.bus, self.settings, archive.Writer(file, self.settings), wait)

    async def restore(self, path):
        await restoring.restore(self.bus, self.settings, archive.Reader(path).records(self.settings), lambda _: None)
        return await self.open()

    async def state(self, name):
        return (await self.tasks.load(("default", name))).state

    async def do(self, name, command):
        if isinstance(command, reports.Report):
            state = await self.state(name)
            command = reports.AsHolder(state.id, state.epoch, command)
        return (await self.tasks.execute(("default", name), command, CAUSE)).head

    async def wake(self, name):
        state = await self.state(name)
        if state is None:
            task = Task(metadata={"name": name, "atespace": "default"}, spec={})
            state = (await self.do(name, commands.Apply(task))).state
        await self.do(name, reports.Claim(state.id, HOLDER, called=True))
        return await self.do(name, reports.Running(1))

    async def sleep(self, name, memory):
        """Returns the manifest's name."""
        state, file = await self.state(name), self._directory / "pages"
        for digest in origin().shape.artifacts:
            file.write_text(f"artifact {digest}")
            await self.store.upload_artifact(digest, file)
        file.write_bytes(memory)
        manifest, _ = await self.store.upload(origin(), [file], None)
        fields = {"epoch": state.epoch, "time": state.changed_at, "size": 1, "worker": HOLDER.name, "cpu": "x"}
        snapshot = facts.SnapshotRef(id=uuid.uuid4().hex, manifest=manifest, **fields)
        await self.do(name, reports.Checkpointed(snapshot.id, dormant=True))
        await self.do(name, reports.Stored(snapshot))
        return manifest

    async def sleeper(self, name, memory):
        await self.wake(name)
        return await self.sleep(name, memory)

    async def memory(self, name):
        """Fetches all that a wake needs."""
        manifest = await self.store.manifest((await self.state(name)).snapshot.manifest)
        files = {digest: await self.store.artifact(digest) for digest in manifest.origin.shape.artifacts}
        (into := self._directory / uuid.uuid4().hex).mkdir()
        await self.store.download(manifest.files | files, into)
        return (into / "pages").read_bytes()

    async def set_secret(self, value):
        secret = Secret.model_validate(
            {"metadata": {"name": "keys", "atespace": "default"}, "stringData": {"a": value}}
        )
        await Keeper(self.log, self.shelf).apply(secret, CAUSE)

    async def secret(self):
        commit = await self.log.last("roost.log.config.default.secret.keys.*")
        version = commit.data.decode().rpartition('"version":"')[2].partition('"')[0]
        return (await self.shelf.get(Place("default", "keys", version)))["a"].decode()

    async def messages(self, stream):
        """By sequence."""
        return {each.sequence: (each.subject, each.data) async for each in jetstream.Tail(stream, 0).catch_up()}


@asynccontextmanager
async def site(parent, url=None, **values):
    (directory := parent / os.urandom(4).hex()).mkdir()
    async with AsyncExitStack() as exits:
        url = url or exits.enter_context(nats_server(directory))
        settings = SecretSettings(**{"nats_url": url, "key": KEY, "snapshot_store_bytes": "64MiB"} | values)
        bus = await Bus.connect(settings, "test")
        exits.push_async_callback(bus.close)
        yield Site(settings, bus, exits, directory)


async def check_sample(site):
    """It has what the frozen sample was made from."""
    assert (await site.memory("early"), await site.memory("late")) == (b"early", b"late")
    assert (await site.state("purged"), await site.secret()) == (None, "late")
    await check_copying(site)


async def check_copying(site):
    """Each of the Relay node's commits reaches the log once."""
    own, name = site.relay.own, uuid.uuid4().hex
    await own.append(f"{own.prefix}.member.{name}.i", name.encode(), {})
    await until(lambda: site.log.last(f"roost.log.member.{name}.i"))
    copies = [data for subject, data in (await site.messages(site.log)).values() if ".member." in subject]
    assert copies[:2] == [b"early", b"late"] and copies == [data for _, data in (await site.messages(own)).values()]
