"""One request can be followed through every service."""

import asyncio
import json
import secrets
import threading
import urllib.request
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from roost import workflow
from roost.client import Client
from roost.worker import Worker
from roost_cli.operator.config import Launch
from roost_cli.operator.layout import FIRST_WORKER_PORT, OPS_PORTS
from tests.egress.servers import allow, put, serving
from tests.models.provider import Reply, ScriptedProvider
from tests.relay.world import World
from tests.support.tasks import COUNTER, TaskHandle
from tests.support.waiting import eventually, until

ASKS_ON = """
import os, sys, urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        headers = {"traceparent": self.headers["traceparent"]}
        urllib.request.urlopen(urllib.request.Request(sys.argv[1], None, headers)).read()
        model = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        urllib.request.urlopen(urllib.request.Request(model, b'{"model": "m", "messages": []}', headers)).read()
        self.send_response(204)
        self.end_headers()
HTTPServer(("", int(os.environ["PORT"])), Handler).serve_forever()
"""


@workflow.defn
class Everything:
    @workflow.run
    async def run(self):
        job = await workflow.run_task("job", {"command": ["sh", "-c", "echo $TRACEPARENT; exit 3"]}, check=False)
        await asyncio.gather(
            workflow.call_task("asker", timeout=timedelta(minutes=3)), workflow.propose_contract("pipe")
        )
        await workflow.request_approval("finish")
        return job.output


@pytest.fixture(scope="module")
def collector():
    """An OTLP receiver. Gives the settings that name it, and a list that fills with (service, span)."""
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            for group in request.resource_spans:
                service = next(a.value.string_value for a in group.resource.attributes if a.key == "service.name")
                spans.extend((service, span) for scope in group.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_BSP_SCHEDULE_DELAY": "100"}, spans
        server.shutdown()


def test_spans_events_logs_and_metrics_tell_one_story(file_stack, collector):
    settings, spans = collector
    stack = file_stack(env=settings)
    task, applying, waking = TaskHandle(stack, "counter"), secrets.token_hex(16), secrets.token_hex(16)
    manifest = {"metadata": {"name": task.name}, "spec": {"command": COUNTER}}
    stack.api("PUT", task.path, manifest, headers={"traceparent": f"00-{applying}-{'1' * 16}-01"})
    task.ready().act("suspend")
    assert stack.request(task.actor, headers={"traceparent": f"00-{waking}-{'1' * 16}-01"}).status == 200

    def in_trace(trace_id):
        return {(service, span.name) for service, span in spans if span.trace_id.hex() == trace_id}

    applied = {("roost-api", "TaskCreated"), ("roost-controller", "reconcile"), ("roost-worker", "ActorStarted")}
    eventually(lambda: applied <= in_trace(applying))
    eventually(lambda: {("roost-worker", "restore"), ("roost-worker", "ActorStarted")} <= in_trace(waking))
    eventually(lambda: "roost-router" in {service for service, _ in in_trace(waking)})

    events = task.events()
    eventually(lambda: {event["span_id"] for event in events} <= {span.span_id.hex() for _, span in spans})
    assert {event["session_id"] for event in events} == {task.status["sessionId"]}
    roots = [event["type"] for event in events if not event["causality_id"]]
    assert roots == ["TaskCreated", "SuspendRequested", "ResumeRequested"]
    assert {event["causality_id"] for event in events} - {""} <= {event["span_id"] for event in events}

    logged = {
        (line.get("session_id"), line.get("span_id")) for line in map(json.loads, stack.log("worker-0").splitlines())
    }
    assert (events[-1]["session_id"], events[-1]["span_id"]) in logged

    for offset in (*OPS_PORTS.values(), FIRST_WORKER_PORT):
        for path, text in (("healthz", "ok"), ("readyz", "ok"), ("metrics", "process_resident_memory_bytes")):
            with urllib.request.urlopen(f"http://127.0.0.1:{stack.port + offset}/{path}", timeout=10) as response:
                assert text in response.read().decode()
    credentials = list(filter(None, vars(Launch.load(stack.layout).config.credentials).values()))
    for path in stack.dir.glob("logs/*.log"):
        assert not any(secret in path.read_text() for secret in credentials)


async def test_a_clients_trace_goes_through_a_sandbox_and_out_and_a_viewer_gets_the_tree_of_ax_trace(
    file_stack, collector, cleanup
):
    settings, spans = collector
    stack, trace_id = file_stack(env=settings), secrets.token_hex(16)
    site = cleanup.enter_context(serving())
    provider = cleanup.enter_context(ScriptedProvider([Reply("one"), Reply("two")]))
    put(
        stack,
        "default",
        "models",
        "m",
        spec={"provider": "openai", "model": "m", "endpoint": provider.endpoint("openai")},
    )
    command, gateway = (
        ["python3", "-c", ASKS_ON, f"http://site.test:{site.port}/"],
        allow(stack, "default", "site.test"),
    )
    asker = TaskHandle(stack, "asker").apply(command=command, gateway=gateway, model={"name": "m"})
    asker.ready().act("suspend")

    async with (
        World(stack, "default") as world,
        await Client.connect(stack.server, stack.token) as client,
        Worker(client, task_queue="q", workflows=[Everything], debug_mode=True),
    ):
        source, sink = world.source(), world.sink(handler=lambda message: message.contract.complete())
        source.on_established(lambda contract: contract.send({"n": 1}))
        await world.define("pipe", "source", "sink")
        await world.start(source, sink)
        start = {"workflowId": "all", "workflowType": "Everything", "taskQueue": "q"}
        stack.api(
            "POST", "/v1/atespaces/default/workflows", start, headers={"traceparent": f"00-{trace_id}-{'1' * 16}-01"}
        )
        (approval,) = await until(lambda: client.list_approvals(), 150)
        await client.approve(approval.metadata.name)
        assert (await client.get_workflow_handle("all").result()).startswith(f"00-{trace_id}-")
        trace = await client.trace("workflow/all")

    assert trace.session_id == trace_id and not trace.warnings
    assert {each.kind for each in trace.events} >= {"workflow", "task", "contract", "approval"}
    assert {("ActorStarted", "asker"), ("MessageSent", "")} <= {
        (each.type, each.name if each.kind == "task" else "") for each in trace.events
    }
    assert [each.type for each in trace.events if each.parent is None] == ["WorkflowStarted"]

    def exported():
        return {span.span_id.hex(): span for _, span in list(spans) if span.trace_id.hex() == trace_id}

    await until(lambda: {each.span_id for each in trace.events} <= exported().keys())
    await until(lambda: any(span.name.startswith("POST /v1") for span in exported().values()))
    by_id = exported()
    for event in trace.events[1:]:
        span = by_id[event.span_id]
        assert (span.name, span.parent_span_id.hex()) == (event.type, event.causality_id)
        assert (span.status.code == span.status.STATUS_CODE_ERROR) == event.failed == (event.type == "CommandExited")
    assert by_id[by_id[trace.events[0].span_id].parent_span_id.hex()].parent_span_id.hex() == "1" * 16

    request = next(each for each in trace.events if "call_task" in each.summary)
    proposal = next(each for each in trace.events if "propose_contract" in each.summary)
    assert request.parent == proposal.parent and trace.events[request.parent].type == "WorkflowDecided"
    assert site.seen[0][1]["traceparent"] == f"00-{trace_id}-{request.span_id}-01"
    _, sent_in, gateway_span, _ = provider.calls[0].headers["traceparent"].split("-")
    await until(lambda: gateway_span in exported())
    assert sent_in == trace_id and exported()[gateway_span].parent_span_id.hex() == request.span_id

    routed = secrets.token_hex(16)
    sent = {"traceparent": f"00-{routed}-{'1' * 16}-01"}
    assert (await asyncio.to_thread(stack.request, asker.actor, headers=sent)).status == 204
    assert routed in site.seen[1][1]["traceparent"] and routed in provider.calls[1].headers["traceparent"]
