"""Secrets' values on a real NATS, through crashes, races and changes of key."""

import asyncio

import pytest

from roost_domain.config.aggregate import CONFIG, DeleteConfig, config_key
from roost_domain.config.secret import Secret
from roost_domain.errors import NotFoundError, TooLargeError
from roost_domain.tasks.spec import SecretKeyRef
from roost_platform.repository import Cause, Repository
from roost_platform.secrets.keeping import Keeper
from roost_platform.secrets.reading import Secrets
from roost_platform.secrets.sealing import Keyring, Place, UnreadableSecretError
from roost_platform.secrets.shelf import Shelf

OLD, NEW = b"o" * 32, b"n" * 32
CAUSE = Cause.user("test")


class CrashError(Exception):
    pass


class Process:
    """What one api or worker has."""

    def __init__(self, log, *masters):
        self.log, self.shelf = log, Shelf(log.bus, Keyring(masters or [OLD]))
        self.keeper, self.secrets = Keeper(log, self.shelf), Secrets(log, self.shelf)

    async def apply(self, value, name="one"):
        return await self.keeper.apply(Secret(metadata={"name": name}, string_data={"k": value}), CAUSE)

    async def delete(self, name="one"):
        command = DeleteConfig("default", "Secret", name)
        await Repository(self.log, CONFIG).execute(config_key("default", "Secret", name), command, CAUSE)
        await self.keeper.tidy("default", name)

    async def value(self, name="one", key="k"):
        return (await self.secrets.value("default", SecretKeyRef(name=name, key=key))).decode()

    async def stored(self):
        return [message async for message in self.shelf.stored()]

    def after_its_next(self, method, action):
        """Runs `action` just after the shelf's next call of `method`."""
        real = getattr(self.shelf, method)

        async def once(*arguments):
            delattr(self.shelf, method)
            result = await real(*arguments)
            await action()
            return result

        setattr(self.shelf, method, once)


async def crash(*_):
    raise CrashError


@pytest.fixture
async def api(log):
    process = Process(log)
    await process.shelf.ensure(max_bytes=2**16, discard="new")
    return process


async def test_a_reader_sees_each_change_at_once_and_only_the_last_is_kept(api, log):
    worker = Process(log)
    for value in ("a", "b", "a"):
        assert (await api.apply(value)).facts
        assert (await worker.value(), len(await api.stored())) == (value, 1)
    assert not (await api.apply("a")).facts
    with pytest.raises(NotFoundError, match="has no key 'other'"):
        await worker.value(key="other")
    await api.delete()
    assert await api.stored() == []
    with pytest.raises(NotFoundError, match="no secret default/one"):
        await worker.value()


async def test_equal_values_do_not_get_equal_versions(api):
    first = await api.apply("guessable")
    await api.delete()
    assert (await api.apply("guessable")).head.state.spec["version"] != first.head.state.spec["version"]


async def test_a_crash_between_the_writes_leaves_the_old_or_the_new_values(api, log):
    await api.apply("old")
    api.after_its_next("put", crash)
    with pytest.raises(CrashError):
        await api.apply("lost")
    assert await Process(log).value() == "old"

    api.keeper.tidy = crash
    with pytest.raises(CrashError):
        await api.apply("new")
    assert (await Process(log).value(), len(await api.stored())) == ("new", 3)
    await Process(log).keeper.tidy()
    assert (await Process(log).value(), len(await api.stored())) == ("new", 1)


async def test_a_slow_writer_survives_a_whole_life_of_its_secret_and_a_sweep(api, log):
    other = Process(log)

    async def overtake():
        await other.apply("quick")
        await other.delete()

    api.after_its_next("put", overtake)
    await api.apply("slow")
    assert await other.value() == "slow"
    api.after_its_next("put", other.keeper.tidy)
    await api.apply("swept")
    assert await other.value() == "swept"


async def test_readers_always_get_a_value_while_writers_and_rotations_race(api, log):
    await api.apply("0")

    async def write(process, values):
        for value in values:
            await process.apply(value)
            await process.keeper.rotate()

    writing = asyncio.gather(*(write(Process(log), values) for values in ("123", "456", "789")))
    while not writing.done():
        assert (await Process(log).value()).isdigit()
    await writing
    assert await api.value() in "369" and len(await api.stored()) == 1


async def test_rotation_moves_values_to_the_newest_key_and_keeps_what_it_cannot_read(api, log):
    await api.apply("kept")
    await Process(log, b"l" * 32).apply("stranded", "two")
    with pytest.raises(UnreadableSecretError, match="ROOST_SECRET_KEYS"):
        await Process(log, NEW).value()

    rotation = await Process(log, NEW, OLD).keeper.rotate()
    assert rotation.rotated == 1 and ["default/two" in each for each in rotation.problems] == [True]
    assert await Process(log, NEW).value() == "kept"
    assert await Process(log, b"l" * 32).value("two") == "stranded"
    with pytest.raises(UnreadableSecretError):
        await Process(log, OLD).value()

    await Process(log, NEW).apply("stranded", "two")
    assert await Process(log, NEW).value("two") == "stranded"


async def test_a_full_store_refuses_and_loses_nothing(api):
    await api.apply("small")
    with pytest.raises(TooLargeError, match="delete some"):
        for number in range(4):
            await api.apply("x" * 20_000, f"big-{number}")
    assert await api.value() == "small"


async def test_lost_values_are_reported_and_applying_again_mends_them(api):
    await api.apply("a")
    await api.shelf.erase(*await api.stored())
    with pytest.raises(UnreadableSecretError, match="missing"):
        await api.value()
    await api.apply("a")
    assert await api.value() == "a"


def test_sealed_values_open_only_whole_and_in_their_own_place():
    keyring, place = Keyring([OLD]), Place("red", "one", "v")
    sealed = keyring.seal(place, {"k": b"\0\xff"})
    assert keyring.unseal(place, sealed) == {"k": b"\0\xff"}
    for elsewhere in (place._replace(atespace="blue"), place._replace(name="two"), place._replace(version="w")):
        with pytest.raises(UnreadableSecretError, match="damaged"):
            keyring.unseal(elsewhere, sealed)
    for at in range(len(sealed)):
        for damaged in (sealed[:at], sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]):
            with pytest.raises(UnreadableSecretError):
                keyring.unseal(place, damaged)
