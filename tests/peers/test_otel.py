"""Traces, as a real OpenTelemetry collector receives them."""

import contextlib
import gzip
import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from conftest import HERE, command, eventually, free_port
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from scripted_model import call, say, script, steps

PRIVATE = "zebra-quartz"
ERROR, CLIENT = 2, 3


def values(attributes):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes}


class Receive(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        self.server.requests.append(SimpleNamespace(path=self.path, head=self.headers, body=body))
        self.send_response(self.server.status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Backend(ThreadingHTTPServer):
    """Stands where a tracing service would, and reads spans with OpenTelemetry's own schema."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receive)
        self.url, self.requests, self.status = f"http://127.0.0.1:{self.server_port}", [], 200

    def spans(self, count):
        def read():
            return [
                SimpleNamespace(
                    raw=span,
                    name=span.name,
                    has=values(span.attributes),
                    resource=values(group.resource.attributes),
                )
                for request in self.requests
                for group in ExportTraceServiceRequest.FromString(request.body).resource_spans
                for scope in group.scope_spans
                for span in scope.spans
            ]

        eventually(lambda: len(read()) >= count)
        assert len(read()) == count
        return sorted(read(), key=lambda span: span.raw.start_time_unix_nano)


@pytest.fixture
def backend(in_background, monkeypatch):
    backend = in_background(Backend())
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", backend.url)
    return backend


@pytest.fixture
def collector(backend, monkeypatch):
    ports = SimpleNamespace(grpc=free_port(), http=free_port())
    words = [HERE.parent / "rigs/collector", str(ports.grpc), str(ports.http), backend.url]
    process = subprocess.Popen(words)

    def listens(port):
        assert process.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(lambda: listens(ports.grpc) and listens(ports.http))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{ports.http}")
        yield ports
    finally:
        process.kill()
        process.wait()


def ask(model, *all_steps, flags=(), code=0, **variables):
    words = ["toolcell", "agent", steps(*all_steps), "--json", *model.flags, *flags]
    env = os.environ | variables
    ran = subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL, env=env)
    assert ran.returncode == code, ran.stderr
    return ran


def tree(spans, parent=b""):
    below = [span for span in spans if span.raw.parent_span_id == parent]
    return [(span.name, tree(spans, span.raw.span_id)) for span in below]


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
def test_an_answer_is_one_trace_with_its_child_nested(model, backend, collector, home, protocol):
    (home / "config.toml").write_text("[prices.m]\ninput = 2\noutput = 10\n")
    port = collector.grpc if protocol == "grpc" else collector.http
    child = steps(script(f"raise ValueError({PRIVATE!r})"))
    ran = ask(
        model,
        call("delegate_task", goal=child),
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}",
        OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
        OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
    )
    assert "spans" not in ran.stderr
    spans = backend.spans(8)
    chat, agent = ("chat m", []), "invoke_agent toolcell"
    of_child = (agent, [chat, ("execute_tool execute_code", []), chat])
    assert tree(spans) == [(agent, [chat, ("execute_tool delegate_task", [of_child]), chat])]
    assert len({span.raw.trace_id for span in spans}) == 1

    outcome, (root, request) = json.loads(ran.stdout), spans[:2]
    assert root.resource["service.name"] == "toolcell"
    assert root.has["gen_ai.conversation.id"] == outcome["conversation_id"]
    assert request.raw.kind == CLIENT
    assert request.has["gen_ai.provider.name"] == "openai"
    assert request.has["gen_ai.request.model"] == "m"
    assert request.has["toolcell.cost"] == pytest.approx(0.0003)
    tokens = sum(span.has.get("gen_ai.usage.input_tokens", 0) for span in spans)
    assert tokens == outcome["usage"]["input_tokens"] == 400

    [failed] = [span for span in spans if span.raw.status.code == ERROR]
    assert failed.has["error.type"] == "tool_error"
    assert PRIVATE in json.dumps(command("runs", "show", failed.has["toolcell.run.id"]))
    assert all(PRIVATE.encode() not in request.body for request in backend.requests)


def test_every_request_of_a_mapped_model_arrives(model, backend, collector):
    code = (
        "import asyncio, host_tools\n"
        "await asyncio.gather(*(host_tools.ask_model.aio(str(n)) for n in range(600)))"
    )
    run = command("run", "-c", code, "--tools", "ask_model", *model.flags)
    spans = backend.spans(600)
    assert {span.has["toolcell.run.id"] for span in spans} == {run["run_id"]}
    assert len({span.raw.trace_id for span in spans}) == 1


def test_a_server_exports_each_answer_while_it_runs(model, backend, collector, serve, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    client = serve(*model.flags)
    path = f"/v1/conversations/{client.post('/v1/conversations', json={}).json()['id']}/messages"
    for text in ["one", "two"]:
        assert client.post(path, json={"text": text}).json()["ending"] == "answered"
    spans = backend.spans(4)
    assert len({span.raw.trace_id for span in spans}) == 2
    assert spans[0].has["toolcell.entrance"] == "http"


def test_text_leaves_only_with_the_opt_in(model, backend):
    plan = call("todo", todos=[{"id": PRIVATE, "content": PRIVATE, "status": "completed"}])
    all_steps = [plan, script(f"print({PRIVATE!r})"), say(PRIVATE)]
    ask(model, *all_steps)
    assert [event.name for span in backend.spans(6) for event in span.raw.events] == ["StepPlanned"]
    assert PRIVATE.encode() not in backend.requests.pop().body
    ask(model, *all_steps, OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true")
    root, *_, run, _ = backend.spans(6)
    assert json.loads(root.has["gen_ai.input.messages"])[0]["role"] == "user"
    assert json.loads(root.has["gen_ai.output.messages"])[0]["parts"][0]["content"] == PRIVATE
    assert json.loads(run.has["gen_ai.tool.call.arguments"]) == {"code": f"print({PRIVATE!r})"}
    assert run.has["gen_ai.tool.call.result"] == f"{PRIVATE}\n"


def test_work_that_goes_on_after_an_approval_stays_in_its_trace(model, backend, bank):
    paying = script("import host_tools; host_tools.pay('a', 1)")
    waiting = json.loads(ask(model, paying, flags=["--ask", "pay"], code=75).stdout)
    assert [event.name for event in backend.spans(3)[-1].raw.events] == ["ApprovalRequested"]
    command("runs", "approve", waiting["approval"]["run_id"])
    command("agent", "--resume", "last", *model.flags, "--ask", "pay")
    spans = backend.spans(6)
    assert len({span.raw.trace_id for span in spans}) == 1
    endings = [span.has["toolcell.ending"] for span in spans if not span.raw.parent_span_id]
    assert endings == ["pending_approval", "answered"]


def test_a_review_is_nested_in_its_task(model, backend):
    ask(model, *(script(f"print({n})") for n in range(4)), flags=["--review"])
    [(_, below)] = tree(backend.spans(12))
    assert below[-1] == ("invoke_agent toolcell", [("chat m", [])])


def test_an_answer_that_hits_a_limit_is_an_error(model, backend):
    ask(model, script("1"), flags=["--max-turns", "1"], code=1)
    assert backend.spans(3)[0].has["error.type"] == "turn_limit"


def test_the_usual_variables_are_honoured(model, backend):
    ask(
        model,
        say("Hello."),
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{backend.url}/own/path",
        OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20abc,x-team=7",
        OTEL_EXPORTER_OTLP_COMPRESSION="none",
        OTEL_SERVICE_NAME="billing",
        OTEL_RESOURCE_ATTRIBUTES="service.name=other,region=eu",
    )
    [request], resource = backend.requests, backend.spans(2)[0].resource
    assert (request.path, request.head["content-type"]) == ("/own/path", "application/x-protobuf")
    assert (request.head["authorization"], request.head["x-team"]) == ("Bearer abc", "7")
    assert (resource["service.name"], resource["region"]) == ("billing", "eu")


@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_SDK_DISABLED": "true"},
        {"OTEL_TRACES_EXPORTER": "none"},
        {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"},
    ],
)
def test_export_can_be_turned_off(model, backend, variables):
    assert "spans" not in ask(model, say("Hello."), **variables).stderr
    assert backend.requests == []


class Decrypt(socketserver.BaseRequestHandler):
    """Puts TLS in front of the collector, as a load balancer does."""

    def handle(self):
        with (
            contextlib.suppress(OSError),
            self.server.tls.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.server.behind)) as collector,
        ):
            while True:
                ready = select.select([client, collector], [], [])[0][0]
                if not (data := ready.recv(1 << 16)):
                    return
                (collector if ready is client else client).sendall(data)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_certificates_are_checked_both_ways(model, backend, collector, in_background, protocol):
    new = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    for words in [
        f"{new} -subj /CN=authority -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=both -keyout own.key -out own.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ]:
        subprocess.run(words.split(), check=True, capture_output=True)
    front = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Decrypt)
    front.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="ca.pem")
    front.tls.verify_mode = ssl.CERT_REQUIRED
    front.tls.load_cert_chain("own.pem", "own.key")
    front.tls.set_alpn_protocols(["h2" if protocol == "grpc" else "http/1.1"])
    front.behind = collector.grpc if protocol == "grpc" else collector.http
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"https://127.0.0.1:{in_background(front).server_address[1]}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": "own.pem",
        "OTEL_EXPORTER_OTLP_CLIENT_KEY": "own.key",
    }
    assert "2 of 2 spans" in ask(model, say("Hello."), **variables).stderr
    trusting = ask(model, say("Hello."), OTEL_EXPORTER_OTLP_CERTIFICATE="ca.pem", **variables)
    assert "spans" not in trusting.stderr
    assert tree(backend.spans(2)) == [("invoke_agent toolcell", [("chat m", [])])]


def test_a_bad_variable_warns_and_the_agent_still_answers(model, backend):
    assert '"thrift"' in ask(model, say("Hello."), OTEL_EXPORTER_OTLP_PROTOCOL="thrift").stderr
    assert backend.requests == []


def test_a_refusal_is_reported_without_the_password(model, backend):
    backend.status = 401
    address = backend.url.replace("//", f"//user:{PRIVATE}@")
    warned = ask(model, say("Hello."), OTEL_EXPORTER_OTLP_ENDPOINT=address).stderr
    assert "401" in warned and "2 of 2 spans" in warned and PRIVATE not in warned


@pytest.mark.timeout(60)
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("is_silent", [False, True])
def test_a_dead_or_silent_collector_holds_nothing_up(model, protocol, is_silent):
    with socket.socket() as collector:
        collector.bind(("127.0.0.1", 0))
        if is_silent:
            collector.listen()
        ran = ask(
            model,
            call("no_such_tool"),
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{collector.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
            # An export that was waited for would now outlast the test, from the first span on.
            OTEL_EXPORTER_OTLP_TIMEOUT="600000",
            OTEL_BSP_MAX_EXPORT_BATCH_SIZE="1",
        )
    assert ran.stderr.count("4 of 4 spans have not reached") == 1
