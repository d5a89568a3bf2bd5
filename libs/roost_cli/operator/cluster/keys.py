"""What a cluster remembers for good: `cluster.json`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from roost_cli.operator.cluster.authority import Identity
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.files import damaged, read_document, write_document
from roost_cli.operator.keys import Keys, new_secret, new_token, password_from

FILE = "cluster.json"


@dataclass(frozen=True, repr=False)
class ClusterKeys(Keys):
    nats_seed: str
    """Every service knows `key`, so their NATS passwords come from this."""
    authority: Identity

    @classmethod
    def generate(cls, key: str | None) -> Self:
        return cls(key or new_secret(), new_token(), new_secret(), Identity.new_authority())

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
        return password_from(self.nats_seed, user)
