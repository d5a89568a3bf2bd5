"""A blob's stored form: `RSB1`, 4 bytes that name the key, a 12-byte nonce, then AES-256-GCM over a zstd frame."""

import hashlib
import secrets

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from zstandard import ZstdError

from roost_domain.errors import RoostError
from roost_platform.snapshots.compression import Base, compress, decompress

_MAGIC = b"RSB1"
_HEAD_BYTES = 8
_NONCE_BYTES = 12


class UnusableSnapshotError(RoostError):
    """Trying again will not help."""

    code = "unusable_snapshot"


class Sealer:
    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)
        self._head = _MAGIC + hashlib.sha256(key).digest()[: _HEAD_BYTES - len(_MAGIC)]

    def seal(self, data: bytes, base: Base | None = None) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return self._head + nonce + self._cipher.encrypt(nonce, compress(data, base), self._head)

    def unseal(self, blob: bytes, name: str, base: Base | None = None) -> bytes:
        head, nonce = blob[:_HEAD_BYTES], blob[_HEAD_BYTES : _HEAD_BYTES + _NONCE_BYTES]
        if head.startswith(_MAGIC) and len(head) == _HEAD_BYTES and head != self._head:
            raise UnusableSnapshotError("the snapshot was sealed with another ROOST_KEY; set that key again")
        try:
            return decompress(self._cipher.decrypt(nonce, blob[_HEAD_BYTES + _NONCE_BYTES :], head), base)
        except (InvalidTag, ValueError, ZstdError):
            raise UnusableSnapshotError(f"the snapshot is damaged: {name} fails its check") from None
