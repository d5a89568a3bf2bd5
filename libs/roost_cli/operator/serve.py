"""Run one service in this process: `python -m roost_cli.operator.serve api`. Nothing else is loaded beside it."""

import gc
import importlib
import sys

SERVICES = ("api", "contracts", "controller", "projector", "router", "worker", "workflows")


def python_command(module: str, *arguments: str) -> list[str]:
    """The command line for a module of this package. `-P` keeps the working directory off the import path."""
    return [sys.executable, "-P", "-m", f"roost_cli.operator.{module}", *arguments]


if __name__ == "__main__":
    gc.set_threshold(200_000)  # Imports make many objects and no garbage. A service lowers it once it is ready.
    importlib.import_module(f"roost_{sys.argv[1]}.service").main()
