"""A service that counts the side effects of jobs, outside the nodes that run them.

It has two operations. `keyed` takes effect once for each idempotency key, and `plain` each time.
"""

import json
import threading
import time
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KINDS = ["keyed", "plain"]
STEPS = [1, 2]


@dataclass(frozen=True)
class Call:
    node: str
    job: int
    step: int

    @property
    def kind(self):
        return KINDS[self.job % 2]


def job(number):
    """A job makes two writes, so that a run which is resumed between them must skip the first."""
    tool = f"ledger.{KINDS[number % 2]}"
    code = f"from host_tools import ledger\nprint([{tool}(job={number}, step=n) for n in {STEPS}])"
    return {"id": number, "code": code}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def answer(self, body):
        data = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        number = {"in": "path", "required": True, "schema": {"type": "integer"}}
        parameters = [{"name": "job", **number}, {"name": "step", **number}]
        paths = {
            f"/{kind}/{{job}}/{{step}}": {"post": {"operationId": kind, "parameters": parameters}}
            for kind in KINDS
        }
        self.answer({"openapi": "3.1.0", "servers": [{"url": self.server.url}], "paths": paths})

    def do_POST(self):
        _, kind, number, step = self.path.split("/")
        call = Call(self.client_address[0], int(number), int(step))
        self.server.take(call, self.headers["Idempotency-Key"] if kind == "keyed" else None)
        self.answer(call.step)

    def log_message(self, *_):
        pass


class Ledger(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, address):
        super().__init__((address, 0), Handler)
        self.url = f"http://{address}:{self.server_port}"
        self.delay = 0
        self.calls, self.effects, self.keys = [], Counter(), set()
        self.lock = threading.Lock()
        self.victim, self.held, self.released = None, {}, threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def config(self):
        return (
            f'[openapi.ledger]\nspec = "{self.url}/openapi.json"\nbase_url = "{self.url}"\n'
            '[effects."ledger.keyed"]\nidempotent = true\n'
        )

    def handle_error(self, *_):
        """A node that is killed drops its connections."""

    def take(self, call, key):
        with self.lock:
            self.calls.append(call)
            if key is None or key not in self.keys:
                self.effects[call.job, call.step] += 1
            self.keys.add(key)
            is_held = call.node == self.victim and call.step == 1 and call.kind not in self.held
            if is_held:
                self.held[call.kind] = call
            released = self.released
        if is_held:
            released.wait()
        else:
            time.sleep(self.delay)

    def hold(self, node):
        """Lets a node's next first write of each kind take effect, and withholds its answer."""
        with self.lock:
            self.victim, self.held, self.released = node, {}, threading.Event()

    def release(self):
        with self.lock:
            self.victim = None
            self.released.set()
