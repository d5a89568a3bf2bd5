"""`ax get`. It must start fast: nothing on this path may import asyncio, pydantic, aiohttp or, for a table, yaml."""

from argparse import Namespace

from roost._wire import resource_path
from roost_cli.ax import flags
from roost_cli.ax.kind import Kind
from roost_cli.ax.kinds import kind_and_names
from roost_cli.ax.output import Json, as_json, as_yaml, listing
from roost_cli.ax.reader import Reader
from roost_domain.errors import InvalidError


def configure(parser: flags.Parser) -> None:
    parser.add_argument("words", nargs="*", metavar="KIND [NAME]", help="a kind, such as tasks, and any names")
    flags.add_selection(parser)
    flags.add_output(parser)
    parser.add_argument("--all", action="store_true", help="for approvals: list the decided ones too")


def run(args: Namespace) -> None:
    kind, names = kind_and_names(args.words)
    if args.all and not kind.lists_open_only:
        raise InvalidError(f"--all is for approvals; for the {kind.plural} of all atespaces, use -A")
    items = fetch(Reader(args.server), args, kind, names, over_too=args.all)
    output = args.output or ("yaml" if names else None)
    if output in ("json", "yaml"):
        document = items[0] if len(names) == 1 else {"items": items}
        print(as_json(document) if output == "json" else as_yaml(document), end="", flush=True)
        return
    columns = {**kind.columns, **(kind.wide_columns if output == "wide" else {})}
    print("\n".join(listing(columns, items)), flush=True)


def fetch(reader: Reader, args: Namespace, kind: Kind, names: list[str], *, over_too: bool = False) -> list[Json]:
    flags.check_selection(args, names)
    if kind.only_listed and (names or args.selector):
        raise InvalidError(f"{kind.plural} can only be listed; run `ax get {kind.plural}`")
    atespace = flags.atespace(args) if kind.in_atespace and not args.all_atespaces else None
    if names:
        return [reader.get(resource_path(kind.plural, atespace, name)) for name in names]
    query = {"labelSelector": flags.selector(args), "all": over_too or None}
    return reader.items(resource_path(kind.plural, atespace), query)
