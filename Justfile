# `./bootstrap RECIPE` gets Python and `just` first, if they are missing.

set positional-arguments

# Sandboxes need root. Root's bytecode is not written, so the checkout stays its owner's; `setup` writes it.
as_root := if `id -u` == "0" { "" } else { 'sudo --preserve-env env PATH="$PATH" PYTHONDONTWRITEBYTECODE=1' }

_list:
    @echo "Recipes: setup, demo, demo-all, demo-agent, demo-approval, demo-density, demo-relay, demo-edge, test [PYTEST ARGUMENTS], test-compose, chaos, lint, bench [NAME], freeze, lock"

# Install everything, leaving `roost`, `ax` and `relay-cli` in .venv/bin.
setup: _packages
    @.venv/bin/python -m compileall -q libs services
    @{{ as_root }} .venv/bin/roost install

# Show a counter keep its memory through a suspend, and through a restart of Roost.
demo: setup
    @{{ as_root }} .venv/bin/python -m examples.demo_counter

# Show 250 counters share 8 slots, also while a worker is drained. See --help for smaller runs.
demo-density *arguments: setup
    @{{ as_root }} .venv/bin/python -m examples.demo_density "$@"

# Run every check, then the tests.
test *arguments: setup lint _seaweedfs _registry (_debian "chromium curl git openssl")
    {{ as_root }} .venv/bin/python -m tests.support.suite "$@"

# Build images from Debian's packages, and run a task, a workflow and a contract through compose.yaml.
test-compose *arguments: setup
    {{ as_root }} .venv/bin/python -m tests.compose "$@"

# Break a cluster in many ways under load, and check that it lost nothing. See --help for the seed and the length.
chaos *arguments: setup _seaweedfs
    {{ as_root }} .venv/bin/python -m tests.chaos "$@"

# Check style, types and the rules on imports.
lint: _packages
    .venv/bin/ruff check .
    .venv/bin/ruff format --check .
    .venv/bin/mypy
    .venv/bin/lint-imports

# Run benchmarks/NAME.py. With no name, all that have a target, which takes about 25 minutes.
bench name="all" *arguments: setup
    @name="$1"; shift; {{ as_root }} .venv/bin/python -m "benchmarks.$name" "$@"

# Add new routes, fields, flags and SDK names to the frozen interfaces. A break is refused.
freeze: _packages
    .venv/bin/python -m tests.interfaces.freeze

# Pin the versions that .venv holds. Run it after changing the dependencies in pyproject.toml.
lock: _packages
    .venv/bin/pip list --format=freeze --exclude roost --exclude pip --exclude setuptools > requirements.lock

# The S3 server that the tests use.
_seaweedfs: _packages
    @.venv/bin/python -m tests.storage.seaweed

# The image registry that the tests use.
_registry: (_debian "docker-registry busybox-static" "docker-registry")

# `services` are those that the packages would start, and must not.
_debian packages services="":
    #!/bin/sh
    set -eu
    dpkg-query -s {{ packages }} >/dev/null 2>&1 && exit 0
    {{ as_root }} apt-get update -qq
    {{ as_root }} env RUNLEVEL=1 DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends {{ packages }}
    [ -z "{{ services }}" ] || [ ! -d /run/systemd/system ] || {{ as_root }} systemctl disable --now {{ services }}

_packages:
    #!/bin/sh
    set -eu
    wanted=$(cat pyproject.toml requirements.lock | cksum)
    [ "$wanted" != "$(cat .venv/installed 2>/dev/null)" ] || exit 0
    echo "Installing Python packages..." >&2
    [ -x .venv/bin/pip ] || python3 -m venv .venv
    install=".venv/bin/pip install --quiet --disable-pip-version-check"
    $install --requirement requirements.lock
    $install --no-build-isolation --editable '.[dev]'
    echo "$wanted" > .venv/installed

# Show a coding agent at work, offline: its repo, its model, its limits and its approvals.
demo-agent *arguments: setup
    @{{ as_root }} .venv/bin/python -m examples.agent.demo "$@"

# Show a workflow wait for a person while its agent sleeps, through a crash of the worker and the service.
demo-approval *arguments: setup
    @{{ as_root }} .venv/bin/python -m examples.approval.demo "$@"

# Show three agents agree on a contract, and their data outlast a review and a crash of the node.
demo-relay *arguments: setup (_debian "curl")
    @{{ as_root }} .venv/bin/python -m examples.tracking.demo "$@"

# Show the same agents on three edge nodes, through a lost party, a slow one and a partition.
demo-edge: setup (_debian "curl iproute2")
    @{{ as_root }} .venv/bin/python -m examples.tracking.edge_demo

# Show a workflow, forked tasks, a contract and an approval in one trace.
demo-all *arguments: setup
    @{{ as_root }} .venv/bin/python -m examples.release-review.demo "$@"
