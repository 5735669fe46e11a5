"""One tenant's short script while another floods the server. Usage: tenants.py TOOLCELL [RUNS]

The flood's client stands for other machines, so it runs at the lowest priority.
"""

import asyncio
import http.client
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time

SHORT = {"code": "print(1)"}
SPINNING = {"code": "while True: pass", "cpu_time": 1}
LARGE = {"code": "print(1)", "input": "x" * (8 << 20)}
# Each flood has groups of connections: how many, and what each sends again and again.
FLOODS = {
    "short scripts": [(32, SHORT)],
    "spinning scripts": [(32, SPINNING)],
    "a full queue": [(200, SPINNING)],
    "large bodies": [(8, LARGE)],
    "2,000 connections": [(2000, SHORT)],
    "all at once": [(1000, SHORT), (32, SPINNING), (8, LARGE)],
}
ROUNDS = 3
PAUSE_SECONDS = 0.002


async def send_for_ever(address, request):
    while True:
        try:
            reader, writer = await asyncio.open_connection(*address.split(":"))
            try:
                while True:
                    writer.write(request)
                    head = await reader.readuntil(b"\r\n\r\n")
                    await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            finally:
                writer.close()
        except (OSError, asyncio.IncompleteReadError):
            await asyncio.sleep(0.01)


def flood(address, token, groups):
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    requests = []
    for count, fields in groups:
        body = json.dumps(fields)
        head = f"POST /v1/execute HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}"
        requests += [f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()] * count

    async def send_all():
        await asyncio.gather(*(send_for_ever(address, request) for request in requests))

    asyncio.run(send_all())


def ask(connection, token, path, fields=None):
    body = fields and json.dumps(fields).encode()
    connection.request(
        "POST" if fields else "GET", path, body, {"Authorization": f"Bearer {token}"}
    )
    return connection.getresponse().read().decode()


def sample(address, token, runs):
    connection, seconds = http.client.HTTPConnection(address), []
    for _ in range(20 + runs):
        began = time.perf_counter()
        answer = ask(connection, token, "/v1/execute", SHORT)
        seconds.append(time.perf_counter() - began)
        assert json.loads(answer)["output"] == "1\n", answer
        time.sleep(PAUSE_SECONDS)
    return seconds[20:]


def counts(address, token):
    """Returns how many of a tenant's requests have ended, and how many are under way."""
    text = ask(http.client.HTTPConnection(address), token, "/metrics")
    patterns = [r"^toolcell_(?:runs|refused)_total\S* (\d+)", r"^toolcell_(?:running|queued) (\d+)"]
    return [sum(map(int, re.findall(pattern, text, re.M))) for pattern in patterns]


def milliseconds(seconds, share):
    return 1000 * sorted(seconds)[int(share * len(seconds))]


def compare(address, calm, loud, groups, runs):
    """Takes idle and flooded samples by turns, so that both meet the same machine."""
    idle, flooded, answered = [], [], 0
    for _ in range(ROUNDS):
        idle += sample(address, calm, runs // ROUNDS)
        before = counts(address, loud)[0]
        process = multiprocessing.Process(target=flood, args=(address, loud, groups))
        process.start()
        try:
            while counts(address, loud) == [before, 0]:
                time.sleep(0.05)
            time.sleep(0.5)
            flooded += sample(address, calm, runs // ROUNDS)
            answered += counts(address, loud)[0] - before
        finally:
            process.kill()
        while counts(address, loud)[1]:
            time.sleep(0.05)
    p50s, p99s = ([milliseconds(it, share) for it in [idle, flooded]] for share in [0.5, 0.99])
    figures = [f"{it:.2f}" for it in [*p50s, *p99s, p99s[1] / p99s[0]]]
    return [*figures, str(answered)]


def main(toolcell, runs="3000"):
    with tempfile.TemporaryDirectory() as home:
        env = {**os.environ, "TOOLCELL_HOME": home}
        create = [toolcell, "tokens", "create", "--role=run", "--tenant"]
        calm, loud = (
            subprocess.run([*create, name], env=env, capture_output=True, text=True).stdout.strip()
            for name in ["calm", "loud"]
        )
        words = [toolcell, "serve", "--listen=127.0.0.1:0", "--log-level=off"]
        server = subprocess.Popen(words, env=env, stderr=subprocess.PIPE, text=True)
        try:
            address = next(it for it in server.stderr if "http://" in it).split("//")[1].strip()
            sample(address, calm, 100)
            print("| Flood | p50 idle, ms | p50 | p99 idle | p99 | Ratio | Flood's requests |")
            print("|---" * 7 + "|")
            for name, groups in FLOODS.items():
                row = compare(address, calm, loud, groups, int(runs))
                print("|", " | ".join([name, *row]), "|", flush=True)
        finally:
            server.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
