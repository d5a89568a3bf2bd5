"""Three NATS servers with TLS and permissions, Postgres and S3, each in a namespace. No service runs.

Only subprocesses may reach this S3: obstore's threads stay for good in the namespace in which they began.
"""

import ssl

import asyncpg
import pytest

from roost_cli.operator.backup import jetstream
from roost_platform.settings import Settings
from tests.backup.sites import KEY, SAMPLE, check_copying, check_sample, site
from tests.cluster.machines import cluster as new_cluster


@pytest.fixture
def cluster():
    with new_cluster({"ROOST_KEY": KEY}, start=False) as made:
        made.start_stores()
        yield made


def as_operator(cluster, directory, **values):
    given = {
        x: cluster.operator_env[key]
        for x in Settings.model_fields
        if (key := f"ROOST_{x.upper()}") in cluster.operator_env
    }
    return site(directory, given.pop("nats_url"), **given | values)


async def test_a_cluster_is_restored_with_replicas_and_saved_again(cluster, tmp_path, file):
    trust = ssl.create_default_context(cafile=cluster.operator_env["PGSSLROOTCERT"])
    database = await asyncpg.connect(cluster.operator_env["ROOST_POSTGRES_URL"].partition("?")[0], ssl=trust)
    await database.execute("CREATE SCHEMA roost CREATE TABLE positions ()")
    assert "Postgres already has read models" in cluster.roost("restore", SAMPLE, check=False).stderr
    await database.execute("DROP SCHEMA roost CASCADE")
    await database.close()

    cluster.roost("restore", SAMPLE)
    async with as_operator(cluster, tmp_path, snapshot_store="jetstream") as restored:
        for name in await jetstream.stream_names(restored.bus):
            assert len((await jetstream.api(restored.bus, f"INFO.{name}"))["cluster"]["replicas"]) == 2
        await check_copying(await restored.open())
    cluster.roost("backup", file)
    async with site(tmp_path) as copy:
        await check_sample(await copy.restore(file))
