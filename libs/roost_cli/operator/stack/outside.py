"""Checking a NATS or Postgres server that the settings name. Its URL holds a password, so no message repeats it."""

import asyncio

import asyncpg
import nats

from roost_cli.operator.errors import OperatorError
from roost_cli.operator.machine.programs import NATS, OLDEST_POSTGRES

_TIMEOUT_SECONDS = 10


def check_nats(url: str) -> None:
    asyncio.run(_check_nats(url))


def check_postgres(url: str) -> None:
    asyncio.run(_check_postgres(url))


def _unusable(variable: str, cause: object) -> OperatorError:
    return OperatorError(f"cannot use the server in {variable}: {cause}. Mend that, or unset it to have one started")


async def _check_nats(url: str) -> None:
    errors: list[Exception] = []

    async def note(error: Exception) -> None:
        errors.append(error)

    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            client = await nats.connect(url.split(","), error_cb=note, max_reconnect_attempts=1, reconnect_time_wait=0)
    except ValueError:
        raise _unusable("ROOST_NATS_URL", "write it like nats://USER:PASSWORD@HOST:PORT") from None
    except (OSError, nats.errors.Error) as error:
        raise _unusable("ROOST_NATS_URL", str([error, *errors][-1]) or "no answer") from None
    try:
        version = client.connected_server_version
        if (version.major, version.minor) < NATS.oldest:
            raise _unusable("ROOST_NATS_URL", f"it is {version.major}.{version.minor}, and Roost needs {NATS.wanted}")
        await client.jetstream().account_info()
    except nats.errors.Error:
        raise _unusable("ROOST_NATS_URL", "JetStream is off, or this user may not use it") from None
    finally:
        await client.close()


async def _check_postgres(url: str) -> None:
    try:
        connection = await asyncpg.connect(url, timeout=_TIMEOUT_SECONDS)
    except asyncpg.InvalidCatalogNameError:
        return  # The projector creates the database.
    except ValueError:
        raise _unusable("ROOST_POSTGRES_URL", "write it like postgresql://USER:PASSWORD@HOST:PORT/DATABASE") from None
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise _unusable("ROOST_POSTGRES_URL", str(error) or "no answer") from None
    major = connection.get_server_version().major
    await connection.close()
    if major < OLDEST_POSTGRES:
        raise _unusable("ROOST_POSTGRES_URL", f"it is {major}, and Roost needs PostgreSQL {OLDEST_POSTGRES} or newer")
