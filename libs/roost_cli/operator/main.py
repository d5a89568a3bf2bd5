"""The `roost` command line. Each command imports what it needs, so the quick ones stay quick."""

import gc
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from roost_cli.operator import env_file
from roost_cli.operator.admin import secrets, tokens
from roost_cli.operator.admin.api import call_api
from roost_cli.operator.cluster import commands as cluster
from roost_cli.operator.config import Launch
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.layout import MAX_WORKERS, PORTS_PER_STACK, Layout
from roost_cli.operator.options import Dir, Format, Output, print_exports, print_json, print_table, seconds
from roost_cli.operator.serve import SERVICES, python_command
from roost_cli.operator.stack.state import State
from roost_domain.errors import RoostError

app = typer.Typer(
    help="Run and look after Roost.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
app.add_typer(tokens.app, name="token")
app.add_typer(secrets.app, name="secret")
app.add_typer(cluster.app, name="cluster")


def _take_variables(file: Path) -> None:
    os.environ |= {name: value for name, value in env_file.read(file).items() if not os.environ.get(name)}


@app.callback()
def _before(
    file: Annotated[
        Path | None,
        typer.Option("--env-file", envvar="ROOST_ENV_FILE", help="NAME=VALUE lines, for variables that are not set."),
    ] = None,
) -> None:
    if file:
        _take_variables(file)


@app.command()
def up(
    directory: Dir = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=1024, max=65536 - PORTS_PER_STACK, help=f"The first of {PORTS_PER_STACK} ports. At first 8080."
        ),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=0, max=MAX_WORKERS, help="Worker processes, while there is no WorkerPool. At first 1."),
    ] = None,
    slots: Annotated[int | None, typer.Option(min=1, max=1024, help="Sandboxes for each worker. At first 8.")] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once everything is ready.")] = False,
) -> None:
    """Start NATS, Postgres and the services, and keep them running. Port, workers and slots are remembered."""
    from roost_cli.operator.stack.up import up

    given = {"port": port, "workers": workers, "slots": slots}
    up(Layout.chosen(directory), {name: value for name, value in given.items() if value is not None}, detach=detach)


@app.command()
def down(
    directory: Dir = None,
    force: Annotated[bool, typer.Option("--force", help="Discard the tasks that cannot be saved.")] = False,
) -> None:
    """Snapshot the running tasks, and stop everything."""
    from roost_cli.operator.stack.control import stop

    layout = Layout.chosen(directory)
    if not stop(layout, force=force):
        print(f"No stack is running in {layout.root}.", file=sys.stderr)


@app.command()
def env(directory: Dir = None) -> None:
    """Print the variables that point clients at a stack: eval "$(roost env)"."""
    print_exports(Launch.load(Layout.chosen(directory)).client_settings())


@app.command()
def console(directory: Dir = None) -> None:
    """Print a link that signs in to the web console as the operator, for 12 hours."""
    from roost_cli.operator.admin.console import console_link

    launch = Launch.load(Layout.chosen(directory))
    print(console_link(launch.url("api"), launch.token))


@app.command()
def status(directory: Dir = None, output: Output = Format.TABLE) -> None:
    """Show each process, and whether it is ready."""
    layout = Layout.chosen(directory)
    state = State.load(layout)
    if state is None or not (state.supervisor.alive() or any(member.pid for member in state.members)):
        raise layout.not_running()
    rows = [{"name": m.name, "pid": m.pid, "healthy": m.healthy(), "restarts": m.restarts} for m in state.members]
    if output is Format.JSON:
        print_json(rows)
    else:
        cells = [(row["name"], row["pid"], "yes" if row["healthy"] else "no", row["restarts"]) for row in rows]
        print_table(("NAME", "PID", "HEALTHY", "RESTARTS"), cells)
    if not state.supervisor.alive():
        print("Warning: the supervisor is gone, so nothing is restarted; run `roost up`.", file=sys.stderr)


@app.command()
def drain(
    worker: Annotated[str, typer.Argument(help="Such as worker-0; `ax get workers` lists them.")],
    directory: Dir = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let the worker take tasks again.")] = False,
    timeout: Annotated[str, typer.Option(help="How long to wait. The drain goes on afterwards.")] = "10m",
) -> None:
    """Move every task off a worker, and keep new ones away from it."""
    from roost_cli.operator.admin.drain import drain

    patience = seconds("--timeout", timeout)
    if undo:
        call_api(directory, lambda client: client.undrain_worker(worker))
        print(f"{worker} takes tasks again")
    else:
        call_api(directory, lambda client: drain(client, worker, patience))
        print(f"{worker} drained")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def serve(
    context: typer.Context,
    service: Annotated[str, typer.Argument(help=f"One of {', '.join(SERVICES)}.")],
    join: Annotated[
        str | None, typer.Option(envvar="ROOST_JOIN_TOKEN", help="For a worker: what `roost cluster token` printed.")
    ] = None,
) -> None:
    """Run one service, configured by ROOST_* variables. `contracts` also takes flags: see docs/relay-node.md."""
    if context.args and service != "contracts":
        raise OperatorError(f"{service} takes no flags or arguments; set its ROOST_* variables instead")
    if service not in SERVICES:
        raise OperatorError(f"there is no service {service!r}; choose one of {', '.join(SERVICES)}")
    if join is not None:
        from roost_cli.operator.cluster.joining import unpack
        from roost_platform.settings import DEFAULT_WORKER_DIR

        if service != "worker":
            raise OperatorError(f"only a worker joins with a token; start {service} with --env-file")
        os.environ.pop("ROOST_JOIN_TOKEN", None)
        _take_variables(unpack(join, Path(os.environ.get("ROOST_WORKER_DIR") or DEFAULT_WORKER_DIR) / "cluster"))
    # A new interpreter, so that the service does not carry this command line's libraries in memory.
    os.execv(sys.executable, python_command("serve", service, *context.args))


@app.command()
def install(
    rebuild_image: Annotated[
        bool, typer.Option("--rebuild-image", help="Build the default image anew. Existing tasks keep the old one.")
    ] = False,
) -> None:
    """Fetch the missing programs, and build the default image, into this machine's cache."""
    from roost_cli.operator.machine import doctor
    from roost_cli.operator.machine.install import install
    from roost_platform.settings import default_cache_dir

    cache = default_cache_dir()
    install(cache, rebuild_image=rebuild_image)
    if lacking := [check for check in doctor.install_checks(cache) if not check.ok]:
        raise OperatorError("\n  ".join(["not everything could be installed:", *map(str, lacking)]))
    print(f"Everything is installed; the cache is {cache}.", file=sys.stderr)


@app.command()
def doctor(directory: Dir = None, output: Output = Format.TABLE) -> None:
    """Check this machine, and say how to mend what is wrong."""
    from roost_cli.operator.machine.doctor import all_checks
    from roost_platform.settings import default_cache_dir

    checks = all_checks(default_cache_dir(), Layout.chosen(directory).root)
    if output is Format.JSON:
        print_json([asdict(check) for check in checks])
    else:
        for check in checks:
            print(f"{'ok  ' if check.ok else 'FAIL'}  {check}")
    if not all(check.ok for check in checks):
        raise typer.Exit(1)


@app.command()
def rebuild(directory: Dir = None) -> None:
    """Make the read models in Postgres again from the event log."""
    from roost_cli.operator.admin.rebuild import rebuild

    rebuild(directory)


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The file to write. Its keys go into FILE.keys.")],
    directory: Dir = None,
    no_snapshots: Annotated[
        bool, typer.Option("--no-new-snapshots", help="Save tasks that are awake as of their last snapshot.")
    ] = False,
    no_keys: Annotated[bool, typer.Option("--no-keys", help="Write no FILE.keys: you have the keys already.")] = False,
    timeout: Annotated[str, typer.Option(help="How long to wait for new snapshots.")] = "5m",
) -> None:
    """Save tasks with their memory, workflows, contracts and Secrets in one encrypted file. The stack may be up."""
    from roost_cli.operator.backup.commands import backup

    patience = seconds("--timeout", timeout)
    backup(file, directory, wait=None if no_snapshots else patience, with_keys=not no_keys)


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="What `roost backup` wrote.")],
    directory: Dir = None,
    keys: Annotated[Path | None, typer.Option(help="The backup's keys. Default: FILE.keys.")] = None,
) -> None:
    """Bring a backup back into an empty directory, or into a cluster's empty NATS. Nothing is started."""
    from roost_cli.operator.backup.commands import restore

    restore(file, directory, keys)


def main() -> None:
    gc.set_threshold(200_000)  # Imports make many objects and no garbage.
    try:
        app()
    except (OperatorError, RoostError, OSError) as error:
        sys.exit(f"Error: {error}")
    finally:
        gc.freeze()  # Spares the exit a collection.
