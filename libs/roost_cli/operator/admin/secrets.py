"""`roost secret`."""

import typer

from roost_cli.operator.admin.api import call_api
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.options import Dir

app = typer.Typer(help="Look after the encryption of Secrets.", no_args_is_help=True)


@app.command()
def rotate(directory: Dir = None) -> None:
    """Encrypt every Secret under a new key, made from the first of ROOST_SECRET_KEYS. Tasks keep running."""
    rotation = call_api(directory, lambda client: client.rotate_secrets())
    print(f"{rotation.rotated} secret{'s' * (rotation.rotated != 1)} encrypted anew")
    if rotation.problems:
        raise OperatorError("\n  ".join(["some were left as they are:", *rotation.problems]))
