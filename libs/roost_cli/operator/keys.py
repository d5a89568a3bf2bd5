"""The keys that a stack and a cluster both keep for good."""

import hmac
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from roost_cli.operator.errors import OperatorError


def new_secret() -> str:
    return secrets.token_hex(32)


def new_token() -> str:
    return f"roost_{new_secret()}"


def password_from(seed: str, user: str) -> str:
    return hmac.digest(seed.encode(), user.encode(), "sha256").hex()


@dataclass(frozen=True, repr=False)
class Keys:
    key: str
    operator_token: str
    secret_keys: str | None = field(default=None, kw_only=True)
    """The last ROOST_SECRET_KEYS, so that a start without it can still read Secrets."""

    def following(self, variables: Mapping[str, str], kept_in: Path, *, keep_token: bool) -> Self:
        """As the operator's variables change them. `keep_token` is whether ROOST_OPERATOR_TOKEN is remembered."""
        if (variables.get("ROOST_KEY") or self.key) != self.key:
            raise OperatorError(f"ROOST_KEY is not the key in {kept_in}, which its snapshots need; unset it")
        token = (keep_token and variables.get("ROOST_OPERATOR_TOKEN")) or self.operator_token
        return replace(self, operator_token=token, secret_keys=variables.get("ROOST_SECRET_KEYS") or self.secret_keys)
