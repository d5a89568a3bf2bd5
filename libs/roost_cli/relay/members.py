"""`members`, `admit`, `revoke` and `digest`."""

from argparse import Namespace
from collections.abc import Sequence

from roost_cli.ax.output import section, table
from roost_cli.relay.keys import read_public
from roost_cli.relay.node import connect
from roost_cli.relay.showing import fields, moment, show, show_list
from roost_domain.errors import NotFoundError
from roost_domain.relay.capabilities import Capability
from roost_domain.relay.identity import fingerprint


def _functions(capabilities: Sequence[Capability]) -> str:
    return ",".join(each.function for each in capabilities)


def _short(fingerprint: str) -> str:
    return fingerprint[: len("sha256:") + 16]


async def show_all(args: Namespace) -> None:
    async with connect(args) as client:
        members = await client.members(everywhere=args.all_atespaces)
    show_list(
        args,
        members,
        ("MEMBER", "STATUS", "NODE", "FUNCTIONS", "TASK", "KEY"),
        lambda it: (it.member, it.status, it.node, _functions(it.capabilities), it.task, _short(it.fingerprint)),
    )


async def admit(args: Namespace) -> None:
    key = read_public(args.key)
    async with connect(args) as client:
        try:
            metadata = (await client.member(args.name)).metadata  # An admission replaces it.
        except NotFoundError:
            metadata = {}
        member = await client.admit(args.name, key, metadata=metadata)
    show(args, member, [f"{member.member} admitted with the key {member.fingerprint}"])


async def revoke(args: Namespace) -> None:
    async with connect(args) as client:
        member = await client.revoke(args.name, args.reason)
    show(args, member, [f"{member.member} revoked, with the key {member.fingerprint}"])


async def digest(args: Namespace) -> None:
    async with connect(args) as client:
        digest, root = await client.digest(), fingerprint(await client.root_key())
    rows = [(it.member, it.node, _functions(it.capabilities), _short(it.fingerprint)) for it in digest.members]
    lines = [
        *fields({"Verified with": root, "Issued": moment(digest.issued_at), "Expires": moment(digest.expires_at)}),
        *section("Members", table(("MEMBER", "NODE", "FUNCTIONS", "KEY"), rows)),
        *section("Revoked keys", digest.revoked),
    ]
    show(args, dict(digest) | {"root_fingerprint": root}, lines)
