"""An edge node proves its key to the bootstrap node, and gets what it needs to connect."""

import asyncio
import time
from argparse import Namespace
from base64 import urlsafe_b64encode
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from roost.relay import RelayClient
from roost_cli.ax.output import complain
from roost_cli.operator.files import write_private
from roost_domain.errors import InvalidError, UnauthenticatedError, UnavailableError
from roost_domain.relay import identity
from roost_domain.relay.identity import MemberCertificate, UntrustedError
from roost_domain.relay.nodes import JOIN_PREFIX, JoinProof, Membership, Ticket

_SECONDS = 10
_FIRST_SECONDS = 120


def _fingerprint(pem: str) -> str:
    return identity.fingerprint(identity.read_public_key(pem.encode()))


def _saved(path: Path, key: RSAPrivateKey) -> tuple[Membership | None, str | None]:
    """Its membership, if that is for this key, and the fingerprint of the root that it knows."""
    try:
        saved = Membership.model_validate_json(path.read_bytes())
        certified = MemberCertificate.model_validate(saved.ticket.certificate.document).public_key
    except FileNotFoundError:
        return None, None
    except ValueError:
        raise InvalidError(f"{path} is damaged, or from a newer Roost; remove it, and the node joins again") from None
    is_for_this_key = _fingerprint(certified) == identity.fingerprint(key.public_key())
    return saved if is_for_this_key else None, _fingerprint(saved.root_public_key)


async def _ask(args: Namespace, key: RSAPrivateKey, root: str | None) -> Membership:
    proof = JoinProof(fingerprint=identity.fingerprint(key.public_key()), time=time.time_ns() // 1_000_000)
    token = JOIN_PREFIX + urlsafe_b64encode(identity.sign(key, "join", proof).model_dump_json().encode()).decode()
    async with RelayClient(args.bootstrap, token, retry_seconds=0) as client:
        answer = await client._ticket()
    if root not in (None, shown := _fingerprint(answer.root_public_key)):
        raise UntrustedError(f"the bootstrap node's key is {shown}, not {root}; check --bootstrap and --root")
    ticket = identity.opened(answer.ticket, identity.read_public_key(answer.root_public_key.encode()), "ticket", Ticket)
    return Membership(root_public_key=answer.root_public_key, ticket=ticket)


async def _ask_or_admit(args: Namespace, key: RSAPrivateKey, root: str | None) -> Membership:
    try:
        return await _ask(args, key, root)
    except UnauthenticatedError as error:
        if error.code != "not_admitted":
            raise
        if not args.name:
            raise UnauthenticatedError(f"{error}, as does --name with an admin's token", code=error.code) from None
    async with RelayClient(args.bootstrap, args.token, root=root) as client:
        await client.node()  # Checks the root first.
        await client.admit_node(args.name, key.public_key())
    return await _ask(args, key, root)


async def join(args: Namespace, key: RSAPrivateKey, directory: Path) -> Membership:
    """One that has joined before goes on as it was, if the bootstrap node does not answer."""
    path, pause = directory / "membership.json", 0.5
    saved, root = _saved(path, key)
    if root and args.root not in (None, root):
        raise UntrustedError(f"{directory} belongs to the root {root}, not {args.root}; choose another --dir")
    while True:
        try:
            async with asyncio.timeout(_SECONDS if saved else _FIRST_SECONDS):
                joined = await _ask_or_admit(args, key, args.root or root)
            break
        except (UnavailableError, TimeoutError) as error:
            why = str(error) or "no answer"
            complain(f"{why}; " + ("going on from the last digest" if saved else f"trying again in {pause:g} s"))
            if saved:
                return saved
        await asyncio.sleep(pause)
        pause = min(pause * 2, 30)
    if args.name not in (None, joined.ticket.name):
        raise InvalidError(f"this key is node {joined.ticket.name}'s, not {args.name}'s; leave out --name")
    if not (root or args.root):
        print(f"Trusting the root key {_fingerprint(joined.root_public_key)}. Give --root to check it.", flush=True)
    write_private(path, joined.model_dump_json(indent=2) + "\n")
    return joined
