#!/usr/bin/env python3
"""Records what a released binary stores and prints. See README.md beside this file.

Usage: tests/released/freeze.py BINARY
"""

from __future__ import annotations

import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
# The journal stores absolute paths. tests/suite/released.rs replaces this one in its copy.
FOLDER = Path("/tmp/toolcell-released")
WRITE = ["--workspace", "workspace", "--write"]
DRY_RUN = ["--workspace", "workspace", "--dry-run"]
PENDING_EXIT_CODE = 75
FILES = ["batch", "crashed", "dry", "failed", "gone", "old-name", "pending", "undoable"]

UNDOABLE = """\
import os
from host_tools import pay, write_file
write_file("undoable.txt", "after\\n")
os.remove("gone.txt")
os.rename("old-name.txt", "new-name.txt")
os.mkdir("made")
open("made/new.txt", "w").write("new\\n")
pay("undoable", 5)
"""
CRASHED = """\
import random, time
from host_tools import pause, pay
ticket = f"{random.random()} {time.time()}"
with open("crashed.txt", "a") as log:
    print(ticket, file=log)
pay("crashed-1", 5)
pause()
pay("crashed-2", 5)
print(ticket)
"""
PENDING = """\
from host_tools import pay
with open("pending.txt", "a") as log:
    print("asked", file=log)
pay("pending-1", 5)
pay("pending-2", 500)
print("both paid")
"""
JOB = """\
from host_tools import pause, pay
name = input()
with open("batch.txt", "a") as log:
    print(name, file=log)
pay(name, 5)
if name == "job-cut-off":
    pause()
print(name, "is done")
"""
SKILL = {
    "action": "create",
    "name": "easy-sums",
    "content": "---\ndescription: Doubles any number\n---\nCall twice().\n",
    "file_path": "scripts/sums.py",
    "file_content": "def twice(number):\n    return 2 * number\n",
}
# In this order, these print every JSON object whose fields the docs name.
JSON_COMMANDS = [
    ["run", "--json", "-c", "print('hello')"],
    ["run", "--json", "-c", "import no_such_module"],
    ["run", "--json", "-c", "print('x' * 200)", "--max-output", "100"],
    ["run", "--json", "-c", "while True: pass", "--timeout", "0.2s"],
    ["run", "--json", "-c", "from host_tools import *\ntry: read_file('no')\nexcept ToolError: 0"],
    ["run", "--json", "-c", "import host_tools; host_tools.pay('a', 5); open('a', 'w')", *DRY_RUN],
    ["run", "--json", "-c", "import host_tools; host_tools.pay('a', 500); open('a', 'w')", *WRITE],
    ["runs", "approve", "last", "--for", "always", "--json"],
    ["runs", "approvals", "--json"],
    ["runs", "list", "--json"],
    ["runs", "show", "last", "--json"],
    ["runs", "diff", "last", "--json"],
    ["runs", "undo", "last", "--json"],
]
# With these options every built-in tool is granted. Listing the tools starts no sandbox.
ALL_TOOLS = ["--workspace", "workspace", "--write", "--terminal=local", "--allow-host=example.com"]


class Toolcell:
    """The released binary, with FOLDER as its current directory and its home inside."""

    def __init__(self, binary: Path, cache: str) -> None:
        self.options: dict[str, Any] = {
            "executable": binary,
            "cwd": FOLDER,
            "env": {
                "PATH": "/usr/bin:/bin",
                "TOOLCELL_HOME": str(FOLDER / "home"),
                "TOOLCELL_CACHE": cache,
            },
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
        }

    def start(self, words: Sequence[str], **options: Any) -> subprocess.Popen[str]:
        return subprocess.Popen(["toolcell", *words], **{**self.options, **options})

    def run(self, words: Sequence[str]) -> tuple[int, str, str]:
        process = self.start(words)
        stdout, stderr = process.communicate()
        return process.returncode, stdout, stderr

    def output(self, *words: str, exit_code: int = 0) -> str:
        returned, stdout, stderr = self.run(words)
        if returned != exit_code:
            sys.exit(f"{words} exited with {returned}:\n{stdout}{stderr}")
        return stdout

    def kill_when_paused(self, *words: str) -> None:
        (FOLDER / "hold").touch()
        process = self.start(words)
        while not (FOLDER / "held").exists():
            if process.poll() is not None:
                sys.exit(f"{words} ended before its pause: {process.communicate()}")
            time.sleep(0.02)
        process.kill()
        (FOLDER / "hold").unlink()
        process.communicate()
        # The tool's shell outlives toolcell by one turn of its loop.
        time.sleep(0.3)
        (FOLDER / "held").unlink()

    def last_run(self) -> str:
        return str(json.loads(self.output("runs", "show", "last", "--json"))["run_id"])


def serve_model(replies: Iterator[dict[str, Any]]) -> str:
    """Starts a Chat Completions server that gives these replies in turn, and returns its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            reply = next(replies)
            reason = "tool_calls" if "tool_calls" in reply else "stop"
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for delta, finish_reason in [(reply, None), ({}, reason)]:
                choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
                self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            self.wfile.write(b"data: [DONE]\n\n")

        def log_message(self, *_: object) -> None:
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


def tool_call(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call_{name}", "type": "function", "function": function}
    return {"tool_calls": [call]}


def start_afresh() -> None:
    for path in FOLDER.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    (FOLDER / "workspace").mkdir()
    (FOLDER / "home").mkdir()
    shutil.copy(HERE / "config.toml", FOLDER / "home")


def store_runs(toolcell: Toolcell) -> dict[str, str]:
    """Makes a run in each state, and returns their ids."""
    run_ids = {}

    def run(name: str, code: str, *flags: str, exit_code: int = 0) -> None:
        toolcell.output("run", "-c", code, *flags, exit_code=exit_code)
        run_ids[name] = toolcell.last_run()

    run("finished", "print('the PIN is plum-7731')", "--secret", "PIN=plum-7731")
    run("failed", "open('failed.txt', 'w').write('half\\n'); 1 / 0", *WRITE, exit_code=1)
    run("undoable", UNDOABLE, *WRITE)
    run("dry", "open('dry.txt', 'w').write('previewed\\n')", *DRY_RUN)
    standing = "import host_tools; host_tools.pay('landlord', 900)"
    run("approved", standing, *WRITE, exit_code=PENDING_EXIT_CODE)
    toolcell.output("runs", "approve", "last", "--for", "always")
    run("pending", PENDING, *WRITE, exit_code=PENDING_EXIT_CODE)
    toolcell.kill_when_paused("run", "-c", CRASHED, *WRITE)
    run_ids["crashed"] = toolcell.last_run()
    return run_ids


def store_conversation(toolcell: Toolcell) -> dict[str, str]:
    """Leaves a conversation, a skill and a staged proposal. Returns the id of its relay run."""
    replies = [
        tool_call("skill_manage", SKILL),
        tool_call("memory", {"entry": "Invoices are due on Fridays."}),
        tool_call("execute_code", {"code": "print(6 * 7)"}),
        tool_call("pay", {"to": "plumber", "cents": 5}),
        {"content": "The plumber is paid."},
    ]
    model = ["--model", "m", "--provider", "openai", "--base-url", serve_model(iter(replies))]
    toolcell.output("agent", "Pay the plumber.", "--mode", "both", *model, *WRITE)
    toolcell.output("proposals", "approve", "1")
    toolcell.output("skills", "pin", "easy-sums")
    return {"relay": toolcell.last_run()}


def store_batch(toolcell: Toolcell) -> None:
    names = ["job-finished", "job-cut-off", "job-not-begun"]
    jobs = [json.dumps({"id": name, "code": JOB, "input": name}) + "\n" for name in names]
    (FOLDER / "jobs.jsonl").write_text("".join(jobs))
    toolcell.kill_when_paused("batch", "jobs.jsonl", "--out", "results.jsonl", "--jobs=1", *WRITE)


def write_stored(toolcell: Toolcell, release: Path) -> None:
    start_afresh()
    for name in FILES:
        (FOLDER / f"workspace/{name}.txt").write_text(f"{name} before\n")
    run_ids = store_runs(toolcell) | store_conversation(toolcell)
    store_batch(toolcell)
    # Folding each write-ahead log into its database leaves one small file to commit.
    for database in FOLDER.glob("home/state/*.db"):
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copytree(FOLDER, release / "stored")
    write_json(release / "run-ids.json", run_ids)


def help_pages(toolcell: Toolcell, command: list[str]) -> Iterator[tuple[list[str], str]]:
    page = toolcell.output(*command, "--help")
    yield command, page
    listed = re.search(r"^Commands:\n(.*?)\n\n", page, re.M | re.S)
    for name in re.findall(r"^  (\S+)", listed[1] if listed else "", re.M):
        if name != "help":
            yield from help_pages(toolcell, [*command, name])


def mcp_tools(toolcell: Toolcell) -> Any:
    client = {"name": "freeze", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    messages: list[dict[str, Any]] = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
    ]
    with toolcell.start(["mcp"], stdin=subprocess.PIPE) as server:
        assert server.stdin and server.stdout
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
        answers = (json.loads(line) for line in server.stdout)
        tools = next(answer for answer in answers if answer.get("id") == 2)["result"]["tools"]
        server.communicate()
    return tools


def write_snapshots(toolcell: Toolcell, snapshots: Path) -> None:
    start_afresh()
    (snapshots / "help").mkdir(parents=True)
    (_, top_page), *pages = help_pages(toolcell, [])
    (snapshots / "help/toolcell.txt").write_text(top_page)
    # Every command repeats the groups of options that the top page has, so those are kept once.
    section_start = re.compile(r"^(?=\S.*:$)", re.M)
    shared = {section.strip() for section in section_start.split(top_page)}
    for command, page in pages:
        own = [section for section in section_start.split(page) if section.strip() not in shared]
        (snapshots / "help" / ".".join(["toolcell", *command, "txt"])).write_text("".join(own))

    printed = []
    for arguments in JSON_COMMANDS:
        exit_code, stdout, _ = toolcell.run(arguments)
        printed.append({"arguments": arguments, "exit_code": exit_code, "json": json.loads(stdout)})
    write_json(snapshots / "results.json", printed)

    description = toolcell.output("tools", "--description", *ALL_TOOLS)
    (snapshots / "description.txt").write_text(description)
    write_json(snapshots / "tools.json", json.loads(toolcell.output("tools", "--json", *ALL_TOOLS)))
    write_json(snapshots / "mcp-tools.json", mcp_tools(toolcell))


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def main(binary: str) -> None:
    FOLDER.mkdir()
    try:
        with tempfile.TemporaryDirectory() as cache:
            toolcell = Toolcell(Path(binary).resolve(), cache)
            release = HERE / toolcell.output("--version").split()[-1]
            if (release / "stored").exists():
                sys.exit(f"{release} is frozen already, and never changes")
            write_stored(toolcell, release)
            write_snapshots(toolcell, release / "snapshots")
    finally:
        shutil.rmtree(FOLDER)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
