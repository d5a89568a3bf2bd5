"""Puts the bootstrap node together."""

from dataclasses import replace

from roost_contracts.contracts.reviews import LogReviews
from roost_contracts.hub.desk import Desk
from roost_contracts.hub.directory import Directory
from roost_contracts.hub.edges import Edges
from roost_contracts.hub.signed_members import SignedMembers
from roost_contracts.members.presence import Presence
from roost_contracts.members.sleepers import Sleepers
from roost_contracts.node import Node, open_base, run_contracts
from roost_contracts.settings import HubSettings
from roost_platform.auth import Tokens
from roost_platform.shell import Service
from roost_platform.tasks.reach import Reach


async def open_hub(service: Service[HubSettings]) -> Node:
    base, settings, exits = await open_base(service), service.settings, service.exits
    sleepers = Sleepers(await Reach.start(service, "contracts"), base.roster, base.links, base.background)
    presence, reviews = Presence(base.links, sleepers, base.peers), LogReviews(service.log)
    await base.peers.start(exits)
    await sleepers.start(exits)
    await reviews.start(exits)
    edges = await Edges.open(base.storage, base.authority, settings, base.peers)
    edges.keep_copying(base.background)
    await Directory(base, edges, presence).start(exits)
    Desk(base, edges, reviews, Tokens(service.log, settings)).start()
    node = await run_contracts(base, presence, reviews, sleepers=sleepers)
    return replace(node, edges=edges, signed_members=SignedMembers(base.authority, settings, base.roster, edges))
