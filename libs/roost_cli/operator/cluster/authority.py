"""The cluster's own certificate authority."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from roost_platform.certificates import Authority, Host, Period, key_text, new_key

_NAME = "Roost cluster"
_AUTHORITY_DAYS = 20 * 365
_CERTIFICATE_DAYS = 2 * 365  # Apple's systems refuse one of more than 825.


def _host(text: str) -> Host:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return text


def _from_yesterday(days: int) -> Period:
    now = datetime.now(UTC)
    return now - timedelta(days=1), now + timedelta(days=days)


@dataclass(frozen=True)
class Identity:
    """Both are PEM."""

    certificate: str
    key: str = field(repr=False)

    @classmethod
    def new_authority(cls) -> Self:
        authority = Authority(_NAME, new_key())
        return cls(authority.certificate(_from_yesterday(_AUTHORITY_DAYS)), key_text(authority.key))

    def issue(self, name: str, hosts: Iterable[str]) -> "Identity":
        """Good for serving as those hosts, and for calling."""
        key = serialization.load_pem_private_key(self.key.encode(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        names, valid = map(_host, dict.fromkeys(hosts)), _from_yesterday(_CERTIFICATE_DAYS)
        return Identity(*Authority(_NAME, key).issue(name, names, valid, for_calling=True))
