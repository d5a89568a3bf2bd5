"""Which workers a stack should start or let go, given what its pools want. Nothing here acts.

Workers with the same labels can stand in for each other, so pools are told apart by their labels alone.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from roost_cli.operator.layout import MAX_WORKERS

Labels = dict[str, str]
Roster = Mapping[int, Labels]
"""The workers that run, by index, with the labels of their pool."""


@dataclass(frozen=True)
class Pool:
    labels: Labels
    least: int
    most: int
    wanted: int


@dataclass(frozen=True)
class Seen:
    """What the controller has heard from a worker."""

    draining: bool = False
    assigned: int = 0


@dataclass(frozen=True)
class Moves:
    start: dict[int, Labels] = field(default_factory=dict)
    surplus: set[int] = field(default_factory=set)


def hold_at(count: int, roster: Roster) -> Moves:
    """With no pool: the first `count` workers, without labels."""
    return Moves(
        start={index: {} for index in range(count) if index not in roster},
        surplus={index for index, labels in roster.items() if index >= count or labels},
    )


def follow(pools: Sequence[Pool], roster: Roster, seen: Mapping[int, Seen], leaving: set[int]) -> Moves:
    """`leaving` are those that the supervisor has drained itself. They are the first to go, but may be called back.

    A worker that an operator has drained is left alone. Another takes its place, if `most` allows one.
    """
    kinds = _merged(pools)
    members = [[index for index, labels in roster.items() if labels == kind.labels] for kind in kinds]
    set_aside = {index for each in members for index in each if seen.get(index, Seen()).draining} - leaving
    wishes = [min(kind.wanted, kind.most - len(set_aside & {*each})) for kind, each in zip(kinds, members, strict=True)]
    free = [index for index in range(MAX_WORKERS) if index not in roster]
    start, kept = {}, set(set_aside)
    for kind, indexes, count in zip(kinds, members, _ration(kinds, wishes, MAX_WORKERS - len(kept)), strict=True):
        working = sorted({*indexes} - set_aside, key=lambda i: (i in leaving, -seen.get(i, Seen()).assigned, i))
        kept.update(working[:count])
        for _ in range(min(count - len(working), len(free))):
            start[free.pop(0)] = kind.labels
    return Moves(start, roster.keys() - kept)


def _merged(pools: Sequence[Pool]) -> list[Pool]:
    kinds: dict[frozenset[tuple[str, str]], Pool] = {}
    for pool in pools:
        same = kinds.get(key := frozenset(pool.labels.items()), Pool({}, 0, 0, 0))
        kinds[key] = Pool(pool.labels, same.least + pool.least, same.most + pool.most, same.wanted + pool.wanted)
    return list(kinds.values())


def _ration(pools: Sequence[Pool], wishes: Sequence[int], ports: int) -> list[int]:
    """When the wishes exceed the ports: every pool's minimum first, and then one each in turn."""
    claims = sorted(
        (nth >= pool.least, nth, at) for at, pool in enumerate(pools) for nth in range(min(wishes[at], ports))
    )
    granted = Counter(at for _, _, at in claims[:ports])
    return [granted[at] for at in range(len(pools))]
