"""Remove what stopped workers left: `python -m roost_cli.operator.supervisor.sweep WORKER_DIR...`.

This is a process of its own because it waits for sandboxes to be reaped, which the supervisor does.
"""

import sys
from pathlib import Path

from roost_worker.actors.leftovers import destroy

if __name__ == "__main__":
    for worker_dir in sys.argv[1:]:
        destroy(Path(worker_dir))
