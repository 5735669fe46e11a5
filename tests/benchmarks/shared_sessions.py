"""What a call of a session costs when its state is stored in PostgreSQL, and when it changes nodes.

Usage: tests/rigs/postgres python tests/benchmarks/shared_sessions.py [ROUNDS], with `toolcell` on
the PATH.
"""

import contextlib
import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator

TOKEN = "benchmark-token-1234"
STATES = {
    "a few variables": "data = list(range(1000))",
    "10 MB of random bytes": "import os; data = os.urandom(10_000_000)",
}


@contextlib.contextmanager
def node(database: str) -> Iterator[http.client.HTTPConnection]:
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"TOOLCELL_HOME": home, "TOOLCELL_TOKEN": TOKEN}
        command = ["toolcell", "serve", "--listen", "127.0.0.1:0", "--database", database]
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
            try:
                found = (re.search(r"http://(\S+)", line) for line in server.stderr or [])
                yield http.client.HTTPConnection(next(filter(None, found))[1])
            finally:
                server.terminate()


def call(connection: http.client.HTTPConnection, session: str, code: str) -> float:
    """Returns the milliseconds that a call takes."""
    started = time.perf_counter()
    body = json.dumps({"session": session, "code": code})
    connection.request("POST", "/v1/execute", body, {"Authorization": f"Bearer {TOKEN}"})
    result = json.load(connection.getresponse())
    assert result["status"] == "success", result
    return (time.perf_counter() - started) * 1000


def median_call(nodes: list[http.client.HTTPConnection], state: str, rounds: int) -> float:
    session = uuid.uuid4().hex
    call(nodes[-1], session, state)
    return statistics.median(
        call(nodes[turn % len(nodes)], session, "len(data)") for turn in range(rounds)
    )


def main() -> None:
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 50
    database = f"{os.environ['TOOLCELL_TEST_POSTGRES']}?schema=bench_{uuid.uuid4().hex[:16]}"
    with node("") as alone, node(database) as first, node(database) as second:
        for title, state in STATES.items():
            base, staying, moving = (
                median_call(nodes, state, rounds) for nodes in [[alone], [first], [first, second]]
            )
            print(
                f"{title}: {base:.1f} ms with SQLite; with PostgreSQL {staying:.1f} ms on one node "
                f"({staying / base:.1f} times), and {moving:.1f} ms ({moving / base:.1f} times) if "
                "each call changes nodes"
            )


if __name__ == "__main__":
    main()
