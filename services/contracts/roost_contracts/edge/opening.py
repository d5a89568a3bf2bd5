"""Puts an edge node together."""

from dataclasses import replace

from roost_contracts.edge.digest import Digest
from roost_contracts.edge.uplink import Uplink
from roost_contracts.members.presence import Presence
from roost_contracts.node import Node, open_base, run_contracts
from roost_contracts.settings import EdgeSettings
from roost_domain.relay.nodes import Membership
from roost_platform.shell import Service


async def open_edge(service: Service[EdgeSettings]) -> Node:
    settings = service.settings
    base = await open_base(
        service, Membership.model_validate_json((settings.node_dir / "membership.json").read_bytes())
    )
    presence = Presence(base.links, None, base.peers)
    await base.peers.start(service.exits)
    digest = Digest(
        settings, base.storage, base.authority, base.peers, base.roster, presence, base.intents, base.modules
    )
    await digest.start(base.links, base.background)
    uplink = Uplink(base.peers, base.roster, digest)
    node = await run_contracts(base, presence, uplink, is_cut_off=lambda: digest.is_cut_off)
    uplink.start(node.engine, settings.records_bytes)
    return replace(node, uplink=uplink)
