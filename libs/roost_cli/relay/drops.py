"""`drops`."""

from argparse import Namespace

from roost_cli.ax.output import section, table
from roost_cli.relay.node import connect
from roost_cli.relay.showing import moment, show


async def show_all(args: Namespace) -> None:
    async with connect(args) as client:
        drops = await client.drops()
    counts = sorted(drops.counts.items(), key=lambda each: -each[1])
    recent = [(moment(it.time), it.reason, it.sender, it.contract_id, it.detail) for it in drops.recent]
    lines = [
        *section("Since the node started", table(("REASON", "COUNT"), counts)),
        *section("Newest first", table(("TIME", "REASON", "CLAIMED SENDER", "CONTRACT", "DETAIL"), recent)),
    ]
    show(args, drops, lines if counts or recent else ["Nothing has been dropped since the node started."])
