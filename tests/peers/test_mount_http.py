"""Remote servers that redirect, end sessions, refuse and break."""

import json
import socket
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import raw_server
from conftest import HERE, PYTHONS, eventually, free_port, output, run

PAGES = [{"tools": [{"name": "order"}]}]
JSON = {"Content-Type": "application/json"}
EVENTS = {"Content-Type": "text/event-stream"}
TRY_ORDERS = """
import json
from host_tools import s, ToolError
for number in range(%d):
    try:
        print(json.dumps({"value": s.order(number=number)}))
    except ToolError as error:
        print(json.dumps({"error": str(error), **error.details}))
"""


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.message = json.loads(body or "{}")
        self.is_call = self.message.get("method") == "tools/call"
        self.server.requests.append(self)
        status, headers, data = self.server.intercept(self) or self.usual_answer()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def usual_answer(self):
        if "id" not in self.message:
            return (202 if self.message else 405), {}, b""
        if self.is_call:
            self.server.orders.append(self.message["params"]["arguments"]["number"])
        headers = dict(JSON)
        if self.message["method"] == "initialize":
            headers["Mcp-Session-Id"] = self.server.session = f"s{len(self.server.requests)}"
        return 200, headers, raw_server.answer(self.message, PAGES, {})

    do_GET = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass


@pytest.fixture
def stand_in(in_background):
    """Starts servers. `intercept` may answer a request in place of the usual answer."""

    def start(intercept=lambda request: None, tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        server.request_queue_size = 128
        server.server_bind()
        server.server_activate()
        server.intercept, server.requests, server.orders = intercept, [], []
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}/mcp"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        return in_background(server)

    return start


def mount(url, **entry):
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"s": {"url": url, **entry}}}))
    return "--mcp-config", "mcp.json", "--timeout", "60s"


def orders(count, server, **entry):
    printed = output(TRY_ORDERS % count, *mount(server.url, **entry))
    return [json.loads(line) for line in printed.splitlines()]


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_within_the_origin_is_followed_with_the_headers(stand_in, status):
    server = stand_in(
        lambda request: request.path == "/mcp" and (status, {"Location": "mcp/"}, b"")
    )
    assert orders(1, server, headers={"X-Team": "blue"}) == [{"value": {"number": 0}}]
    assert {request.headers["X-Team"] for request in server.requests} == {"blue"}
    assert server.orders == [0]


def test_another_origin_gets_nothing_and_is_named(stand_in):
    other = stand_in()
    server = stand_in(lambda request: (307, {"Location": other.url}, b""))
    warning = run("from host_tools import s", *mount(server.url))["warning"]
    assert f"redirects to {other.url}, which is another origin" in warning
    assert other.requests == []


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((307, {"Location": "/mcp"}, b""), "redirects more than 10 times"),
        ((401, {}, b""), "log in with `toolcell mcp login s`"),
        ((403, {}, b"wrong team"), "HTTP 403 Forbidden (wrong team)"),
        ((200, {"Content-Type": "text/html"}, b"<h1>Welcome</h1>"), "not MCP: <h1>Welcome"),
    ],
)
def test_an_unavailable_server_has_its_cause_named(stand_in, answer, cause):
    server = stand_in(lambda request: answer)
    assert cause in run("from host_tools import s", *mount(server.url))["warning"]


@pytest.mark.parametrize("ended", [(404, {}, b""), (400, {}, b"No valid session ID provided")])
def test_calls_in_an_ended_session_are_each_made_once_in_a_new_one(stand_in, ended):
    def intercept(request):
        if request.headers["Mcp-Session-Id"] not in (None, getattr(server, "session", None)):
            return ended
        if request.is_call and request.message["params"]["arguments"]["number"] == 0:
            server.session = None

    server = stand_in(intercept)
    script = """import { s } from "host_tools";
await s.order({ number: 0 });
await Promise.all([1, 2, 3, 4, 5, 6].map((number) => s.order({ number })));"""
    output(script, "--lang", "js", *mount(server.url, read_only=["*"]))
    assert sorted(server.orders) == list(range(7))
    assert [request.message.get("method") for request in server.requests].count("initialize") == 2


def test_a_refusal_is_told_from_an_unknown_outcome(stand_in):
    slow_down = raw_server.error({"code": -32000, "message": "slow down"}).replace("@ID", "null")
    cases = [
        ((401, {}, b"expired"), "not_made", "HTTP 401"),
        ((403, {}, b"no access"), "not_made", "no access"),
        ((404, {}, b""), "not_made", "ended the session"),
        ((413, {}, b""), "not_made", "HTTP 413"),
        ((429, {"Retry-After": "7", **JSON}, slow_down.encode()), "not_made", "slow down"),
        ((500, {}, b"disk full"), "unknown", "disk full"),
        ((504, {}, b""), "unknown", "HTTP 504"),
        ((303, {"Location": "/done"}, b""), "unknown", "/done"),
        ((200, {**JSON, "Content-Length": 99}, b"{"), "unknown", "may or may not"),
        ((200, EVENTS, b": working\n\n"), "unknown", "may or may not"),
        ((200, JSON, b""), "unknown", "without a result"),
    ]

    def number_of(request):
        return request.message["params"]["arguments"]["number"]

    server = stand_in(lambda request: request.is_call and (cases + [[None]])[number_of(request)][0])
    *failures, last = orders(len(cases) + 1, server)
    sent = [number_of(request) for request in server.requests if request.is_call]
    for number, (failure, (_, outcome, words)) in enumerate(zip(failures, cases)):
        assert failure["outcome"] == outcome and words in failure["error"], failure
        assert "::" not in failure["error"]
        assert outcome == "not_made" or sent.count(number) == 1
    assert (failures[4]["status"], failures[4]["retry_after"]) == (429, "7")
    assert last == {"value": {"number": len(cases)}}


def test_an_event_stream_keeps_half_an_emoji_and_every_digit(stand_in):
    value = {"text": "cut \ud83d", "id": 10**30 + 1}
    answers = {"order": raw_server.result({"structuredContent": value})}

    def intercept(request):
        if request.is_call:
            data = raw_server.answer(request.message, PAGES, answers)
            return 200, EVENTS, b"event: ping\r\ndata: hello\r\n\r\ndata:\r\n\r\ndata: " + data

    assert orders(1, stand_in(intercept)) == [{"value": {**value, "text": "cut \ufffd"}}]


def test_a_server_with_the_hosts_own_certificate(stand_in, monkeypatch):
    make = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key -out cert"""
    subprocess.run(make.split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert", "key")
    server = stand_in(tls=tls)
    assert "certificate" in run("from host_tools import s", *mount(server.url))["warning"]

    # A machine without any CA certificates can still use plain HTTP.
    Path("empty").mkdir()
    monkeypatch.setenv("SSL_CERT_DIR", str(Path("empty").absolute()))
    monkeypatch.setenv("SSL_CERT_FILE", "/dev/null")
    assert orders(1, stand_in()) == [{"value": {"number": 0}}]
    assert "no CA certificates" in run("from host_tools import s", *mount(server.url))["warning"]

    monkeypatch.setenv("SSL_CERT_FILE", str(Path("cert").absolute()))
    assert orders(1, server) == [{"value": {"number": 0}}]


@pytest.mark.parametrize("version", ["2024-10-07", "2024-11-05", "2025-11-25", None])
def test_every_version_before_the_newer_generation(stand_in, version):
    def intercept(request):
        if request.message.get("method") == "server/discover":
            return 500, {}, b"unknown method"
        if request.message.get("method") == "initialize":
            hello = raw_server.result({"protocolVersion": version})
            return 200, JSON, hello.replace("@ID", str(request.message["id"])).encode()

    assert orders(1, stand_in(intercept)) == [{"value": {"number": 0}}]


@pytest.mark.parametrize("generation", PYTHONS)
def test_the_sdk_behind_a_redirect_and_after_a_restart(generation, serve):
    port = free_port()
    command = [PYTHONS[generation], HERE / "awkward_server.py", "log", str(port), "/mcp/"]
    host = serve(*mount(f"http://127.0.0.1:{port}/mcp"))

    def add():
        return host.post("/v1/execute", json={"code": "from host_tools import s; print(s.add(1))"})

    for _ in range(2):
        with subprocess.Popen(command) as process:
            try:
                eventually(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
                result = add().json()
                assert result["output"] == "{'sum': 2}\n", result
            finally:
                process.kill()
    assert "not available: cannot connect" in add().json()["error"]
