"""Fixtures that every test can use. They run the real programs, so they need root and `roost install`."""

import uuid
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import pytest

from tests.support.containers import nats_container, stores_for
from tests.support.nats_server import nats_server
from tests.support.scheduling import ByPackage, turn_of
from tests.support.stack import scratch_stack

_STACKS = pytest.StashKey[list]()
_PASSED = pytest.StashKey[bool]()


def pytest_addoption(parser):
    parser.addoption("--containers", action="store_true", help="run the shared NATS and Postgres with testcontainers")


def pytest_collection_modifyitems(items):
    items.sort(key=turn_of)


def pytest_xdist_make_scheduler(config, log):
    return ByPackage(config, log)


@pytest.fixture(scope="session")
def stack(pytestconfig):
    """The shared stack. A test that kills or stops anything uses `new_stack` or `file_stack` instead."""
    stores = stores_for if pytestconfig.getoption("containers") else nullcontext
    with scratch_stack(stores, workers=1, slots=8) as shared:
        shared.up()
        yield shared


@pytest.fixture
def atespace(stack):
    """A fresh atespace on the shared stack."""
    name = f"test-{uuid.uuid4().hex[:10]}"
    yield name
    stack.empty(name)


@pytest.fixture
def cleanup():
    """Undoes things in the reverse order of making them, so a stack goes down before the servers that it uses."""
    with ExitStack() as exits:
        yield exits


@pytest.fixture
def new_stack(request, cleanup):
    """Makes private stacks: `new_stack(workers=1, slots=4, env={})`. With `start=False` the test calls `up()`."""

    def make(start=True, **options):
        private = cleanup.enter_context(scratch_stack(**options))
        request.node.stash.setdefault(_STACKS, []).append(private)
        if start:
            private.up()
        return private

    return make


@pytest.fixture(scope="module")
def _kept():
    with ExitStack() as exits:
        yield SimpleNamespace(exits=exits, options=None, stack=None)


@pytest.fixture
def file_stack(request, _kept):
    """Like `new_stack`, but the file's next test gets the same stack if it asks for the same options.

    A test uses the default atespace, which is emptied afterwards, and undoes whatever else it does to the stack.
    After a failure, or `down`, the next test gets a new one.
    """

    def get(**options):
        kept, _kept.options = _kept.options, None
        if options != kept:
            _kept.exits.close()
            _kept.stack = _kept.exits.enter_context(scratch_stack(**options))
            _kept.stack.up()
        asked.append(options)
        request.node.stash.setdefault(_STACKS, []).append(_kept.stack)
        return _kept.stack

    asked = []
    yield get
    if asked and request.node.stash.get(_PASSED, False) and _kept.stack.is_up:
        _kept.stack.wait_healthy()
        _kept.stack.empty("default")
        _kept.options = asked[-1]


@pytest.fixture
def nats_url(cleanup, tmp_path_factory, pytestconfig):
    if pytestconfig.getoption("containers"):
        return cleanup.enter_context(nats_container())
    return cleanup.enter_context(nats_server(tmp_path_factory.mktemp("nats")))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Show the end of each log of a failed test's stacks, since their directories are removed."""
    report = yield
    if call.when == "call":
        item.stash[_PASSED] = report.passed
    if report.failed and call.when == "call":
        shared = [item.funcargs["stack"]] if hasattr(item.funcargs.get("stack"), "log_tails") else []
        for used in shared + item.stash.get(_STACKS, []):
            report.sections.append((f"logs of the stack on port {used.port}", used.log_tails()))
    return report
