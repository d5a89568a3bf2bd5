"""What the routes of several kinds of resource share."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from roost_domain.errors import InvalidError
from roost_domain.events import Event
from roost_domain.resources import Document, ObjectMeta
from roost_domain.selectors import Selector, parse_selector
from roost_domain.units import MAX_DURATION_SECONDS
from roost_platform.reads import EVENTS, Filter, Page, Paging, Reads, within
from roost_platform.repository import Head


class ListQuery(Paging):
    label_selector: str = Field("", description="Such as `team=red,tier in (a,b),!trial`.")

    @property
    def selector(self) -> Selector:
        return parse_selector(self.label_selector)


class ApplyQuery(Document):
    dry_run: bool = Field(False, description="Check and answer, but change nothing.")


class ActionQuery(Document):
    wait: bool = Field(True, description="Answer only once it is so.")
    timeout_seconds: float = Field(600, ge=0, le=MAX_DURATION_SECONDS, description="How long to wait.")

    @property
    def patience(self) -> float | None:
        return self.timeout_seconds if self.wait else None

    @property
    def status(self) -> int:
        return 200 if self.wait else 202


def placed_by_path(names: Mapping[str, str], metadata: ObjectMeta) -> ObjectMeta:
    for field, wanted in names.items():
        if field in metadata.model_fields_set and (stated := getattr(metadata, field)) != wanted:
            raise InvalidError(f"metadata.{field} is {stated!r}, but the path says {wanted!r}; make them agree")
    return metadata.model_copy(update=names)


def selected(atespaces: Sequence[str], selector: Selector) -> Filter:
    rows = within(atespaces)
    for each in selector:
        if each.values is None:
            rows.require("(labels ? {}) != {}", each.key, each.negated)
        else:
            rows.require("coalesce(labels ->> {} = ANY({}), false) != {}", each.key, [*each.values], each.negated)
    return rows


async def events_of(reads: Reads, head: Head[Any], paging: Paging, only_type: str | None = None) -> Page[Event]:
    """Newest first, and none from an earlier resource of the same name."""
    rows = Filter().require("subject = {}", head.subject)
    if only_type:
        rows.require("type = {}", only_type)
    return await reads.page(EVENTS, rows, paging)
