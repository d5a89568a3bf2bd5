# The image of every Roost service in compose.yaml. See docs/compose.md.
ARG PYTHON_IMAGE=python:3.11-slim-bookworm
FROM ${PYTHON_IMAGE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates curl e2fsprogs iproute2 mmdebstrap nftables skopeo umoci \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/roost/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY pyproject.toml requirements.lock /src/
RUN python -m venv /opt/roost \
    && python -c 'import tomllib; print(*tomllib.load(open("/src/pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' >/src/needs \
    && /opt/roost/bin/pip install --constraint /src/requirements.lock --requirement /src/needs

COPY README.md /src/
COPY libs /src/libs
COPY services /src/services
# The second step is `roost install` without NATS and Postgres: it fetches runsc, and builds the tasks' default image.
RUN pip install --no-deps /src \
    && python -c 'from pathlib import Path; from roost_cli.operator.machine.install import install; install(Path("/var/cache/roost"), nats=False, postgres=False)' \
    && rm -rf /src /var/lib/apt/lists/*

COPY containers/*.py /opt/roost/containers/
# A new volume takes the owner of the directory that it first covers, so `init` needs no root.
RUN chmod -R a+rX /opt/roost/containers \
    && useradd --uid 10001 --no-create-home --home-dir /tmp roost \
    && install -d -o roost -g roost /var/lib/nats /etc/roost \
    && cd /etc/roost \
    && install -d -o roost -g roost api client contracts controller nats-0 operator postgres projector router worker workflows

USER 10001:10001
CMD ["roost", "--help"]
