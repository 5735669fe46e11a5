"""200 conversations at once on `toolcell serve`. Usage: conversations.py TOOLCELL [ROUNDS]

Each round starts 200 new conversations. Each gets 5 messages, and a scripted model answers each
message with a script and then with text, so a round has 2,000 turns. The server's CPU time is all
that toolcell adds to a turn, and includes the scripts' sandboxes. It is compared with the CPU time
of the scripted model, which only parses the request and writes a reply, in the same run.
"""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "peers"))
from scripted_model import ScriptedModel, script, steps

CONVERSATIONS, MESSAGES, TURNS_A_MESSAGE = 200, 5, 2
MODEL_SECONDS = 0.2
TOKEN = "benchmark-token"


def start_model():
    """The model gets a process of its own, so that its CPU time can be read."""
    model = ScriptedModel()
    model.delay = MODEL_SECONDS
    if (pid := os.fork()) == 0:
        model.serve_forever()
    return pid, model.flags


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def private_mebibytes(pid):
    status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
    return (int(status["RssAnon"]) + int(status["VmPTE"])) // 1024


def converse(address, number):
    # The clients arrive over a fifth of a second, since the server limits those without a token.
    time.sleep(number / 1000)
    connection = http.client.HTTPConnection(address)

    def post(path, body):
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        connection.request("POST", f"/v1/conversations{path}", json.dumps(body).encode(), headers)
        return json.load(connection.getresponse())

    conversation = post("", {})["id"]
    for message in range(MESSAGES):
        text = steps(script(f"print({number} * {message})"))
        outcome = post(f"/{conversation}/messages", {"text": text})
        assert outcome.get("answer") == f"{number * message}\n", outcome
    connection.close()


def main(toolcell, rounds="10"):
    model_pid, flags = start_model()
    turns = CONVERSATIONS * MESSAGES * TURNS_A_MESSAGE
    with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(CONVERSATIONS) as pool:
        env = {**os.environ, "TOOLCELL_HOME": home, "TOOLCELL_TOKEN": TOKEN}
        command = [toolcell, "serve", "--listen", "127.0.0.1:0", *flags]
        server = subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)
        try:
            address = re.search(r"http://(\S+)", server.stderr.readline())[1]
            converse(address, 0)
            print("round  turns/s  server ms/turn  model ms/turn  ratio  server MiB")
            for number in range(1, int(rounds) + 1):
                started = time.monotonic()
                own, other = cpu_seconds(server.pid), cpu_seconds(model_pid)
                list(pool.map(converse, [address] * CONVERSATIONS, range(CONVERSATIONS)))
                own, other = cpu_seconds(server.pid) - own, cpu_seconds(model_pid) - other
                print(
                    f"{number:5}  {turns / (time.monotonic() - started):7.0f}"
                    f"  {own / turns * 1e3:14.2f}  {other / turns * 1e3:13.2f}"
                    f"  {own / other:5.1f}  {private_mebibytes(server.pid):10}"
                )
        finally:
            server.kill()
            os.kill(model_pid, 9)


if __name__ == "__main__":
    main(*sys.argv[1:])
