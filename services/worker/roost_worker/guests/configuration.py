"""What the runner is told of its task."""

import logging
from typing import Any

from roost_domain.errors import NotFoundError
from roost_domain.tasks.facts import Image
from roost_domain.tasks.state import TaskState
from roost_platform.secrets.reading import Secrets
from roost_platform.tasks.tunnel import DEFAULT_PORT, METADATA_PORT
from roost_worker.guests.stay import Stay

logger = logging.getLogger(__name__)


async def secret_env(state: TaskState, secrets: Secrets) -> dict[str, str]:
    """One that has been deleted since the task started is left out. Running processes have it still."""
    values = {}
    for variable in state.spec.env:
        if variable.value_from:
            try:
                value = await secrets.value(state.atespace, variable.value_from.secret_key_ref)
                values[variable.name] = value.decode(errors="replace")
            except NotFoundError as error:
                logger.warning("%s", error)
    return values


def configuration(stay: Stay, secrets: dict[str, str], *, prepared: bool) -> dict[str, Any]:
    """Until its workspaces are prepared, a task is at run 0, which has no command."""
    state, spec = stay.state, stay.state.spec
    image = state.image or Image(digest="")
    env = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
    env |= {} if image.user else {"HOME": "/root"}
    env |= image.env | {"PORT": str(DEFAULT_PORT), "AX_METADATA_URL": f"http://127.0.0.1:{METADATA_PORT}"}
    env["TRACEPARENT"] = stay.tenure.traceparent
    for attendant in stay.attendants:
        env |= attendant.env()
    env |= {each.name: each.value or "" for each in spec.env if not each.value_from} | secrets
    return {
        "op": "configure",
        "run": state.run if prepared else 0,
        # A sandbox that went back to an older snapshot must not run a finished command again.
        "command": state.command if prepared and not state.exit else [],
        "env": env,
        "cwd": spec.workspaces[0].directory if spec.workspaces else image.workdir or "/workspace",
        "user": image.user,
        "files": [file for attendant in stay.attendants for file in attendant.files()],
        "tty": spec.tty,
        "hostname": state.name,
        "debug": spec.debug,
    }
