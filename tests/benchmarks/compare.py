"""The same work, with the same host functions, on toolcell and its peers, in turns."""

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import eryx
import model_tools
from pydantic_monty import Monty
from toolcell import Cell, Tool
from tools import code_execution_tool as hermes

FLEET = Path(__file__).parents[2] / "examples/fleet"
ROUNDS, CALLS = 5, 1000


# Hermes lets scripts call only tools of these names.
def web_search(query: str) -> dict:
    return {"echo": query}


def search_files(pattern: str) -> dict:
    paths = sorted(FLEET.rglob("*.yaml"))
    return {"files": [str(it.relative_to(FLEET)) for it in paths if pattern in it.read_text()]}


def read_file(path: str) -> dict:
    return {"content": (FLEET / path).read_text()}


TOOLS = {it.__name__: it for it in (web_search, search_files, read_file)}
AUDIT = """bad = 0
for path in (AWAIT search_files(pattern="timeout"SEARCH))["files"]:
    bad += int("timeout: -1" in (AWAIT read_file(path=path))["content"])
print(bad)"""
LOOP = """def count():
    total = 0
    for n in range(2000000):
        total = (total + n * n) % 1000003
    return total
print(count())"""
CALL = f"n = 0\nfor _ in range({CALLS}):\n    n += len(AWAIT web_search(query='x'))\nprint(n)"
WORK = {
    "fresh print(1)": ("print(1)", 1),
    "one tool call": (CALL, CALLS),
    "search and read 100 configs": (
        AUDIT,
        sum("timeout: -1" in it.read_text() for it in FLEET.rglob("*.yaml")),
    ),
    "CPU loop": (LOOP, sum(n * n for n in range(2000000)) % 1000003),
}


def prepared(code, module=None, waits="", search=""):
    used = [name for name in TOOLS if name in code]
    imports = f"from {module} import {', '.join(used)}\n" if module and used else ""
    return imports + re.sub("AWAIT ", waits, code).replace("SEARCH", search)


def toolcell(search="", tools=(web_search, search_files, read_file), **options):
    cell = Cell([Tool(it, read_only=True) for it in tools], **options)
    return lambda code: cell.run(prepared(code, "host_tools", search=search)).output


def with_hermes(code):
    return json.loads(
        hermes.execute_code(prepared(code, "hermes_tools"), enabled_tools=list(TOOLS))
    )["output"]


def with_monty(code):
    printed = []
    with monty.checkout() as session:
        session.feed_run(
            prepared(code),
            external_lookup=TOOLS,
            print_callback=lambda _, text: printed.append(text),
        )
    return "".join(printed)


def with_eryx(code):
    return sandbox.execute(prepared(code, waits="await ")).stdout


def native(code):
    return subprocess.check_output([sys.argv[1], "-I", "-S", "-c", code], text=True)


hermes._load_config = lambda: {"max_tool_calls": 10 * CALLS}
model_tools.handle_function_call = lambda name, arguments, **_: json.dumps(
    TOOLS[name](next(iter(arguments.values())))
)
limits = eryx.ResourceLimits(max_callback_invocations=10 * CALLS)
sandbox = eryx.Sandbox(
    callbacks=[{"name": name, "fn": it} for name, it in TOOLS.items()], resource_limits=limits
)
runners = {
    "toolcell": toolcell(),
    "own file tools": toolcell(", output_mode='files_only'", [web_search], workspace=FLEET),
    "toolcell local": toolcell(backend="local", python=sys.argv[1]),
    "Hermes": with_hermes,
    "Monty": with_monty,
    "eryx": with_eryx,
    "native": native,
}
seconds = {(work, name): [] for work in WORK for name in runners}
with Monty() as monty:
    for _ in range(1 + ROUNDS):
        for (work, name), samples in seconds.items():
            code, expected = WORK[work]
            if name == "native" and "AWAIT" in code:
                continue
            # The first of each turn pays for caches that the others have emptied.
            for _ in range(1 if work == "CPU loop" else 2):
                time.sleep(0.03)
                started = time.perf_counter()
                printed = runners[name](code)
                taken = time.perf_counter() - started
                assert int(printed) == expected, (work, name, printed)
            samples.append(taken)

medians = {key: statistics.median(samples[1:]) for key, samples in seconds.items() if samples}
print(f"{'':28}", *(f"{name:>15}" for name in runners))
for work in WORK:
    cells = []
    for name in runners:
        if (work, name) not in medians:
            cells.append("")
            continue
        net = medians[work, name] - medians["fresh print(1)", name]
        baseline = medians["CPU loop", "native"] - medians["fresh print(1)", "native"]
        special = {
            "one tool call": f"{net / CALLS * 1e6:.1f} µs",
            "CPU loop": f"{net / baseline:.2f} times",
        }
        cells.append(special.get(work, f"{medians[work, name] * 1e3:.2f} ms"))
    print(f"{work:28}", *(f"{cell:>15}" for cell in cells))
