"""Every command and flag. A command names the `module.function` that runs it: async or not, it gives the exit code."""

import argparse
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from roost_cli.ax import flags
from roost_domain.errors import InvalidError

_PHASES = ("PROPOSED", "NEGOTIATING", "ESTABLISHED", "SUSPENDED", "TERMINATED")
_KEY = "an RSA key in PEM, private or public"
_SOURCE = "YAML or JSON, or - for standard input"


class UsageError(InvalidError):
    trouble = 1


class _Parser(flags.Parser):
    def error(self, message: str) -> NoReturn:
        raise self.mistake(f"{message}; see `{self.prog} --help`")

    def mistake(self, message: str) -> UsageError:
        error = UsageError(message)
        error.trouble = self.get_default("trouble")
        return error

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices and value not in action.choices:
            raise self.mistake(flags.unknown(action.dest, value, list(action.choices)))


_Add = Callable[..., _Parser]


def parse(argv: Sequence[str]) -> argparse.Namespace:
    top = _Parser(prog="relay-cli", description="Manage Relay's members, capabilities and contracts.")
    _prepare(top, "", lists=True)
    add = _commands(top)
    for define in (_keys, _members, _nodes, _capabilities, _intents, _modules, _contracts):
        define(add)
    _latency(add)
    _resources(add)
    trace = add("trace", "Draw what caused what in a session, across agents", "trace.draw")
    trace.add_argument("session", metavar="SESSION", help="a session's id, or a contract's")
    trace.add_argument("--all", action="store_true", help="do not fold long runs of messages")

    given = argparse.Namespace(node=None, token=None, atespace=None, all_atespaces=False, output=None)
    args, left = top.parse_known_args([] if list(argv) == ["help"] else argv, given)
    if left:
        args.parser.error(f"unrecognized arguments: {' '.join(left)}")
    if not args.run:
        args.parser.print_help()
        args.parser.exit()
    if args.all_atespaces and not args.lists:
        args.parser.error("-A is for lists across atespaces; name one with -a")
    if args.all_atespaces and args.atespace is not None:
        args.parser.error("-a names one atespace and -A means all of them; leave one out")
    return args


def _prepare(parser: _Parser, run: str, *, lists: bool, trouble: int = 1) -> None:
    """The common flags have no default here, so that they can stand before the command or after it."""
    parser.allow_abbrev = False
    parser.set_defaults(run=run, parser=parser, lists=lists, trouble=trouble)
    add = parser.add_argument_group("common flags", argument_default=argparse.SUPPRESS).add_argument
    add("--node", metavar="URL", help="the node's address (default: $RELAY_NODE, $AX_SERVER, the local stack)")
    add("--token", help="a bearer token (default: $RELAY_TOKEN, $AX_TOKEN, the local stack's)")
    add("-a", "--atespace", help=f"the atespace to act in (default: {flags.DEFAULT_ATESPACE})")
    add("-A", "--all-atespaces", action="store_true", help="look in every atespace" if lists else argparse.SUPPRESS)
    add("-o", "--output", choices=("json",), help="the format to print")


def _commands(parent: _Parser) -> _Add:
    group = parent.add_subparsers(title="commands", dest="command", metavar="COMMAND", prog=parent.prog)

    def add(name: str, summary: str, run: str = "", *, lists: bool = False, trouble: int = 1) -> _Parser:
        parser = group.add_parser(name, help=summary, description=f"{summary}.")
        _prepare(parser, run, lists=lists, trouble=trouble)
        return parser

    return add


def _millis(text: str) -> int:
    return math.ceil(round(flags.seconds(text) * 1000, 6))


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number over zero")
    return int(text)


def _add_reason(parser: _Parser) -> None:
    parser.add_argument("--reason", default="", help="why; it is recorded")


def _keys(add: _Add) -> None:
    keygen = add("keygen", "Make a long-term RSA key", "keys.generate")
    keygen.add_argument("file", metavar="FILE", help="where to write it; it must not exist")
    keygen.add_argument("--bits", type=_count, help="from 2048 to 8192 (default: 3072)")
    add = _commands(add("key", "Check a key, or print the root's"))
    add("check", "Print a key's size and fingerprint", "keys.check").add_argument("file", metavar="FILE", help=_KEY)
    add("root", "Print the root's public key, which `contract verify` needs", "keys.root")


class _PassOn(argparse.Action):
    """The node's own service reads these flags."""

    def __call__(self, parser: Any, args: Any, value: Any, flag: str | None = None) -> None:
        args.node_flags = [*args.node_flags, f"{flag}={value}" if self.nargs is None else flag]


def _nodes(add: _Add) -> None:
    add = _commands(add("node", "Run, admit, list or revoke edge nodes"))
    up = add("up", "Run an edge node, with a NATS leaf node of its own, until it is interrupted", "up.up")
    up.set_defaults(node_flags=[])
    up.add_argument("--key", metavar="FILE", required=True, help="the node's RSA key")
    up.add_argument("--bootstrap", metavar="ADDRESS", required=True, help="the bootstrap node's URL")
    up.add_argument("--root", metavar="FINGERPRINT", help="of the bootstrap node's key (default: trust it at first)")
    up.add_argument("--name", help="admit the node under this name if need be, with an admin's token")
    up.add_argument("--dir", help="for its data (default: one for this key in ~/.roost-node)")
    up.add_argument("--host", default="127.0.0.1", help="where it listens for agents (default: 127.0.0.1)")
    up.add_argument("--port", type=_count, default=8184, help="the first of its two ports (default: 8184)")
    up.add_argument("--leaf", metavar="HOST:PORT", help="the hub's NATS, if it is reached at another address")
    up.add_argument("--config", action=_PassOn, metavar="FILE", help="a YAML file of the node's settings")
    up.add_argument(
        "--enable-partition-tolerance", action=_PassOn, nargs=0, help="carry on with contracts while cut off"
    )
    up.add_argument("--enable-fragmentation", action=_PassOn, nargs=0, help="take messages over the MTU")
    admit = add("admit", "Admit an edge node by its key", "edges.admit")
    admit.add_argument("name", metavar="NAME")
    admit.add_argument("--key", metavar="FILE", required=True, help=_KEY)
    admit.add_argument("--serves", metavar="ATESPACE", action="append", help="repeatable (default: every atespace)")
    add("list", "List edge nodes", "edges.show_all")
    revoke = add("revoke", "Stop hearing an edge node", "edges.revoke")
    revoke.add_argument("name", metavar="NAME")
    _add_reason(revoke)


def _members(add: _Add) -> None:
    add("members", "List members", "members.show_all", lists=True)
    admit = add("admit", "Admit an agent, or give it a new key", "members.admit")
    admit.add_argument("name", metavar="NAME")
    admit.add_argument("--key", required=True, metavar="FILE", help=f"{_KEY}; only the public half is sent")
    revoke = add("revoke", "Revoke a member's key for good", "members.revoke")
    revoke.add_argument("name", metavar="NAME")
    _add_reason(revoke)
    add("digest", "Check and show the signed digest of all members", "members.digest", lists=True)
    add("drops", "Show why envelopes were dropped", "drops.show_all", lists=True)


def _capabilities(add: _Add) -> None:
    add = _commands(add("capability", "List, declare and compare capabilities"))
    listing = add("list", "List what members can do", "capabilities.show_all", lists=True)
    listing.add_argument("name", nargs="?", metavar="NAME", help="only this member's")
    listing.add_argument("--function", help="only those with this function")
    declare = add("declare", "Declare a member's capabilities", "capabilities.declare")
    declare.add_argument("name", metavar="NAME")
    declare.add_argument("file", metavar="FILE", help=_SOURCE)
    diff = add("diff", "Compare capabilities; exit with 1 if they differ, 2 on an error", "diff.compare", trouble=2)
    diff.add_argument("before", metavar="A", help="an agent (NAME or ATESPACE/NAME), a version (NAME@3), or a file")
    diff.add_argument("after", metavar="B", help="the same; write ./NAME for a file that could be an agent")


def _intents(add: _Add) -> None:
    add = _commands(add("intents", "List, define and delete intents", "intents.show_all"))
    add("list", "List intents", "intents.show_all")
    add("apply", "Define or change intents", "intents.apply").add_argument("file", metavar="FILE", help=_SOURCE)
    add("delete", "Delete an intent; its contracts go on", "intents.delete").add_argument("name", metavar="NAME")


def _latency(add: _Add) -> None:
    flag = add("latency-probe", "Show where a contract's messages spend their time", "latency.probe").add_argument
    flag("--contract-id", required=True, metavar="ID")
    flag("--source-node", metavar="NAME", help="start at its first role (default: where the chain begins)")
    flag("--target-node", metavar="NAME", help="end at its last role (default: where the chain ends)")
    flag("--payload-size", type=_count, default=1024, metavar="BYTES", help="up to 524288 (default: 1024)")
    flag("--count", type=_count, default=100, metavar="N", help="how many probes, up to 10000 (default: 100)")


def _resources(add: _Add) -> None:
    add = _commands(add("resource", "List, hold and check resources"))
    listing = add("list", "List resources and their holders", "resources.show_all")
    listing.add_argument("--arbiter", metavar="NODE", help="whose resources (default: hub)")
    flag = add("policy", "Show or set how the next holder is picked", "resources.policy").add_argument
    flag("name", metavar="NAME")
    flag("policy", nargs="?", choices=("highest_priority", "first_come", "fair_share"))
    flag = add("check", "Exit with 1 if a fence is stale, 2 on an error", "resources.check", trouble=2).add_argument
    flag("name", metavar="NAME")
    flag("fence", type=int, metavar="FENCE")
    flag = add("hold", "Run a command while holding a resource", "resources.hold").add_argument
    flag("name", metavar="NAME")
    flag("--priority", type=int, default=0, metavar="N", help="from 0, the default, to 100")
    flag("--timeout", type=flags.seconds, default=60, metavar="DURATION", help="how long to wait (default: 1m)")
    flag("--lease", type=flags.seconds, default=15, metavar="DURATION", help="renewed while it runs (default: 15s)")
    flag("--agent", metavar="NAME", help="the member to be (default: a free one named hold-...)")
    flag("--key", metavar="FILE", help="that member's private key (default: a new one)")
    flag("words", nargs="+", metavar="COMMAND", help="after --; it gets RELAY_RESOURCE and RELAY_FENCE")


def _modules(add: _Add) -> None:
    add = _commands(add("module", "Upload and list contracts' modules"))
    upload = add("upload", "Upload a module under a name", "modules.upload")
    upload.add_argument("name", metavar="NAME")
    upload.add_argument("file", metavar="FILE", help="a .wasm file")
    add("list", "List modules", "modules.show_all")


def _contracts(add: _Add) -> None:
    add = _commands(add("contract", "Create, follow, review, verify and test contracts"))

    def about_one(name: str, summary: str, run: str) -> _Parser:
        parser = add(name, summary, run)
        parser.add_argument("id", metavar="ID")
        return parser

    flag = add("create", "Propose a contract to the agents that best match an intent", "proposing.create").add_argument
    flag("intent", metavar="INTENT")
    flag("--quorum", type=_count, metavar="N", help="how many parties must accept (default: all)")
    flag("--timeout", type=_millis, metavar="DURATION", help="bounds each negotiation (default: 5m)")
    flag("--fallback-strategy", metavar="NAME", help="the module to run while a party is silent")
    flag("--module", metavar="NAME", help="the name or hash of its rules (default: the intent's)")
    flag("--terms", metavar="TERMS", help="a mapping in JSON or YAML, or @FILE")
    flag("--require", action="append", default=[], metavar="[ROLE:]KEY=VALUE", help="a further requirement; repeatable")
    flag("--header", action="append", default=[], metavar="'NAME: VALUE'", help="meets a precondition; repeatable")
    flag("--wait", action="store_true", help="wait for the agreement, and exit with 1 if there is none")

    flag = add("list", "List contracts, newest first", "contracts.show_all", lists=True).add_argument
    flag("--state", type=str.upper, choices=_PHASES)
    flag("--limit", type=_count, metavar="N", help="only the newest N")
    about_one("inspect", "Show a contract, and what keeps it from going on", "contracts.inspect")
    about_one("watch", "Print a contract's changes until it ends; exit with 1 unless it completes", "contracts.watch")

    review = about_one("review", "Suspend a contract for a review, or decide that review", "contracts.review")
    review.add_argument("--reviewer", metavar="NAME", help="the token that may decide (default: any that can approve)")
    review.add_argument("--timeout", type=_millis, metavar="DURATION", help="how long the reviewer has (default: 5m)")
    flag = review.add_mutually_exclusive_group().add_argument
    flag("--approve", action="store_true", help="let the contract go on")
    flag("--reject", action="store_true", help="end the contract")
    _add_reason(review)
    _add_reason(about_one("cancel", "End a contract", "contracts.cancel"))

    about_one("export", "Print a contract's signed history, as JSON", "histories.export")
    flag = add("verify", "Check an exported history, offline", "histories.verify").add_argument
    flag("file", metavar="FILE", help="from `contract export`, or - for standard input")
    flag("--root", required=True, metavar="KEYFILE", help="from `key root`")
    flag = add("test", "Run a module against cases, offline", "modules.test").add_argument
    flag("module", metavar="MODULE", help="a .wasm file, or `standard`")
    flag("cases", metavar="CASES", help=_SOURCE)
