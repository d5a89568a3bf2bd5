"""Waiting for a person, on the approval record that tasks and budgets also use."""

from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from roost import _payloads
from roost.workflow._step import ask
from roost_domain.approvals.commands import Question
from roost_domain.errors import InvalidError
from roost_domain.workflows import steps


@dataclass(frozen=True)
class ApprovalDecision:
    """True if it was approved."""

    id: str
    approved: bool
    phase: str
    """Approved, Denied or Expired."""
    decided_by: str | None
    """The name of the decider's token. None if nobody decided in time."""
    decided_at: datetime
    reason: str

    def __bool__(self) -> bool:
        return self.approved


def request_approval(
    action: str,
    *,
    details: Mapping[str, Any] | None = None,
    deciders: Sequence[str] = (),
    timeout: timedelta | float = timedelta(hours=24),
    default: Literal["deny", "approve"] = "deny",
) -> Coroutine[Any, Any, ApprovalDecision]:
    """Ask, and wait for the decision or the timeout. Cancelling the wait, or closing the run, withdraws the question.

    `deciders` are names of tokens. If there are none, any token with the approve role in the atespace may decide.
    """

    def question() -> steps.AskApproval:
        if isinstance(deciders, str):
            raise InvalidError("deciders is a list of names; put the name in brackets")
        request = _payloads.checked(
            steps.AskApproval,
            action=action,
            details=_payloads.encode(details or {}, "the approval's details"),
            deciders=list(deciders),
            seconds=_payloads.seconds(timeout),
            default=default,
        )
        Question(request.action, request.seconds, request.details, request.deciders, request.default)  # Checks it.
        return request

    return ask(question, lambda result: _payloads.decode(result, ApprovalDecision, "the decision"))
