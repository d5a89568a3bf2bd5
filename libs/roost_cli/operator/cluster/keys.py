"""What a cluster remembers for good: `cluster.json`."""

import hmac
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from roost_cli.operator.cluster.authority import Identity
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.files import damaged, read_document, write_document

FILE = "cluster.json"


@dataclass(frozen=True, repr=False)
class Keys:
    key: str
    operator_token: str
    nats_seed: str
    """Every service knows `key`, so their NATS passwords come from this."""
    authority: Identity
    secret_keys: str | None = None

    @classmethod
    def generate(cls, key: str | None) -> Self:
        made = (key or secrets.token_hex(32), f"roost_{secrets.token_hex(32)}", secrets.token_hex(32))
        return cls(*made, Identity.new_authority())

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        path = directory / FILE
        if (fields := read_document(path)) is None:
            if any(directory.glob("*/roost.env")):
                raise OperatorError(f"{path} is missing, and holds the key to this cluster's data; put it back")
            return None
        try:
            authority = Identity(**fields.pop("authority"))
            return cls(**fields, authority=authority)
        except (KeyError, TypeError) as error:
            raise damaged(path) from error

    def save(self, directory: Path) -> None:
        write_document(directory / FILE, asdict(self))

    def nats_password(self, user: str) -> str:
        return hmac.digest(self.nats_seed.encode(), user.encode(), "sha256").hex()
