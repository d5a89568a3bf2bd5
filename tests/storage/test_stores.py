"""What both stores do, and what each does alone."""

import asyncio
import os
import traceback

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic import ValidationError

from roost_domain.errors import UnavailableError
from roost_platform.settings import Settings
from roost_platform.snapshots.blobs import StoreFullError
from roost_platform.snapshots.manifest import CHUNK_BYTES
from roost_platform.snapshots.sealing import UnusableSnapshotError
from tests.storage.samples import digest, names, origin, remove

NAME = f"chunks/{digest('a')}"


async def test_a_blob_is_listed_until_it_is_deleted(either_store, open_store):
    blobs, data = (await open_store(**either_store)).blobs, os.urandom(2**20 + 1)
    await blobs.put(NAME, b"first")
    [first] = await blobs.list()
    await blobs.put(NAME, data)
    [second] = await blobs.list()
    assert (second.name, second.size, second.version != first.version) == (NAME, len(data), True)
    assert (await blobs.has(NAME), await blobs.get(NAME)) == (True, data)
    for _ in range(2):
        await blobs.delete([second])
        assert (await blobs.has(NAME), await blobs.get(NAME), await blobs.list()) == (False, None, [])


async def test_an_upload_sends_again_only_what_the_store_has_lost(either_store, open_store, tmp_path):
    store, file, data = await open_store(**either_store), tmp_path / "pages", os.urandom(CHUNK_BYTES + 9)
    file.write_bytes(data)
    _, base = await store.upload(origin(), [file], None)
    await remove(store, base.chunks[1].blob)
    _, manifest = await store.upload(origin(), [file], base)
    assert [new == old for new, old in zip(manifest.chunks, base.chunks, strict=True)] == [True, False]

    await store.upload_artifact(digest("image"), file)
    before = await names(store)
    await store.upload_artifact(digest("image"), file)
    assert await names(store) == before
    await remove(store, (await store.artifact(digest("image"))).chunks[1].blob)
    await store.upload_artifact(digest("image"), file)

    await store.download({"a": manifest.files["pages"], "b": await store.artifact(digest("image"))}, tmp_path)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() == data


async def test_a_base_spares_what_it_holds_and_is_needed_from_then_on(nats_url, open_store, tmp_path):
    store, golden, pages = await open_store(nats_url=nats_url), tmp_path / "golden", tmp_path / "pages"
    shared = os.urandom(2**18)
    golden.write_bytes(bytes(CHUNK_BYTES) + shared)
    data = os.urandom(4096) + shared + bytes(CHUNK_BYTES) + shared
    pages.write_bytes(data)
    await store.upload_artifact(digest("base"), golden)
    name, based = await store.upload(origin(), [pages], None, await store.base(digest("base")))
    assert sum(chunk.stored for chunk in based.chunks) < len(shared) / 10
    assert f"artifacts/{digest('base')}" in await store.named_by(name)
    await (await open_store(nats_url=nats_url)).download({"copy": based.files["pages"]}, tmp_path)
    assert (tmp_path / "copy").read_bytes() == data

    await remove(store, f"artifacts/{digest('base')}")
    elsewhere = await open_store(nats_url=nats_url)
    with pytest.raises(UnusableSnapshotError, match="lacks artifacts/"):
        await elsewhere.download(based.files, tmp_path)
    _, alone = await store.upload(origin(), [pages], based)  # It must not reuse chunks that need the base.
    await elsewhere.download({"again": alone.files["pages"]}, tmp_path)
    assert (tmp_path / "again").read_bytes() == data


async def test_a_big_upload_gives_way_to_a_download_but_not_for_ever(nats_url, open_store, tmp_path, monkeypatch):
    store, small, big = await open_store(nats_url=nats_url), tmp_path / "small", tmp_path / "big"
    small.write_bytes(b"small")
    big.write_bytes(bytes(17 * CHUNK_BYTES))
    _, manifest = await store.upload(origin(), [small], None)
    before, get, let_go = await names(store), store.blobs.get, asyncio.Event()

    async def slow_get(name):
        await let_go.wait()
        return await get(name)

    monkeypatch.setattr(store.blobs, "get", slow_get)
    download = asyncio.create_task(store.download(manifest.files, tmp_path))
    monkeypatch.setattr("roost_platform.snapshots.transfers._GIVE_WAY_SECONDS", 600)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(store.upload(origin(), [big], None), 0.5)
    assert await names(store) == before
    monkeypatch.setattr("roost_platform.snapshots.transfers._GIVE_WAY_SECONDS", 0.001)
    assert len((await store.upload(origin(), [big], None))[1].chunks) == 17
    let_go.set()
    await download


async def test_jetstream_keeps_no_tombstone_or_stray_piece_and_spares_a_newer_version(nats_url, open_store):
    blobs = (await open_store(nats_url=nats_url)).blobs
    jetstream = blobs._stream.bus.jetstream
    await blobs.put(NAME, b"old")
    old = await blobs.list()
    await blobs.put(NAME, b"new")
    await blobs.delete(old)
    assert await blobs.get(NAME) == b"new"
    await jetstream.publish("$O.roost-snapshots.C.cutshort", b"a piece")
    assert {blob.name for blob in await blobs.list()} == {NAME, "pieces/cutshort"}
    await blobs.delete(await blobs.list())
    assert (await jetstream.stream_info("OBJ_roost-snapshots")).state.messages == 0


async def test_other_files_in_the_bucket_are_never_listed(s3_url, open_store):
    store, neighbour = await open_store(snapshot_store=s3_url), await open_store(snapshot_store=f"{s3_url}-2")
    await store.blobs.put("artifacts/report.zip", b"not ours")
    await neighbour.blobs.put(NAME, b"not ours")
    assert await names(store) == set()


async def test_wrong_settings_are_explained_at_the_start(s3_url, open_store, monkeypatch):
    await open_store(snapshot_store=s3_url)
    with pytest.raises(SystemExit, match="another ROOST_KEY"):
        await open_store(snapshot_store=s3_url, key="other" * 8)
    with pytest.raises(SystemExit, match="no such bucket"):
        await open_store(snapshot_store="s3://misspelt")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(SystemExit, match="refused the credentials"):
        await open_store(snapshot_store=s3_url)
    monkeypatch.setenv("AWS_ENDPOINT_URL", os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"))
    with pytest.raises(SystemExit, match="AWS_ENDPOINT_URL is not a plain URL"):
        await open_store(snapshot_store=s3_url)


async def test_the_first_format_of_the_owners_mark_is_recognised(s3_url, open_store):
    blobs = (await open_store(snapshot_store=s3_url, check=False)).blobs
    mark = b'{"format": 1, "cluster": "e0c3dcc68445bbe39df93da732e605a4d69457610d2513cd0395319e40aadd26"}'
    await blobs.put("owner.json", mark)
    await blobs.check()
    assert await blobs.get("owner.json") == mark


async def test_later_trouble_is_told_apart_and_quotes_no_credentials(s3_url, open_store, monkeypatch):
    key = os.environ["AWS_ACCESS_KEY_ID"]

    async def refuse(request):
        status, code = request.match_info["status"], request.match_info["code"]
        return web.Response(status=int(status), text=f"<Error><Code>{code}</Code><Key>{key}</Key></Error>")

    app = web.Application()
    app.router.add_route("*", "/bucket/{status}/{code}", refuse)
    async with TestServer(app, host="127.0.0.1") as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
        blobs = (await open_store(snapshot_store="s3://bucket", check=False)).blobs
        for answer, kind in {
            "507/XMinioStorageFull": StoreFullError,
            "403/QuotaExceeded": StoreFullError,
            "403/InvalidAccessKeyId": UnavailableError,
            "503/SlowDown": UnavailableError,
        }.items():
            with pytest.raises(kind, match=answer.replace("/", " ")) as caught:
                await blobs.put(answer, b"data")
            assert key not in "".join(traceback.format_exception(caught.value))
        with pytest.raises(UnavailableError, match="no such bucket"):
            await blobs.get("404/NoSuchBucket")
    with pytest.raises(UnavailableError, match="did not answer"):
        await blobs.get(NAME)


@pytest.mark.parametrize("url", ["s3://", "bucket/a", "gs://bucket", "s3://me:secret@bucket", "s3://bucket/a/../b"])
def test_a_malformed_store_is_refused_without_being_quoted(url):
    with pytest.raises(ValidationError, match="s3://BUCKET/PREFIX") as caught:
        Settings(nats_url="unused", key="k" * 32, snapshot_store=url)
    assert "secret" not in str(caught.value)
