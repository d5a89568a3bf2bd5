"""`roost token`."""

from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, cast

import typer

from roost_cli.operator.admin.api import call_api
from roost_cli.operator.options import Dir, Format, Output, print_json, print_table, seconds

if TYPE_CHECKING:
    from roost_domain import tokens

app = typer.Typer(help="Manage bearer tokens.", no_args_is_help=True)


class Role(StrEnum):
    READ = "read"
    WRITE = "write"
    APPROVE = "approve"
    ADMIN = "admin"


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Becomes the principal of the events that the token causes.")],
    role: Annotated[list[Role], typer.Option(help="Repeat it for several.")],
    atespace: Annotated[
        list[str] | None, typer.Option("--atespace", "-a", help="Repeat it for several. Default: every atespace.")
    ] = None,
    expires: Annotated[str | None, typer.Option(help="A duration such as 24h. Default: never.")] = None,
    directory: Dir = None,
    output: Output = Format.TABLE,
) -> None:
    """Create a token and print it. It cannot be shown again."""
    expires_at = None if expires is None else datetime.now(UTC) + timedelta(seconds=seconds("--expires", expires))
    roles = cast("list[tokens.Role]", [each.value for each in dict.fromkeys(role)])
    created = call_api(
        directory,
        lambda client: client.create_token(name, roles=roles, atespaces=atespace or ["*"], expires_at=expires_at),
    )
    if output is Format.JSON:
        print_json(created.to_json())
    else:
        print(created.token)


@app.command("list")
def list_(directory: Dir = None, output: Output = Format.TABLE) -> None:
    """Show what each token allows."""
    grants = call_api(directory, lambda client: client.list_tokens())
    if output is Format.JSON:
        print_json([grant.to_json() for grant in grants])
        return
    rows = [
        (g.name, ",".join(g.roles), ",".join(g.atespaces), g.expires_at and g.expires_at.isoformat(timespec="seconds"))
        for g in grants
    ]
    print_table(("NAME", "ROLES", "ATESPACES", "EXPIRES"), rows)


@app.command()
def revoke(name: str, directory: Dir = None) -> None:
    """Make a token useless from now on."""
    call_api(directory, lambda client: client.revoke_token(name))
    print(f"token {name} revoked")
