"""Certificates, for the cluster's authority and for the gateway's. Every key is P-256, and all text is PEM."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from ipaddress import IPv4Address, IPv6Address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

Period = tuple[datetime, datetime]
Host = str | IPv4Address | IPv6Address
_PEM = serialization.Encoding.PEM


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_text(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


@dataclass(frozen=True)
class Authority:
    name: str
    key: ec.EllipticCurvePrivateKey

    def certificate(self, valid: Period, serial: int | None = None) -> str:
        """Its own. With a `serial`, the text is the same each time."""
        return self._sign(self._begin(self.name, self.key, valid, serial, is_authority=True))

    def issue(self, name: str, hosts: Iterable[Host], valid: Period, *, for_calling: bool = False) -> tuple[str, str]:
        """A certificate for serving as those hosts, and its new key."""
        key = new_key()
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, *[ExtendedKeyUsageOID.CLIENT_AUTH] * for_calling]
        names = [x509.DNSName(host) if isinstance(host, str) else x509.IPAddress(host) for host in hosts]
        builder = (
            self._begin(name, key, valid, None, is_authority=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), critical=False)
        )
        return self._sign(builder), key_text(key)

    def _begin(
        self, name: str, key: ec.EllipticCurvePrivateKey, valid: Period, serial: int | None, *, is_authority: bool
    ) -> x509.CertificateBuilder:
        issuer, subject = (x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, each)]) for each in (self.name, name))
        unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement")
        flags = dict.fromkeys((*unused, "encipher_only", "decipher_only"), False)
        usage = x509.KeyUsage(digital_signature=True, key_cert_sign=is_authority, crl_sign=is_authority, **flags)
        return (
            x509.CertificateBuilder(issuer, subject, key.public_key(), serial or x509.random_serial_number(), *valid)
            .add_extension(x509.BasicConstraints(is_authority, path_length=0 if is_authority else None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        )

    def _sign(self, builder: x509.CertificateBuilder) -> str:
        return builder.sign(self.key, hashes.SHA256(), ecdsa_deterministic=True).public_bytes(_PEM).decode()
