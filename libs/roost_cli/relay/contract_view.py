"""A contract for people to read."""

from collections.abc import Iterator

from roost_cli.ax.output import age, section, table
from roost_cli.relay.showing import compact, fields, moment, settings
from roost_domain.relay.contract import NEGOTIATING
from roost_domain.relay.resources import ContractView

HEADER = ("ID", "ATESPACE", "INTENT", "STATE", "ACCEPTED", "AGE")


def state(view: ContractView) -> str:
    return f"{view.state} ({view.outcome})" if view.outcome else view.state


def headline(view: ContractView) -> str:
    return f"{state(view)}: {view.reason}" if view.reason else state(view)


def accepted(view: ContractView) -> str:
    return f"{sum(each.answer == 'accepted' for each in view.parties)}/{len(view.parties)}"


def row(view: ContractView) -> tuple[object, ...]:
    return view.contract_id, view.atespace, view.intent, state(view), accepted(view), age(moment(view.created_at))


def faults(view: ContractView) -> Iterator[str]:
    for party in view.parties:
        who = f"{party.role} ({party.member})"
        yield from (f"{who}: {each.field}: {each.message}" for each in party.problems)
        if party.reason:
            yield f"{who}: {party.answer}: {party.reason}"
    if failure := view.failure:
        yield f"the module failed on record {failure.sequence} ({failure.input}): {failure.reason}"


def describe(view: ContractView) -> Iterator[str]:
    yield from fields(
        {
            "Contract": view.contract_id,
            "State": state(view),
            "Reason": view.reason,
            "Result": None if view.result is None else compact(view.result),
            "Intent": view.intent,
            "Pool": view.pool,
            "Atespace": view.atespace,
            "Session": view.session_id,
            "Module": view.module,
            "Fallback": view.fallback_strategy,
            "Quorum": f"{view.quorum} ({accepted(view)} accepted in round {view.round})",
            "Agree by": moment(view.negotiation_ttl) if view.state in NEGOTIATING else None,
            "Proposed": f"{moment(view.created_at)} by {view.proposed_by}",
            "Updated": f"{moment(view.updated_at)} (record {view.records})",
        }
    )
    rows = [(it.role, it.member, it.capability.function, it.answer, ",".join(it.sends_to)) for it in view.parties]
    yield from section("Parties", table(("ROLE", "MEMBER", "FUNCTION", "ANSWER", "SENDS TO"), rows))
    yield from section("Problems", list(faults(view)))
    if review := view.review:
        asked = {"Approval": review.approval_id, "Reviewer": review.reviewer or "any token that can approve"}
        asked |= {"Deadline": moment(review.deadline), "Reason": review.reason}
        yield from section("Review", fields(asked | {"Details": compact(review.details) if review.details else ""}))
    title = {"TERMINATED": "Last terms"}.get(
        view.state, "Proposed terms" if view.state in NEGOTIATING else "Agreed terms"
    )
    yield from section(title, [f"{key}: {compact(value)}" for key, value in sorted(view.terms.items())])
    yield from section("Agreed limits", [f"{it.role}: {settings(it.limits)}" for it in view.parties if it.limits])
