"""The token with which a worker joins. It is the worker role's files, so joining needs no service to be up."""

import base64
import json
import re
import zlib
from pathlib import Path

from roost_cli.operator import env_file
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.files import write_private

_PREFIX = "roost-join-1."
_MAX_BYTES = 4 * 2**20
_MAX_TOKEN = 100_000  # Linux takes 128 KiB in one argument or variable.


def pack(directory: Path) -> str:
    files = {path.name: path.read_text() for path in sorted(directory.glob("[!.]*"))}
    token = _PREFIX + base64.urlsafe_b64encode(zlib.compress(json.dumps(files).encode(), 9)).decode()
    if len(token) > _MAX_TOKEN:
        largest = max(files, key=lambda name: len(files[name]))
        raise OperatorError(
            f"{directory / largest} is too large for a token; unset {largest.upper()} and run "
            "`roost cluster init` again, or start the worker with --env-file"
        )
    return token


def unpack(token: str, directory: Path) -> Path:
    """Write its files, and give the one with the settings."""
    token = "".join(token.split())  # A terminal or a mail may have folded it.
    if not token.startswith(_PREFIX):
        newer = "it comes from a newer Roost; upgrade this one" if token.startswith("roost-join-") else ""
        raise OperatorError(f"--join: {newer or 'that is not a join token; `roost cluster token DIR` prints one'}")
    try:
        inflater = zlib.decompressobj()
        files = json.loads(inflater.decompress(base64.urlsafe_b64decode(token.removeprefix(_PREFIX)), _MAX_BYTES))
        plain = all(re.fullmatch(r"\w[\w.]*", name) and isinstance(text, str) for name, text in files.items())
        if not (inflater.eof and plain and env_file.NAME in files):
            raise ValueError
    except (ValueError, zlib.error, AttributeError, RecursionError):
        raise OperatorError("--join: the token is damaged or cut short; copy all of it") from None
    directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory.mkdir(mode=0o700, exist_ok=True)
    for name, text in files.items():
        write_private(directory / name, text)
    return directory / env_file.NAME
