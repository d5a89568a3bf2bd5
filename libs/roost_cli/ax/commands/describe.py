"""`ax describe`: a resource for people to read. Scripts use `ax get -o json`."""

from argparse import Namespace

from roost._wire import resource_path
from roost_cli.ax import flags
from roost_cli.ax.commands.get import fetch
from roost_cli.ax.kinds import kind_and_names
from roost_cli.ax.output import Json, age, shortened, table
from roost_cli.ax.reader import Reader
from roost_domain.errors import InvalidError

_RECENT_EVENTS = 15
_NOTABLE_EVENTS = 10
_MAX_DETAIL = 160


def configure(parser: flags.Parser) -> None:
    parser.add_argument("words", nargs="*", metavar="KIND [NAME]", help="a kind, and any names")
    flags.add_selection(parser)


def run(args: Namespace) -> None:
    kind, names = kind_and_names(args.words)
    if kind.describe is None:
        raise InvalidError(f"{kind.plural} can only be listed; run `ax get {kind.plural}`")
    reader = Reader(args.server)
    for index, item in enumerate(fetch(reader, args, kind, names)):
        path = resource_path(kind.plural, item["metadata"]["atespace"], item["metadata"]["name"])
        events = reader.get(f"{path}/events", {"limit": _RECENT_EVENTS})["items"]
        if kind.notable_event and len(events) == _RECENT_EVENTS:
            notable = reader.get(f"{path}/events", {"limit": _NOTABLE_EVENTS, "type": kind.notable_event})["items"]
            oldest = events[-1]["time"]
            events += [each for each in notable if each not in events and each["time"] <= oldest]
        rows = [(age(each["time"]), each["type"], each["principal"], _detail(each)) for each in reversed(events)]
        history = (f"  {line}" for line in table(("AGE", "EVENT", "BY", "DETAIL"), rows))
        print("\n" * bool(index) + "\n".join([*kind.describe(item), "Events:", *history]), flush=True)


def _detail(event: Json) -> str:
    """The event's simple values. Whole specs and snapshots would drown them."""
    simple = {key: value for key, value in event["data"].items() if isinstance(value, str | int) and value != ""}
    text = " ".join(f"{key}={value}" for key, value in simple.items())
    return shortened(text, _MAX_DETAIL)
