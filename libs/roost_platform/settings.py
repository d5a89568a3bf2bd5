"""Settings that every service reads from `ROOST_*` variables. A service's own settings extend these."""

import hmac
import logging
import os
import re
from pathlib import Path
from typing import TypeVar

from pydantic import ByteSize, Field, FilePath, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

T = TypeVar("T", bound=BaseSettings)
DEFAULT_WORKER_DIR = Path("/var/lib/roost/worker")


def inbox_of(user: str) -> str:
    """Replies to one NATS user come under this, so that permissions can keep them from the others."""
    return f"_INBOX.{user}"


def default_cache_dir() -> Path:
    """Programs and images, shared by every stack on this machine."""
    if chosen := os.environ.get("ROOST_CACHE_DIR"):
        return Path(chosen).absolute()
    if os.geteuid() == 0:
        return Path("/var/cache/roost")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "roost"


def read_settings(kind: type[T], manual: str = "operations") -> T:
    """Exits if a variable has a bad value. `manual` is the page of docs/ that lists them."""
    try:
        return kind()
    except ValidationError as error:
        faults = "; ".join(f"ROOST_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
        raise SystemExit(f"Error: {faults}. docs/{manual}.md lists the settings.") from None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ROOST_", env_ignore_empty=True, hide_input_in_errors=True)

    nats_url: SecretStr = Field(description="nats://USER:PASSWORD@HOST:PORT; several are separated by commas.")
    key: SecretStr = Field(min_length=32, description="The cluster's key. Snapshots cannot be opened without it.")
    operator_token: SecretStr | None = Field(None, min_length=32, description="A token with every role.")
    host: str = "127.0.0.1"
    ops_port: int = Field(0, description="Serves /healthz, /readyz and /metrics. 0 lets the system choose.")
    log_level: str = "INFO"
    lease_seconds: float = Field(15, ge=2, description="How long a silent worker keeps its actors.")
    wake_timeout_seconds: float = Field(120, gt=0, description="How long a request waits for its task, in all.")
    parking_seconds: float = Field(30, gt=0, description="How long a request waits for a slot.")
    parking_capacity: int = Field(1024, ge=1, description="How many requests may wait for a slot, per process.")
    snapshot_store: str = Field("jetstream", description="Where snapshots are kept: jetstream, or s3://BUCKET/PREFIX.")
    snapshot_grace_seconds: float = Field(300, ge=1, allow_inf_nan=False, description="How long garbage is kept.")
    snapshot_store_bytes: ByteSize = Field(ByteSize(10 * 2**30), gt=0, description="Bounds the JetStream store.")
    stream_replicas: int = Field(1, ge=1, le=5, description="How many NATS servers keep each new stream.")
    tls_ca_file: FilePath | None = Field(None, description="The cluster's authority, which other services must have.")
    tls_cert_file: FilePath | None = Field(None, description="This service's certificate. It turns TLS on.")
    tls_key_file: FilePath | None = Field(None, validate_default=True, description="That certificate's key.")

    @field_validator("log_level")
    @classmethod
    def _check_level(cls, level: str) -> str:
        if (level := level.strip().upper()) not in logging.getLevelNamesMapping():
            raise ValueError("write debug, info, warning or error")
        return level

    @field_validator("tls_key_file")
    @classmethod
    def _check_tls(cls, key: Path | None, info: ValidationInfo) -> Path | None:
        if len({each is None for each in (key, *(info.data.get(f"tls_{x}_file", key) for x in ("ca", "cert")))}) > 1:
            raise ValueError("set it, ROOST_TLS_CERT_FILE and ROOST_TLS_CA_FILE together, or none of them")
        return key

    @field_validator("snapshot_store")
    @classmethod
    def _check_store(cls, url: str) -> str:
        url = url.strip().rstrip("/")
        if not re.fullmatch(r"jetstream|s3://\w[\w.-]+(/(?!\.\.?(/|$))[\w.=+-]+)*", url, re.ASCII):
            raise ValueError("write jetstream, or s3://BUCKET/PREFIX in letters, digits and ._-=+/")
        return url

    @property
    def has_ops_listener(self) -> bool:
        return True

    def derive_key(self, purpose: str) -> bytes:
        return hmac.digest(self.key.get_secret_value().encode(), purpose.encode(), "sha256")


class PostgresSettings(Settings):
    postgres_url: SecretStr = Field(description="postgresql://USER:PASSWORD@HOST:PORT/DATABASE")


class NodeAddress(Settings):
    """For the services that forward to the Relay node."""

    relay_node: str = Field("http://127.0.0.1:8084", pattern=r"^https?://\S+$", description="The bootstrap node's URL.")
