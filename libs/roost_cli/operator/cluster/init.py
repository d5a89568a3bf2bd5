"""`roost cluster init`. Everything is checked before a file is written."""

import ipaddress
import os
import re
from pathlib import Path

from roost_cli.operator import env_file
from roost_cli.operator.cluster.keys import FILE, ClusterKeys
from roost_cli.operator.cluster.roles import PASSED_ON, Cluster
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.files import write_private
from roost_cli.operator.variables import parse_settings
from roost_platform.secrets.sealing import SecretSettings

# These are one machine's or one process's, or are made here.
_NOT_PASSED_ON = (
    *("ROOST_DIR", "ROOST_CACHE_DIR", "ROOST_ENV_FILE", "ROOST_JOIN_TOKEN", "ROOST_NATS_URL", "ROOST_TLS_"),
    *("ROOST_PORT", "ROOST_GRPC_PORT", "ROOST_OPS_PORT", "ROOST_WORKER_NAME", "ROOST_SCALE_FILE"),
)


def _check_host(host: str) -> None:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        if len(host) > 253 or not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", host, re.ASCII):
            raise OperatorError(f"{host!r} is not a host; give a name or an address, with no scheme or port") from None


def init(
    directory: Path, nats: list[str], hosts: list[str], relay_node: str, nats_data: str, *, tls: bool
) -> list[str]:
    """Gives the names of the directories that it wrote."""
    for host in (*nats, *hosts, relay_node):
        _check_host(host)
    if len(nats) not in (1, 3, 5) or len(set(nats)) < len(nats):
        raise OperatorError("give --nats once, or for 3 or 5 different machines: a majority of them must be up")
    variables = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON) and value}
    variables = {name: value for name, value in variables.items() if not name.startswith(_NOT_PASSED_ON)}
    if not variables.get("ROOST_POSTGRES_URL", "").startswith(("postgresql://", "postgres://")):
        raise OperatorError("set ROOST_POSTGRES_URL to postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
    keys = ClusterKeys.load(directory) or ClusterKeys.generate(variables.get("ROOST_KEY"))
    keys = keys.following(variables, directory / FILE, keep_token=True)
    parse_settings(SecretSettings, variables | {"ROOST_KEY": keys.key, "ROOST_NATS_URL": nats[0]})
    directories = Cluster(keys, nats, hosts, relay_node, nats_data, tls, variables).directories()

    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    keys.save(directory)
    for role, files in directories.items():
        (directory / role).mkdir(mode=0o700, exist_ok=True)
        for name, text in files.items():
            write_private(directory / role / name, text)
        for path in (directory / role).iterdir():
            if path.name not in files and env_file.is_path(path.name.upper()):  # An earlier run's copy.
                path.unlink()
    return list(directories)
