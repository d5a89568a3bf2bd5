"""A counter that lives only in memory survives a suspend, and a restart of Roost itself.

Run it as root with `./bootstrap demo`. It uses a stack of its own in a temporary directory, and removes it afterwards.
The stack takes free ports, or those from the one given as an argument.
"""

import os
import shlex
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

from examples.harness import Demo, need_root, own_stack, timed
from roost_worker.actors import leftovers

MANIFEST = Path(__file__).with_name("counter.yaml")


def expect(demo: Demo, number: int, note: str = "") -> None:
    headers = {"ate-target-actor": "default/counter", "Roost-Token": demo.client_settings()["AX_TOKEN"]}
    router = HTTPConnection("127.0.0.1", demo.port + 2, timeout=150)
    with timed(f"GET / through the router -> {number}{note}"):
        router.request("GET", "/", headers=headers)
        answer = router.getresponse().read().decode().strip()
        if answer != str(number):
            sys.exit(f"Expected {number}, but the counter answered: {answer}")
    router.close()


def sandbox_processes(demo: Demo) -> set[int]:
    """The processes of the sandbox that holds the counter. Each has the sandbox's name among its arguments."""
    (sandbox,) = filter(leftovers.read_mark, leftovers.find(demo.directory / "workers" / "worker-0"))
    return processes_naming(sandbox.name)


def processes_naming(text: str) -> set[int]:
    found = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if text.encode() in (entry / "cmdline").read_bytes():
                found.add(int(entry.name))
    return found


def wait_until_gone(pids: set[int]) -> None:
    deadline = time.monotonic() + 30
    while pids & processes_naming("runsc"):
        if time.monotonic() > deadline:
            sys.exit("The sandbox is still there after the suspend.")
        time.sleep(0.01)


def tell(demo: Demo) -> None:
    demo.show(f"ax apply -f {shlex.quote(os.path.relpath(MANIFEST))}")
    demo.show("ax wait task counter --for Ready --timeout 120s")
    expect(demo, 1)
    expect(demo, 2)

    pids = sandbox_processes(demo)
    if not pids:
        sys.exit("Found no sandbox for the running counter.")
    demo.show("ax suspend counter")
    with timed(f"its sandbox is gone (processes {', '.join(map(str, sorted(pids)))})"):
        wait_until_gone(pids)
    expect(demo, 3, ", woken from its snapshot")

    demo.show("roost down")
    demo.show("roost up --detach")
    expect(demo, 4, ", woken again")
    print("The counter kept its memory throughout.")


def main() -> None:
    need_root("demo")
    with own_stack(int(sys.argv[1]) if sys.argv[1:] else None) as demo:
        tell(demo)


if __name__ == "__main__":
    main()
