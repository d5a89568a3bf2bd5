"""Where the operator lets images come from. Pulls run on the host, where no Gateway guards them.

A registry at a private address, one without trusted HTTPS, and a local directory must each be listed.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, Field, ValidationInfo, field_validator
from pydantic_settings import NoDecode

from roost_domain.egress.addresses import is_open
from roost_platform.images.errors import UnusableImageError
from roost_platform.images.references import REGISTRY, REPOSITORY, Local, Reference, Remote, parse
from roost_platform.settings import Settings


def _split(value: object) -> object:
    return [each.strip() for each in value.split(",") if each.strip()] if isinstance(value, str) else value


_Names = Annotated[list[str], NoDecode, BeforeValidator(_split)]
_Paths = Annotated[list[Path], NoDecode, BeforeValidator(_split)]


class ImageSettings(Settings):
    image_registries: _Names = Field(["*"], description="HOST[:PORT][/PREFIX], or * for any at a public address.")
    image_insecure_registries: _Names = Field([], description="Also allowed, over plain HTTP or with any certificate.")
    image_dirs: _Paths = Field([], description="Directories under which layouts and archives may lie.")
    image_auth_file: Path | None = Field(None, description="Credentials, as `skopeo login` or `docker login` writes.")
    image_max_bytes: ByteSize = Field(ByteSize(20 * 2**30), gt=0, description="Bounds one image, unpacked.")
    image_pull_seconds: float = Field(1800, gt=0, allow_inf_nan=False, description="Bounds one pull.")
    image_keep_days: float = Field(14, ge=1, description="How long an image that nothing uses stays in the cache.")

    @field_validator("image_registries", "image_insecure_registries")
    @classmethod
    def _check_registries(cls, entries: list[str], info: ValidationInfo) -> list[str]:
        entries = [entry.lower().rstrip("/") for entry in entries]
        for entry in entries:
            is_wildcard = entry == "*" and info.field_name == "image_registries"
            if not (is_wildcard or re.fullmatch(rf"{REGISTRY}(/{REPOSITORY})?", entry)):
                raise ValueError("write HOST[:PORT][/PREFIX] with no scheme, and commas between several")
        return entries

    @field_validator("image_dirs", "image_auth_file")
    @classmethod
    def _check_paths(cls, value: list[Path] | Path | None) -> list[Path] | Path | None:
        if value and not all(path.is_absolute() for path in (value if isinstance(value, list) else [value])):
            raise ValueError("write absolute paths")
        return value


def admit(text: str, settings: ImageSettings) -> Reference:
    """What the text names, if that is allowed. It asks no server, so `check_addresses` is still to come."""
    reference = parse(text)
    if isinstance(reference, Local):
        path = Path(os.path.realpath(reference.path))
        # skopeo would end the path at a colon, which a link may have brought in.
        if ":" in str(path) or not any(path.is_relative_to(os.path.realpath(each)) for each in settings.image_dirs):
            raise UnusableImageError("it is not under a directory that the operator lists in ROOST_IMAGE_DIRS")
        return replace(reference, path=path)
    if not ("*" in settings.image_registries or is_listed(reference, settings)):
        hint = "" if reference.registry else "; begin the name with one that is"
        raise UnusableImageError(f"its registry is not one that the operator lists in ROOST_IMAGE_REGISTRIES{hint}")
    return reference


def is_listed(reference: Remote, settings: ImageSettings) -> bool:
    return _covers(settings.image_registries, reference) or is_insecure(reference, settings)


def is_insecure(reference: Remote, settings: ImageSettings) -> bool:
    return _covers(settings.image_insecure_registries, reference)


def check_addresses(addresses: Iterable[str]) -> None:
    """For a registry that only `*` allows."""
    if not all(is_open(ip_address(each), 443, ()) for each in addresses):
        raise UnusableImageError(
            "its registry is at a private address, so the operator must list it in ROOST_IMAGE_REGISTRIES"
        )


def _covers(entries: list[str], reference: Remote) -> bool:
    return bool(reference.registry) and any(f"{reference.name}/".startswith(f"{entry}/") for entry in entries)
