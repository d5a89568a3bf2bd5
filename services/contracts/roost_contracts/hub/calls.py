"""What edge nodes ask of the bootstrap node, and its answers."""

from pydantic import Field

from roost_contracts.members.presence import Whereabouts
from roost_domain.events import Record
from roost_domain.relay.contract import Contract, Review
from roost_domain.relay.identity import Signed
from roost_domain.relay.nodes import BUCKETS
from roost_domain.relay.resources import Admission, Reason
from roost_domain.relay.values import Json
from roost_domain.resources import Name
from roost_platform.repository import Origin


class Sync(Record):
    have: list[str] = Field(min_length=BUCKETS, max_length=BUCKETS)


class Synced(Record):
    head: Signed
    buckets: dict[int, str]
    """Some or all of those that differ. Each is a JSON object of entries.

    An entry's key is its kind and a name: `member/`, `presence/`, `node/`, `token/`, `intent/` or `module/`.
    """


class Present(Record):
    members: dict[str, Whereabouts]


class AdmitCall(Record):
    """The bootstrap node checks the token itself."""

    token: str = Field(repr=False)
    key: tuple[Name, Name]
    admission: Admission


class ReviewCall(Record):
    contract: Contract
    review: Review
    origin: Origin
    withdraw: bool = False


class Verdict(Record):
    input: Json | None = None
    origin: Origin | None = None


class DecideCall(Record):
    token: str = Field(repr=False)
    atespace: Name
    approval_id: Name
    approved: bool
    reason: Reason


class Held(Record):
    """How far the bootstrap node has copied the caller's stream."""

    sequence: int = 0
