"""What the tests of the A2A server share: a peer that speaks JSON-RPC, and a receiver of pushes."""

import json
import threading
import uuid
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from bots_rig import OWNER
from conftest import HERE, eventually
from scripted_model import Handler, say, script, steps

TOKENS = {"default": "test-token-1234", "north": "north-token-1234", "south": "south-token-1234"}
PEERS = """
[a2a_server.peers.north]
token = "north-token-1234"
[a2a_server.peers.south]
token = "south-token-1234"
"""
PAYMENT = steps(script("from host_tools import pay; pay(to='rent', cents=500)"), say("Paid."))
# The model writes this step's first piece, and the others once the test has opened its gate.
HELD = {"pieces": ["Held ", "and released."]}


class PieceHandler(Handler):
    """Adds two kinds of step to the scripted model: a text in pieces, and an HTTP error."""

    def reply(self, step):
        if "status" in step:
            return self.send_error(step["status"], "account 4711 is closed")
        if "pieces" not in step:
            return super().reply(step)
        self.close_connection = True
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        for piece in step["pieces"]:
            self.event({"delta": {"content": piece}})
            self.server.gate.wait(120)
        self.event({"delta": {}, "finish_reason": "stop"})
        self.wfile.write(b"data: [DONE]\n\n")

    def event(self, choice):
        self.wfile.write(f"data: {json.dumps({'choices': [{'index': 0, **choice}]})}\n\n".encode())


def message(text, **fields):
    parts = [{"text": text}] if isinstance(text, str) else text
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts, **fields}


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def note(task):
    return task["status"]["message"]["parts"][0]["text"]


def answers(task):
    return [it["parts"][0]["text"] for it in task.get("artifacts", []) if it["name"] == "answer"]


class Peer:
    def __init__(self, server, name="default"):
        self.server = server
        self.headers = {"Authorization": f"Bearer {TOKENS[name]}", "A2A-Version": "1.0"}

    def post(self, method, params):
        request = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
        return self.server.post("/a2a", json=request, headers=self.headers)

    def call(self, method, **params):
        reply = self.post(method, params).json()
        assert reply["id"] == 7 and "result" in reply, reply
        return reply["result"]

    def error(self, method, **params):
        error = self.post(method, params).json()["error"]
        return error["code"], error["message"]

    def send(self, text, configuration=None, **fields):
        sent = self.call(
            "SendMessage", message=message(text, **fields), configuration=configuration
        )
        return sent["task"]

    def start(self, text, **fields):
        return self.send(text, {"returnImmediately": True}, **fields)

    def wait(self, task, wanted):
        def reached():
            now = self.call("GetTask", id=task["id"])
            return state(now) == wanted and now

        return eventually(reached)

    @asynccontextmanager
    async def official(self, **config):
        headers = {"Authorization": self.headers["Authorization"]}
        async with httpx.AsyncClient(headers=headers, timeout=120, trust_env=False) as http:
            config = ClientConfig(httpx_client=http, **config)
            yield await create_client(str(self.server.base_url), config)


@pytest.fixture(name="a2a")
def a2a_server(serve, model, home):
    """Starts a server with the bank and three peers. Its model is named only in the config."""
    model.RequestHandlerClass, model.gate = PieceHandler, threading.Event()

    def start(*flags, settings="requests_per_minute = 100000", peers=PEERS):
        bank = (HERE.parent / "suite/bank.toml").read_text()
        top = f'model = "m"\nbase_url = "{model.flags[-1]}"'
        (home / "config.toml").write_text(f"{top}\n{bank}\n[a2a_server]\n{settings}\n{peers}")
        return serve("--a2a", *flags)

    yield start
    model.gate.set()


def kill(server):
    server.process.kill()
    server.process.wait()


def audit_log(server):
    """The entries of A2A, each with the fields of its detail."""
    entries = server.get("/v1/audit?limit=1000", headers=OWNER).json()["entries"]
    return [
        {"event": it["action"][4:], "peer": it["who"], "task": it["object"], **it["detail"]}
        for it in entries
        if it["via"] == "a2a"
    ]


class Receiver(ThreadingHTTPServer):
    """Takes pushes. `statuses` has the HTTP status for a path, if that is not 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status = self.server.statuses.get(self.path, 200)
            self.send_response(status)
            self.send_header("location", "/elsewhere")
            self.send_header("content-length", "0")
            self.end_headers()
            self.server.posts.append((self.path, status, self.headers, body))

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.statuses, self.posts = {}, []

    def taken(self, path):
        """Returns the state or the text of each update that was taken at this path."""
        bodies = [body for at, status, _, body in self.posts if (at, status) == (path, 200)]
        return [
            state(body["statusUpdate"])
            if "statusUpdate" in body
            else body["artifactUpdate"]["artifact"]["parts"][0]["text"]
            for body in bodies
        ]
