"""A real cluster, set up as docs/cluster.md says, with each machine in a network namespace."""

import http.client
import json as jsonlib
import os
import shutil
import signal
import ssl
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from examples.network import Machine, network
from roost_cli.operator import env_file
from roost_cli.operator.cluster.authority import Identity
from roost_cli.operator.config import Credentials, StackConfig
from roost_cli.operator.layout import Layout
from roost_cli.operator.machine import programs
from roost_cli.operator.serve import python_command
from roost_cli.operator.stack import stores
from roost_platform.settings import default_cache_dir
from tests.storage.seaweed import BUCKET, Seaweed
from tests.support.ports import reserved_ports
from tests.support.stack import BIN, ON_LOOPBACK, Response, clean_environment
from tests.support.waiting import eventually

NATS = ("nats-0", "nats-1", "nats-2")
WORKERS = ("worker-0", "worker-1")
SERVICES = {"api": "front", "router": "front", "contracts": "relay"}
SERVICES |= {"controller": "back", "projector": "back", "workflows": "back"}
# seaweedfs listens before it has a volume to write to.
_WRITES_TO_S3 = f"""
import os, obstore.store
trust = dict(root_certificate=open(os.environ["AWS_CA_BUNDLE"]).read())
obstore.store.S3Store("{BUCKET}", client_options=trust, retry_config=dict(max_retries=60)).put("probe", b"." * 2**16)
"""


@dataclass
class Process:
    """Nothing restarts it but `start`. `command` and `env` may be changed before that."""

    machine: Machine
    command: list
    env: dict
    cwd: Path
    log: Path
    data: Path | None = None
    probe_port: int | None = None
    options: dict = field(default_factory=dict)
    child: subprocess.Popen | None = None

    @property
    def has_exited(self):
        return self.child is None or self.child.poll() is not None

    def start(self):
        assert self.has_exited
        with self.machine.entered(), self.log.open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            self.child = subprocess.Popen(self.command, env=self.env, cwd=self.cwd, **streams, **self.options)

    def _signal(self, number):
        """Postgres is a family of processes. A worker's children are its sandboxes, which outlive it."""
        if self.has_exited:
            return
        pid = self.child.pid
        os.kill(pid, signal.SIGSTOP)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split() if self.options else []
        for each in (*map(int, children), pid):
            with suppress(ProcessLookupError):
                os.kill(each, number)

    def kill(self):
        self._signal(signal.SIGKILL)
        if self.child:
            self.child.wait(60)

    def pause(self):
        self._signal(signal.SIGSTOP)

    def resume(self):
        self._signal(signal.SIGCONT)

    def stop(self):
        """In good order."""
        self.child.send_signal(signal.SIGINT)
        self.child.wait(120)


class Cluster:
    def __init__(self, directory, machines, env, s3_ports):
        self.dir = directory
        self.config = directory / "cluster"
        self.machines = machines
        self.processes = {}
        self._base = {k: v for k, v in clean_environment().items() if not k.startswith(("AWS_", "PG"))}
        self._outside = Identity.new_authority()  # The stores are not Roost's, and neither is their authority.
        self._outside_ca = directory / "stores-ca.pem"
        self._outside_ca.write_text(self._outside.certificate)
        (directory / "logs").mkdir()
        given = ON_LOOPBACK | self._add_postgres() | self._add_s3(s3_ports) | env
        places = [f"--nats={machines[name].address}" for name in NATS]
        places += [f"--host={machines['front'].address}", f"--relay-node={machines['relay'].address}"]
        self._roost("cluster", "init", self.config, *places, "--nats-data=data", env=given)
        self.client_env = env_file.read(self.config / "client" / env_file.NAME)
        self.operator_env = env_file.read(self.config / "operator" / env_file.NAME)
        self.server, self.router, self.token = (self.client_env[f"AX_{x}"] for x in ("SERVER", "ROUTER", "TOKEN"))
        self.trust = ssl.create_default_context(cafile=self.client_env["AX_CA_FILE"])
        self._add_roost()

    def _add(self, name, machine, command, env=None, cwd=None, **more):
        log = self.dir / "logs" / f"{name}.log"
        self.processes[name] = Process(self.machines[machine], command, env or {}, cwd or self.dir, log, **more)

    def _certify(self, machine, directory):
        issued = self._outside.issue(machine, [self.machines[machine].address])
        for name, text in (("cert.pem", issued.certificate), ("key.pem", issued.key)):
            (directory / name).write_text(text)
            (directory / name).chmod(0o600)
            os.chown(directory / name, directory.stat().st_uid, -1)

    def _add_postgres(self):
        layout, config, found = Layout(self.dir), StackConfig(Credentials.generate(None)), programs.find_postgres(None)
        stores.create_postgres(layout, config, found)
        data, address = layout.postgres / "data", self.machines["postgres"].address
        self._certify("postgres", data)
        (data / "pg_hba.conf").write_text("hostssl all all all scram-sha-256\n")
        self._postgres_dir = stores.open_postgres_dir(layout)
        command = [*stores.postgres_command(found, self._postgres_dir, 5432), f"--listen_addresses={address}"]
        command += ["--ssl=on", "--ssl_cert_file=cert.pem", "--ssl_key_file=key.pem"]
        options = {"pass_fds": [self._postgres_dir], **programs.as_account(programs.postgres_account())}
        self._add("postgres", "postgres", command, cwd=Path("/"), data=data, options=options)
        url = f"postgresql://roost:{config.credentials.postgres_password}@{address}/postgres?sslmode=verify-full"
        return {"ROOST_POSTGRES_URL": url, "PGSSLROOTCERT": str(self._outside_ca)}

    def _add_s3(self, ports):
        (data := self.dir / "s3").mkdir()
        self._certify("s3", data)
        self._seaweed, address = Seaweed(data, ports), self.machines["s3"].address
        command = [*self._seaweed.command(), "-s3.ip.bind=0.0.0.0", "-s3.cert.file=cert.pem", "-s3.key.file=key.pem"]
        self._add("s3", "s3", command, cwd=data, data=data)
        return self._seaweed.env | {
            "AWS_ENDPOINT_URL": f"https://{address}:{ports + 6}",
            "AWS_CA_BUNDLE": str(self._outside_ca),
            "ROOST_SNAPSHOT_STORE": f"s3://{BUCKET}/cluster",
        }

    def _add_roost(self):
        for name in NATS:
            (data := self.config / name / "data").mkdir()
            command = [programs.NATS.find(default_cache_dir()), "--config", "nats.conf"]
            self._add(name, name, command, cwd=data.parent, data=data)
        env = self._base | {"PATH": programs.search_path()}
        for name, machine in SERVICES.items():
            file = self.config / name / env_file.NAME
            command, port = [BIN / "roost", "--env-file", file, "serve", name], env_file.read(file)["ROOST_OPS_PORT"]
            self._add(name, machine, command, dict(env), probe_port=int(port))
        token = self._roost("cluster", "token", self.config).stdout.strip()
        for name in WORKERS:
            (data := self.dir / "workers" / name).mkdir(parents=True, mode=0o700)
            own = {"ROOST_WORKER_NAME": name, "ROOST_WORKER_DIR": str(data)}
            command = [BIN / "roost", "serve", "worker", "--join", token]
            self._add(name, name, command, env | own, data=data, probe_port=8092)

    def start_stores(self):
        for name in (*NATS, "postgres", "s3"):
            self.processes[name].start()
        with self.machines["s3"].entered():
            eventually(self._seaweed.listens)
            self._seaweed.create_bucket()

    def start(self):
        self.start_stores()
        # In a process of its own: obstore's threads would stay on this network, and later tests need them.
        probe = [sys.executable, "-c", _WRITES_TO_S3]
        subprocess.run(probe, env=self.operator_env, check=True, timeout=300)
        for name in (*SERVICES, *WORKERS):
            self.processes[name].start()
        for worker in (self.processes[name] for name in WORKERS):
            eventually(lambda worker=worker: self._has_started(worker))
        self.wait_ready()

    def _has_started(self, worker):
        """It exits if S3 is slow to answer, as on a busy machine. Then do what systemd would."""
        if worker.has_exited and "Error: the snapshot store" in worker.log.read_text().splitlines()[-1]:
            worker.start()
        return worker.has_exited or '"ready"' in worker.log.read_text()

    def is_ready(self, name):
        process = self.processes[name]
        assert not process.has_exited, f"{name} has exited:\n{process.log.read_text()[-2000:]}"
        # Every service's certificate has this name.
        connection = http.client.HTTPSConnection("localhost", process.probe_port, timeout=5, context=self.trust)
        with suppress(OSError, http.client.HTTPException), process.machine.entered(), closing(connection):
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200

    def wait_ready(self, timeout=180):
        for name in (*SERVICES, *WORKERS):
            eventually(lambda name=name: self.is_ready(name), timeout)

    def close(self):
        for process in reversed(self.processes.values()):
            process.kill()
        os.close(self._postgres_dir)
        for name in WORKERS:
            subprocess.run(python_command("supervisor.sweep", str(self.processes[name].data)), check=True, timeout=300)

    def _roost(self, *args, env=None):
        return self._run("roost", args, env or {}, True)

    def _run(self, program, args, env, check):
        command = [BIN / program, *map(str, args)]
        done = subprocess.run(command, env=self._base | env, capture_output=True, text=True, timeout=300)
        assert not (check and done.returncode), f"{program} {args}:\n{done.stdout}{done.stderr}"
        return done

    def roost(self, *args, check=True):
        """As the operator."""
        return self._run("roost", ("--env-file", self.config / "operator" / env_file.NAME, *args), {}, check)

    def run(self, program, *args, check=True):
        """`ax` or `relay-cli`, as a user."""
        return self._run(program, args, self.client_env, check)

    def api(self, method, path, json=None, timeout=120):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        return self._exchange(self.server, method, path, json and jsonlib.dumps(json), headers, timeout)

    def request(self, actor, path="/", method="GET", body=None, headers=None, timeout=150):
        sent = {"ate-target-actor": actor, "Roost-Token": self.token} | (headers or {})
        return self._exchange(self.router, method, path, body, sent, timeout)

    def _exchange(self, url, method, path, body, headers, timeout):
        with closing(
            http.client.HTTPSConnection(url.split("//")[1], timeout=timeout, context=self.trust)
        ) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def log_tails(self, lines=12):
        tails = {name: each.log.read_text().splitlines() for name, each in self.processes.items() if each.child}
        return "\n".join(f"{name}: {line[:400]}" for name, all in tails.items() for line in all[-lines:])


@contextmanager
def cluster(env=None, start=True):
    """`env` is for every service. For the length of the block, this thread is on the cluster's network alone."""
    directory = Path(tempfile.mkdtemp(prefix="roost-test-")).resolve()
    try:
        names = [*NATS, "postgres", "s3", "front", "back", "relay", *WORKERS]
        # seaweedfs names sockets in /tmp after its ports, so those must differ across namespaces too.
        with (
            reserved_ports() as ports,
            network(names) as machines,
            closing(Cluster(directory, machines, env or {}, ports)) as made,
        ):
            try:
                if start:
                    made.start()
                yield made
            except BaseException:
                print(made.log_tails())
                raise
    finally:
        shutil.rmtree(directory, ignore_errors=True)
