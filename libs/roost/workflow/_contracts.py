"""A Relay contract as a step. The workflows service proposes it, once."""

from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from roost import _payloads
from roost.workflow._step import ask
from roost_domain.workflows import steps
from roost_domain.workflows.limits import measure


@dataclass(frozen=True)
class ContractOutcome:
    id: str
    state: str
    outcome: str | None = None
    """Once its state is TERMINATED: completed, rejected, expired, cancelled or failed."""
    reason: str = ""
    result: Any = None
    """What the party that completed it gave."""
    terms: dict[str, Any] = field(default_factory=dict)
    parties: dict[str, str] = field(default_factory=dict)
    """The member that has each role, as ATESPACE/NAME."""


def propose_contract(
    intent: str,
    *,
    terms: Mapping[str, Any] | None = None,
    requirements: Mapping[str, Any] | None = None,
    role_requirements: Mapping[str, Mapping[str, Any]] | None = None,
    quorum: int | None = None,
    timeout: timedelta | float = timedelta(minutes=5),
    module: str | None = None,
    fallback_strategy: str | None = None,
    headers: Mapping[str, str] | None = None,
    until: Literal["TERMINATED", "ESTABLISHED"] = "TERMINATED",
) -> Coroutine[Any, Any, ContractOutcome]:
    """Propose a contract to the agents in the run's atespace, and wait until it ends, whatever its outcome.

    `timeout` bounds the negotiation, and `headers` meet the intent's preconditions. A refusal raises ApplicationError,
    with its code as `type`. Cancelling the wait, or closing the run, cancels the contract. With `until="ESTABLISHED"`
    the wait is over once the parties have agreed, and the contract outlives the run.
    """

    def proposal() -> steps.ProposeContract:
        request = _payloads.checked(
            steps.ProposeContract,
            intent=intent,
            terms=_payloads.encode(terms or {}, "the contract's terms"),
            requirements=_payloads.encode(requirements or {}, "the contract's requirements"),
            role_requirements=_payloads.encode(role_requirements or {}, "the roles' requirements"),
            quorum=quorum,
            seconds=_payloads.seconds(timeout),
            module=module,
            fallback_strategy=fallback_strategy,
            headers=dict(headers or {}),
            until=until,
        )
        measure(request.model_dump(), "the proposal")
        return request

    return ask(proposal, lambda result: _payloads.decode(result, ContractOutcome, "the outcome"))
