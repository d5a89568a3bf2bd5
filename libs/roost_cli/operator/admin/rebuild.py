"""`roost rebuild`: make the read models again from the log, for a local stack or wherever the settings point."""

import asyncio
import os
from pathlib import Path

from roost_cli.operator.config import Launch
from roost_cli.operator.layout import Layout
from roost_cli.operator.stack.state import State
from roost_cli.operator.terminal import step
from roost_cli.operator.variables import parse_settings
from roost_platform.settings import PostgresSettings
from roost_projector.rebuild import rebuild as rebuild_read_models


def rebuild(directory: Path | None) -> None:
    layout = Layout.chosen(directory)
    state = State.load(layout)
    if state and state.supervisor.alive():
        settings = parse_settings(PostgresSettings, Launch.load(layout).service_settings())
    elif directory is None and os.environ.get("ROOST_NATS_URL"):
        settings = parse_settings(PostgresSettings, os.environ)
    else:
        raise layout.not_running()
    with step("Rebuilding the read models") as progress:
        asyncio.run(rebuild_read_models(settings, lambda done, total: progress(f"{done} of {total} commits")))
