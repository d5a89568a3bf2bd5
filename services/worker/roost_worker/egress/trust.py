"""Who is trusted: the cluster's authority by guests, and the machine's and the operator's authorities by the gateway.

The authority is derived from the cluster's key, so every worker has the same one, and none has it on a disk.
"""

import os
import ssl
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from roost_domain.egress.addresses import literal
from roost_domain.tasks.state import TaskState
from roost_platform.certificates import Authority
from roost_worker.egress.settings import EgressSettings

_CA_FILE = "/usr/local/share/ca-certificates/roost.crt"
_BUNDLE = "/etc/ssl/roost-bundle.pem"
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
ENV = {"NODE_EXTRA_CA_CERTS": _CA_FILE} | dict.fromkeys(
    ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT"), _BUNDLE
)
_VALID = datetime(2025, 1, 1, tzinfo=UTC), datetime(2125, 1, 1, tzinfo=UTC)
_PEM = serialization.Encoding.PEM


class Trust:
    def __init__(self, settings: EgressSettings) -> None:
        number = int.from_bytes(settings.derive_key("gateway authority")) >> 1  # Below the curve's order.
        self._issuer = Authority("Roost gateway", ec.derive_private_key(number, ec.SECP256R1()))
        serial = int.from_bytes(settings.derive_key("gateway authority serial")[:16])
        self.authority = self._issuer.certificate(_VALID, serial)
        self._operators = _authorities_in(settings.egress_ca_file) if settings.egress_ca_file else ""
        self._serving = lru_cache(256)(self._make_serving)

    @cached_property
    def upstream(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if self._operators:
            context.load_verify_locations(cadata=self._operators)
        return context

    def files(self, state: TaskState) -> list[dict[str, Any]]:
        ours = self.authority + self._operators
        named = [state.image.env[name] for name in ENV if name in state.image.env] if state.image else []
        # An image may have no bundle, and ours takes the place of those that its programs bring along.
        public = "" if state.spec.uses_default_image else self._public
        return [
            {"path": _CA_FILE, "content": ours},
            {"path": _BUNDLE, "content": "\n".join([public, ours]), "after": [*_SYSTEM_BUNDLES, *named]},
        ]

    @cached_property
    def _public(self) -> str:
        return next((path.read_text(errors="replace") for path in map(Path, _SYSTEM_BUNDLES) if path.exists()), "")

    def serving(self, host: str) -> ssl.SSLContext:
        """For posing as this host to a guest."""
        return self._serving(host, datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0))

    def _make_serving(self, host: str, today: datetime) -> ssl.SSLContext:
        valid = today - timedelta(days=1), today + timedelta(days=30)
        certificate, key = self._issuer.issue(host[-64:], [literal(host) or host], valid)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with open(os.memfd_create("certificate"), "wb", 0) as file:  # `ssl` loads keys only from files.
            file.write((certificate + key).encode())
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


def _authorities_in(path: Path) -> str:
    try:
        return "".join(each.public_bytes(_PEM).decode() for each in x509.load_pem_x509_certificates(path.read_bytes()))
    except ValueError:
        raise SystemExit(f"Error: ROOST_EGRESS_CA_FILE, {path}, holds no certificate; give it in PEM form") from None
