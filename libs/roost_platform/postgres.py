"""The way to the read models, which lie in the Postgres schema `roost`. Only the projector writes them.

Connections are made when they are needed, so a service starts, and serves its other paths, while Postgres is away.
`json` and `jsonb` values pass as text.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias

import asyncpg
from asyncpg import exceptions

from roost_domain.errors import UnavailableError
from roost_platform.settings import PostgresSettings

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
else:
    Connection = asyncpg.pool.PoolConnectionProxy

AWAITED = "roost.awaited"
"""A reader waits for the projector."""
PROJECTED = "roost.projected"
"""The NATS subject on which the projector says that the read models have moved on."""
NOT_BUILT = "read_models_not_built"
CONNECT_SECONDS = 5
QUERY_SECONDS = 10
MAX_CONNECTIONS = 4

_NOT_BUILT = (
    exceptions.InvalidCatalogNameError,
    exceptions.InvalidSchemaNameError,
    exceptions.UndefinedTableError,
    exceptions.UndefinedColumnError,
    exceptions.InvalidCachedStatementError,
)
_AWAY = (
    OSError,
    exceptions.InterfaceError,
    exceptions.InternalClientError,
    exceptions.PostgresConnectionError,
    exceptions.OperatorInterventionError,
    exceptions.InsufficientResourcesError,
    exceptions.InvalidAuthorizationSpecificationError,
    exceptions.IdleInTransactionSessionTimeoutError,
    exceptions.TransactionRollbackError,
)


async def open_pool(settings: PostgresSettings) -> asyncpg.Pool:
    """End it with `terminate()`: `close()` waits for a server that may not answer."""
    return await asyncpg.create_pool(
        settings.postgres_url.get_secret_value(),
        min_size=0,
        max_size=MAX_CONNECTIONS,
        timeout=CONNECT_SECONDS,
        command_timeout=QUERY_SECONDS,
        reset=_keep_as_it_is,
    )


async def _keep_as_it_is(_: object) -> None:
    """Nothing here outlasts a transaction, so a connection needs no round trip on its way back to the pool."""


@contextmanager
def reaching_postgres() -> Iterator[None]:
    """Whatever may pass by itself surfaces as UnavailableError."""
    try:
        yield
    except _NOT_BUILT as error:
        message = "the projector has not built the read models yet; check that it runs"
        raise UnavailableError(message, code=NOT_BUILT) from error
    except _AWAY as error:
        cause = str(error) or type(error).__name__
        raise UnavailableError(f"Postgres did not answer ({cause}); try again shortly") from error


@asynccontextmanager
async def transaction(pool: asyncpg.Pool) -> AsyncIterator[Connection]:
    """One transaction, inside `reaching_postgres`, that never hangs on a server that has stopped answering."""
    with reaching_postgres():
        async with asyncio.timeout(CONNECT_SECONDS):
            connection = await pool.acquire()
        try:
            begun = connection.transaction()
            await begun.start()
            yield connection
            await begun.commit()
        except BaseException:
            # A rollback would wait, with no limit, for the server to confirm that it dropped the query.
            with suppress(exceptions.InterfaceError):
                connection.terminate()
            raise
        finally:
            await pool.release(connection, timeout=CONNECT_SECONDS)
