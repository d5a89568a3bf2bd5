"""One cluster serves the whole file, since it takes a while to start."""

import asyncio
import hashlib
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack

import nats
import pytest

from roost_cli.operator import env_file
from roost_cli.operator.variables import parse_settings
from roost_platform.bus import Bus
from roost_platform.settings import Settings
from tests.cluster.machines import NATS, WORKERS
from tests.cluster.machines import cluster as running_cluster
from tests.support.tasks import EXAMPLES, TaskHandle, counter
from tests.support.waiting import eventually

ECHO = """
import hashlib, http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Scheme", self.headers["X-Forwarded-Proto"])
        self.end_headers()
        self.wfile.write(hashlib.sha256(body).hexdigest().encode() + body)
http.server.HTTPServer(("", 8080), Handler).serve_forever()
"""


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as made:
        yield made
        print(made.log_tails())


def in_background(cluster, exits, *arguments):
    env = cluster.client_env | {"PYTHONUNBUFFERED": "1"}
    process = exits.enter_context(subprocess.Popen([sys.executable, *arguments], env=env, stdout=subprocess.PIPE))
    exits.callback(process.kill)
    return process


def settings_of(cluster, role):
    return parse_settings(Settings, env_file.read(cluster.config / role / env_file.NAME))


def test_a_task_keeps_its_memory_through_s3_to_another_machine(cluster):
    task = counter(cluster).ready()
    assert [task.count(), task.count()] == [1, 2]
    first = task.status["worker"]
    cluster.roost("drain", first)
    assert task.count() == 3
    assert {first, task.status["worker"]} == set(WORKERS)
    cluster.roost("drain", first, "--undo")
    assert "counter" in cluster.run("ax", "get", "tasks").stdout


def test_large_bodies_and_commands_pass_whole(cluster):
    task = TaskHandle(cluster, "echo").apply(command=["python3", "-c", ECHO], debug=True).ready()
    body = bytes(range(256)) * 2**15
    answer = cluster.request(task.actor, method="POST", body=body)
    assert answer.body == hashlib.sha256(body).hexdigest().encode() + body
    assert answer.headers["Scheme"] == "https"
    assert cluster.run("ax", "ssh", "echo", "--", "echo", "inside").stdout == "inside\n"
    task.delete()


def test_a_workflow_runs(cluster, cleanup):
    in_background(cluster, cleanup, EXAMPLES / "workflows" / "hello.py")
    start = ("workflow", "start", "Hello", '"world"', "--id", "hello", "--task-queue", "hello", "--wait")
    assert "world" in cluster.run("ax", *start).stdout


def test_a_contract_carries_data(cluster, tmp_path):
    with ExitStack() as exits:
        agents = {}
        for name in ("vision", "planner", "actuator"):
            cluster.run("relay-cli", "keygen", key := tmp_path / f"{name}.pem")
            agents[name] = in_background(cluster, exits, EXAMPLES / "tracking" / f"{name}.py", key)
        eventually(lambda: cluster.run("relay-cli", "members").stdout.count("online") == 3)
        id = cluster.run("relay-cli", "contract", "create", "dynamic_tracking", "--wait").stdout.strip()
        eventually(lambda: "-> actuator" in cluster.run("ax", "trace", id).stdout)
        cluster.run("relay-cli", "contract", "cancel", id)
    (tmp_path / "history.json").write_text(cluster.run("relay-cli", "contract", "export", id).stdout)
    (tmp_path / "root.pem").write_text(cluster.run("relay-cli", "key", "root").stdout)
    cluster.run("relay-cli", "contract", "verify", tmp_path / "history.json", "--root", tmp_path / "root.pem")


async def test_every_stream_has_three_replicas(cluster):
    bus = await Bus.connect(settings_of(cluster, "operator"), "test")
    try:
        replicas = {each.config.name: each.config.num_replicas for each in await bus.jetstream.streams_info()}
    finally:
        await bus.close()
    assert {"ROOST_LOG", "ROOST_LEASES", "ROOST_SECRETS"} <= set(replicas)
    assert set(replicas.values()) == {3}


def test_no_service_was_refused_anything_by_nats(cluster):
    logs = "".join(cluster.processes[name].log.read_text() for name in NATS)
    assert [line for line in logs.splitlines() if "Violation" in line and ":refused" not in line] == []


@pytest.mark.parametrize(
    ("role", "verb", "subject"),
    [
        ("worker", "publish", "roost.log.token.mine.1"),
        ("worker", "publish", "$JS.API.STREAM.PURGE.ROOST_LOG"),
        ("worker", "subscribe", "_INBOX.api.>"),
        ("router", "publish", "$JS.API.STREAM.MSG.GET.ROOST_SECRETS"),
        ("router", "subscribe", "roost.secrets.>"),
        ("contracts", "publish", "$JS.API.DIRECT.GET.ROOST_SECRETS"),
        ("contracts", "publish", "$JS.API.STREAM.PURGE.ROOST_LOG"),
        ("projector", "publish", "roost.log.task.default.mine.1"),
        ("api", "publish", "$JS.API.STREAM.DELETE.ROOST_LOG"),
    ],
)
async def test_a_service_is_refused_what_it_does_not_need(cluster, role, verb, subject):
    settings, errors = settings_of(cluster, role), asyncio.Queue()
    trust = ssl.create_default_context(cafile=settings.tls_ca_file)
    urls = settings.nats_url.get_secret_value().split(",")
    async with await nats.connect(urls, tls=trust, error_cb=errors.put, name="refused") as connection:
        await getattr(connection, verb)(subject)
        assert "permissions violation" in str(await asyncio.wait_for(errors.get(), 60))


def test_no_port_answers_without_tls(cluster):
    """Every socket that listens, so a new one cannot be forgotten."""
    ours = [name for name in cluster.machines if name not in ("postgres", "s3", *NATS)]
    listening = [line.split()[3] for name in ours for line in cluster.machines[name].run("ss", "-Hltn").splitlines()]
    assert len(listening) >= 15
    for name in ours:
        machine = cluster.machines[name]
        for port in (int(line.split()[3].rpartition(":")[2]) for line in machine.run("ss", "-Hltn").splitlines()):
            with socket.create_connection((machine.address, port), 60) as sock:
                sock.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
                try:
                    answer = sock.recv(5)
                except ConnectionResetError:
                    answer = b""
                assert answer[:1] in (b"", b"\x15"), (name, port, answer)  # Nothing, or a TLS alert.


def test_a_worker_takes_a_tunnel_only_from_a_holder_of_a_certificate(cluster):
    def greeting(context):
        with socket.create_connection((cluster.machines["worker-0"].address, 8085), 60) as sock:
            try:
                return context.wrap_socket(sock, server_hostname="roost.internal").recv(1)
            except OSError:
                return b""

    router = settings_of(cluster, "router")
    context = ssl.create_default_context(cafile=router.tls_ca_file)
    assert not greeting(context)
    context.load_cert_chain(router.tls_cert_file, router.tls_key_file)
    assert greeting(context)


def test_grpc_works_at_the_api_and_the_router(cluster):
    # gRPC's threads may be older than the cluster, and so on another network: a new process has none such.
    script = f"""
import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
trust = grpc.ssl_channel_credentials(open({cluster.client_env["AX_CA_FILE"]!r}, "rb").read())
for address in {cluster.client_env["AX_GRPC"]!r}, {cluster.client_env["AX_ROUTER_GRPC"]!r}:
    try:
        stub = health_pb2_grpc.HealthStub(grpc.secure_channel(address, trust))
        print(stub.Check(health_pb2.HealthCheckRequest(), 60).status)
    except grpc.RpcError as error:
        print(error.code().name)
"""
    done = subprocess.run([sys.executable, "-c", script], env={}, capture_output=True, text=True, timeout=180)
    assert done.stdout.split() == ["1", "UNAUTHENTICATED"], done.stderr


def test_work_goes_on_without_any_one_nats_server(cluster):
    task = counter(cluster, "steady").ready()
    for count, name in enumerate(NATS, 1):
        cluster.processes[name].kill()
        eventually(lambda: cluster.api("POST", f"{task.path}/suspend").status == 200)
        answer = eventually(lambda: (each := cluster.request(task.actor)).status == 200 and each)
        assert int(answer.text) == count
        cluster.processes[name].start()
        cluster.wait_ready()
