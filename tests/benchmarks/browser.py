"""The tokens of a walk over 50 pages in the browser. Usage: browser.py TOOLCELL [PAGES]

A scripted model finds the products that are low in stock: with one script, and with direct calls.
It reports no usage, so the agent counts each request and reply itself, with the o200k tokenizer.
"""

import io
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "peers"))
import browser_rig
import scripted_model
from scripted_model import call, say, script, steps

PROMPT = "Which products have a stock below 3? The list starts at {url}."
WALK = Path(__file__).parents[2] / "examples/walk_pages.py"


class WithoutUsage(scripted_model.Handler):
    def reply(self, step):
        socket, self.wfile = self.wfile, io.BytesIO()
        super().reply(step)
        # The key keeps its length, and so the reply keeps its own.
        socket.write(self.wfile.getvalue().replace(b'"usage"', b'"other"'))
        self.wfile = socket


def strategies(site, pages):
    urls = [f"{site.url}/stock/{page}" for page in range(1, pages + 1)]
    code = re.sub(r'(?s)""".*?"""\s*', "", WALK.read_text()).replace("sys.argv[1]", repr(urls[0]))
    tables = [call("browser_navigate", url=url, selector="table") for url in urls]
    snapshots = [
        [call("browser_navigate", url=url), call("browser_snapshot", full=True)] for url in urls
    ]
    together = {"text": "", "calls": [step["calls"][0] for step in tables]}
    return {
        "one script, after a look at the first page": (
            "code",
            [
                script(f"from host_tools import *\nprint(browser_navigate({urls[0]!r}, 'body'))"),
                script(code),
            ],
        ),
        "direct calls, the same look, and every URL guessed in one turn": (
            "direct",
            [tables[0], together],
        ),
        "direct calls, one table a turn": ("direct", tables),
        "direct calls, a full snapshot of each page": ("direct", sum(snapshots, [])),
    }


def main(toolcell, pages=50):
    browser_rig.STOCK_PAGES = pages = int(pages)
    site, model = browser_rig.Site(), scripted_model.ScriptedModel()
    model.RequestHandlerClass = WithoutUsage
    for server in (site, model):
        threading.Thread(target=server.serve_forever, daemon=True).start()
    rows = [row for page in range(1, pages + 1) for row in browser_rig.stock_rows(page)]
    low = [name for name, _, stock in rows if int(stock) < 3]
    prompt = PROMPT.format(url=f"{site.url}/stock/1")

    print(
        "| Strategy | Requests | Last request, in tokens | All tokens | Against the script | Seconds |"
    )
    print("|---|---|---|---|---|---|")
    baseline = None
    for name, (mode, moves) in strategies(site, pages).items():
        model.requests.clear()
        model.meanings = {prompt: steps(*moves, say(", ".join(low)))}
        flags = [f"--mode={mode}", "--tools=browser", "--max-turns=200", "--context-tokens=1000000"]
        with tempfile.TemporaryDirectory() as home:
            env = {**os.environ, "TOOLCELL_HOME": home}

            def command(*words, env=env):
                ran = subprocess.run([toolcell, *words, "--json"], env=env, capture_output=True)
                assert ran.returncode == 0, ran
                return json.loads(ran.stdout)

            started = time.monotonic()
            command("agent", prompt, *flags, *model.flags, *site.flags)
            seconds = time.monotonic() - started
            messages = command("conversations", "show", "last")["messages"]
        results = [it["content"] for it in model.requests[-1]["messages"] if it["role"] == "tool"]
        assert all(product in "".join(results) for product in low), f"{name} missed a product"
        usages = [message["usage"] for message in messages if message.get("usage")]
        total = sum(usage["input_tokens"] + usage["output_tokens"] for usage in usages)
        baseline = baseline or total
        figures = (
            f"{len(usages)} | {usages[-1]['input_tokens']:,} | {total:,} | {total / baseline:.1f}x"
        )
        print(f"| {name} | {figures} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
