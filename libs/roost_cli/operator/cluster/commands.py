"""The command line of `roost cluster`."""

from pathlib import Path
from typing import Annotated

import typer

from roost_cli.operator import env_file
from roost_cli.operator.options import print_exports

app = typer.Typer(help="Run Roost on several machines: see docs/cluster.md.", no_args_is_help=True)
Directory = Annotated[Path, typer.Argument(metavar="DIR", help="Holds the cluster's keys, and each role's files.")]


@app.command()
def init(
    directory: Directory,
    nats: Annotated[list[str], typer.Option(help="A machine that runs NATS. Give it three times.")],
    host: Annotated[
        list[str] | None,
        typer.Option(help="A name by which users reach the api and the router. Repeat it for several."),
    ] = None,
    relay_node: Annotated[
        str | None, typer.Option(help="The machine that runs `contracts`; else the first host.")
    ] = None,
    nats_data: Annotated[str, typer.Option(help="Where NATS keeps its data on its machines.")] = "/var/lib/nats",
    tls: Annotated[bool, typer.Option(help="Turn it off only on a network that nobody else can reach.")] = True,
) -> None:
    """Write settings and certificates for each role. Run it again to change or renew them: the keys stay."""
    from roost_cli.operator.cluster.init import init
    from roost_cli.operator.terminal import say

    hosts = host or ["localhost"]
    written = init(directory, nats, hosts, relay_node or hosts[0], nats_data, tls=tls)
    say(f"Wrote {', '.join(written)} in {directory}. Keep a copy of its cluster.json: the data needs those keys.")


@app.command()
def token(directory: Directory) -> None:
    """Print the token for `roost serve worker --join`. It holds the cluster's key."""
    from roost_cli.operator.cluster.joining import pack

    env_file.read(directory / "worker" / env_file.NAME)  # It says so if this is no cluster's directory.
    print(pack(directory / "worker"))


@app.command()
def env(directory: Directory) -> None:
    """Print the variables that point clients at the cluster: eval "$(roost cluster env DIR)"."""
    print_exports(env_file.read(directory / "client" / env_file.NAME))


@app.command()
def console(directory: Directory) -> None:
    """Print a link that signs in to the web console as the operator, for 12 hours."""
    from roost_cli.operator.admin.console import console_link

    variables = env_file.read(directory / "client" / env_file.NAME)
    print(console_link(variables["AX_SERVER"], variables["AX_TOKEN"]))
