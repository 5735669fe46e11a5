"""Follows the docs of 0.1.0 for the HTTP API. Run it in an empty folder, with toolcell on PATH."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

TOKEN = "token-for-the-agent"
APPROVAL_TOKEN = "token-for-a-person"


def send(method: str, url: str, body: Any = None, token: str = TOKEN) -> tuple[int, str]:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    try:
        with build_opener(ProxyHandler({})).open(Request(url, data, headers, method=method)) as ok:
            return ok.status, ok.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def call(method: str, url: str, body: Any = None, token: str = TOKEN) -> Any:
    status, text = send(method, url, body, token)
    assert status == 200, text
    return json.loads(text)


def use(server: str) -> None:
    execute = f"{server}/v1/execute"
    assert call("GET", f"{server}/health", token="")["status"] == "ok"
    assert send("POST", execute, {"code": "1"}, token="wrong")[0] == 401
    assert send("POST", execute, {"code": "1", "network": True})[0] == 403

    echo = {"code": "import sys; print(input(), sys.argv[1])", "input": "a", "args": ["b"]}
    assert call("POST", execute, echo)["output"] == "a b\n"
    assert call("POST", execute, {"code": "while True: pass", "timeout": 0.2})["limit"] == "time"

    _, stream = send("POST", execute, {"code": "print(1)", "stream": True})
    events = re.findall("^event: (.*)", stream, re.M)
    assert (events[0], events[-1]) == ("started", "result") and "stdout" in events

    call("POST", execute, {"code": "total = 41", "session": "chat"})
    result = call("POST", execute, {"code": "print(total + 1)", "session": "chat"})
    assert result["output"] == "42\n"
    assert result["session"].items() >= {"name": "chat", "is_new": False, "is_alive": True}.items()
    assert call("GET", f"{server}/v1/sessions")["sessions"][0]["name"] == "chat"
    assert send("DELETE", f"{server}/v1/sessions/chat")[0] == 204

    edit = call("POST", execute, {"code": "open('notes.txt', 'w').write('new\\n')"})
    run = f"{server}/v1/runs/{edit['run_id']}"
    assert call("GET", f"{server}/v1/runs")["runs"][0]["run_id"] == edit["run_id"]
    assert call("GET", run)["result"]["status"] == "success"
    assert "+new" in send("GET", f"{run}/diff")[1]

    pending = call("POST", execute, {"code": "from host_tools import *; print(greet().strip())"})
    assert pending["status"] == "pending_approval"
    approve = f"{server}/v1/runs/{pending['run_id']}/approve"
    answer = {"digest": pending["approval"]["digest"], "for": "once"}
    assert send("POST", approve, answer)[0] in (401, 403)
    assert call("POST", approve, answer, APPROVAL_TOKEN)["result"]["output"] == "hello\n"

    assert call("GET", f"{server}/v1/tools?query=patch")["tools"][0]["name"] == "patch"
    assert call("GET", f"{server}/v1/tools/read_file")["effect"] == "read"
    assert "/v1/execute" in call("GET", f"{server}/openapi.json")["paths"]
    assert "toolcell_" in send("GET", f"{server}/metrics")[1]


Path("data").mkdir()
Path("tools.toml").write_text('[tool.greet]\ncommand = ["echo", "hello"]\n')
options = ["--config", "tools.toml", "--ask", "greet", "--workspace", "data", "--write"]
with subprocess.Popen(
    ["toolcell", "serve", "--listen", "127.0.0.1:0", *options],
    env={**os.environ, "TOOLCELL_TOKEN": TOKEN, "TOOLCELL_APPROVAL_TOKEN": APPROVAL_TOKEN},
    stderr=subprocess.PIPE,
    text=True,
) as process:
    try:
        assert process.stderr
        use(re.findall(r"http://[\d.:]+", process.stderr.readline())[0])
    finally:
        process.terminate()
print("the HTTP API works")
