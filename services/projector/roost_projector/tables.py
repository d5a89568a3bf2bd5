"""The read models. To project another kind of aggregate, add a `View` to `VIEWS`.

A row depends on the log alone, never on a clock or on where a batch ended, so a rebuild gives the same rows.
"""

import json
from typing import Any

from roost_domain.pools.aggregate import POOL, PoolState, render_pool
from roost_domain.tasks.evolve import TASK
from roost_domain.tasks.state import TaskState
from roost_domain.tasks.status import render
from roost_domain.tokens import TOKEN, TokenState
from roost_projector.views import approvals, config, contracts, usage, workflows
from roost_projector.views.view import NAME, View

SCHEMA_VERSION = 5
"""Raise it when a table, or what goes into one, changes. Tables of any other version are rebuilt."""


def _task_row(state: TaskState) -> dict[str, object]:
    task = render(state)
    return {
        "id": state.id,
        "atespace": state.atespace,
        "name": state.name,
        "labels": json.dumps(state.labels),
        "phase": task.status.phase,
        "tier": task.status.tier,
        "resource": task.model_dump_json(exclude_none=True),
        "due_at": state.due_at,
        "holder_session": state.holder.session if state.holder else None,
    }


def _token_row(state: TokenState) -> dict[str, object]:
    return {"name": state.grant.name, "resource": state.grant.model_dump_json(exclude_none=True)}


def _pool_row(state: PoolState) -> dict[str, object]:
    resource = render_pool(state).model_dump_json(exclude_none=True)
    return {"atespace": state.atespace, "name": state.name, "labels": json.dumps(state.labels), "resource": resource}


_TASKS = View(
    TASK,
    "tasks",
    columns={
        "id": "text NOT NULL",
        "atespace": NAME,
        "name": NAME,
        "labels": "jsonb NOT NULL",
        "phase": "text NOT NULL",
        "tier": "text",
        "resource": "jsonb NOT NULL",
        "due_at": "timestamptz",
        "holder_session": "text",
    },
    indexes=(
        "(id)",
        "(atespace, name)",
        "(due_at) WHERE due_at IS NOT NULL",
        "(holder_session) WHERE holder_session IS NOT NULL",
    ),
    row=_task_row,
)
_TOKENS = View(
    TOKEN, "tokens", columns={"name": NAME, "resource": "jsonb NOT NULL"}, indexes=("(name)",), row=_token_row
)
_POOLS = View(
    POOL,
    "workerpools",
    columns={"atespace": NAME, "name": NAME, "labels": "jsonb NOT NULL", "resource": "jsonb NOT NULL"},
    indexes=(),
    row=_pool_row,
)

VIEWS: tuple[View[Any], ...] = (
    _TASKS,
    _TOKENS,
    _POOLS,
    *config.VIEWS,
    *approvals.VIEWS,
    *usage.VIEWS,
    *workflows.VIEWS,
    *contracts.VIEWS,
)
TABLES = ("positions", "events", "endings", *(view.table for view in VIEWS))
VERSION = " ".join([str(SCHEMA_VERSION), *(f"{each.aggregate.kind}:{each.aggregate.state_version}" for each in VIEWS)])

DEFINITION = """
    CREATE SCHEMA roost;
    CREATE TABLE roost.positions (
        name text PRIMARY KEY,
        version text NOT NULL,
        sequence bigint NOT NULL,
        commit_id text NOT NULL,
        tombstone bigint NOT NULL DEFAULT 0
    );
    CREATE TABLE roost.events (
        sequence bigint NOT NULL,
        ordinal integer NOT NULL,
        subject text COLLATE "C" NOT NULL,
        id text COLLATE "C" NOT NULL,
        type text NOT NULL,
        version integer NOT NULL,
        time timestamptz NOT NULL,
        principal text NOT NULL,
        session_id text COLLATE "C" NOT NULL,
        span_id text COLLATE "C" NOT NULL,
        causality_id text COLLATE "C" NOT NULL,
        data jsonb NOT NULL,
        atespace text COLLATE "C" NOT NULL,
        summary text NOT NULL,
        failed boolean NOT NULL,
        is_audited boolean NOT NULL,
        PRIMARY KEY (sequence, ordinal)
    );
    CREATE INDEX ON roost.events (subject, sequence, ordinal);
    CREATE INDEX ON roost.events (session_id, sequence, ordinal);
    CREATE INDEX ON roost.events (id);
    CREATE INDEX ON roost.events (span_id);
    CREATE INDEX ON roost.events (causality_id) WHERE causality_id <> '';
    CREATE INDEX ON roost.events (sequence, ordinal) WHERE is_audited;
    CREATE INDEX ON roost.events (atespace, sequence, ordinal) WHERE is_audited;
    CREATE INDEX ON roost.events (subject) WHERE principal LIKE 'workflow:%';
    CREATE INDEX ON roost.events ((data -> 'payer' ->> 'id'))
        WHERE subject LIKE 'roost.log.task.%' AND type IN ('TaskForked', 'TaskParented');
    CREATE TABLE roost.endings (
        sequence bigint PRIMARY KEY,
        subject text COLLATE "C" NOT NULL,
        time timestamptz NOT NULL,
        node text NOT NULL
    );
    CREATE INDEX ON roost.endings (subject);
    CREATE INDEX ON roost.endings (time);
    CREATE INDEX ON roost.endings (node, sequence) WHERE node <> '';
""" + "".join(view.definition for view in VIEWS)
