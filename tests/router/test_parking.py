"""Parking and idleness on one private stack: two slots, a worker on a TCP address, and two routers."""

import http.client
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from copy import copy
from pathlib import Path

import pytest
from grpc import StatusCode

from tests.router import channels
from tests.router.test_with_tasks import APP, begin, refusal, routing
from tests.support.ports import reserved_ports
from tests.support.stack import BIN, clean_environment, scratch_stack
from tests.support.tasks import TaskHandle
from tests.support.waiting import eventually

CAPACITY = 5
PARKED = "roost_parked_requests"
IDLE = {"freezeAfter": "1s"}


@pytest.fixture(scope="module")
def small():
    with scratch_stack(slots=2) as stack, reserved_ports() as port:
        stack.settings |= {
            "ROOST_PARKING_SECONDS": "100",
            "ROOST_PARKING_CAPACITY": str(CAPACITY),
            "ROOST_WORKER_ADDRESS": f"127.0.0.1:{port}",
        }
        stack.up()
        yield stack


@pytest.fixture(scope="module")
def impatient(small):
    """The same stack as seen through a second router, whose requests park for only 5 s."""
    with reserved_ports() as port:
        view = copy(small)
        view.port = port
        ports = {"ROOST_PORT": port + 2, "ROOST_GRPC_PORT": port + 3, "ROOST_OPS_PORT": port + 8}
        env = clean_environment() | small.service_env | {"ROOST_PARKING_SECONDS": "5"}
        with subprocess.Popen(
            [BIN / "roost", "serve", "router"], env=env | {k: str(v) for k, v in ports.items()}
        ) as router:

            def listens():
                assert router.poll() is None
                with suppress(ConnectionError):
                    return view.request("default/nobody").status == 404

            try:
                eventually(listens)
                yield view
            finally:
                router.terminate()
        assert router.returncode == 0


@pytest.fixture(scope="module")
def busy(small):
    return [app(small, name, idle=IDLE) for name in ("left", "right")]


@pytest.fixture
def threads(cleanup):
    return cleanup.enter_context(ThreadPoolExecutor(CAPACITY))


def app(stack, name, **spec):
    return TaskHandle(stack, name).apply(**{"command": ["python3", "-c", APP], "suspend": True} | spec)


def occupy(task, exits):
    """Keep a request open."""
    wire = exits.enter_context(begin(task.stack, task.actor, "GET /events"))
    assert wire.head().status == 200
    return wire


def times(task, event):
    return [each["time"] for each in task.events() if each["type"] == event]


def test_requests_park_within_bounds_and_are_served_in_order_of_arrival(small, impatient, busy, threads, cleanup):
    open_requests = [occupy(task, cleanup) for task in busy]
    first, second, third, late = (app(small, name) for name in ("m", "z", "a", "late"))

    waited = impatient.request(late.actor)
    assert refusal(waited) == (503, "parked_too_long")
    assert waited.headers["Retry-After"] == "1" and "every slot is busy" in waited.json()["detail"]

    client = channels.client_of(small, cleanup)
    call = client.ask(late.actor)
    eventually(lambda: small.metrics("router")[PARKED] == 1)
    call.cancel()
    eventually(lambda: small.metrics("router")[PARKED] == 0)

    counts = []
    for task in (first, second, first, third, first):
        counts.append(threads.submit(task.get, "/count"))
        eventually(lambda: small.metrics("router")[PARKED] == len(counts))

    full = small.request(late.actor)
    assert refusal(full) == (503, "lot_full")
    assert full.headers["Retry-After"] == "1" and "every slot is busy" in full.json()["detail"]
    assert channels.refusal(client.ask(late.actor)) == (StatusCode.UNAVAILABLE, "lot_full")
    assert small.request(busy[0].actor, "/count").status == 200
    assert not any(count.done() for count in counts)

    open_requests[0].close()
    assert sorted(count.result(120) for count in counts) == ["1", "1", "1", "2", "3"]
    claims = [times(task, "ActorClaimed") for task in (first, second, third, late)]
    assert list(map(len, claims)) == [1, 1, 1, 0]
    assert claims[0] < claims[1] < claims[2]


def test_two_routers_share_one_wake_and_one_count(small, impatient, threads):
    task = app(small, "shared")
    assert task.get("/count") == "1"
    task.act("suspend")
    answers = list(threads.map(lambda router: router.request(task.actor, "/count"), [small, impatient] * 10))
    assert [each.text for each in answers if each.status != 200] == []
    assert sorted(int(each.text) for each in answers) == list(range(2, 22))
    assert len(times(task, "ActorClaimed")) == 2


def test_only_an_open_request_keeps_a_task_from_freezing(small, busy, cleanup):
    web, rpc = busy[1], app(small, "rpc", command=channels.NODE_APP, idle=IDLE)
    client = channels.client_of(small, cleanup)
    kept = cleanup.enter_context(closing(http.client.HTTPConnection("127.0.0.1", small.port + 2, timeout=120)))

    def count():
        kept.request("GET", "/count", headers=routing(small, web.actor))
        return int(kept.getresponse().read())

    before, sock = count(), kept.sock
    with ExitStack() as request:
        occupy(web, request)
        web.wait(tier="running")
        freezes = times(web, "ActorFrozen")
        assert client.ask(rpc.actor).result() == b"1"
        rpc.wait(tier="frozen")  # It went quiet later, and has the same patience.
        assert (web.status["tier"], times(web, "ActorFrozen")) == ("running", freezes)
    web.wait(tier="frozen")
    assert (small.metrics("router")["roost_router_grpc_connections"], count(), kept.sock) == (1, before + 1, sock)
    assert client.ask(rpc.actor).result() == b"2"


def test_a_task_that_was_just_woken_answers_while_nats_hangs(small, cleanup):
    task = app(small, "alone")
    assert task.get("/count") == "1"
    threads = Path(f"/proc/{small.kill('nats', signal.SIGSTOP)}/task")
    cleanup.callback(small.kill, "nats", signal.SIGCONT)
    eventually(lambda: all("stopped" in (each / "status").read_text() for each in threads.iterdir()))
    assert [task.get("/count") for _ in range(3)] == ["2", "3", "4"]
