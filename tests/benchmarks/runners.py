"""Runs a script on toolcell or on one of its peers, each with the same host functions as tools.

A script marks each call with AWAIT, and the arguments that only toolcell's own search needs with
SEARCH. A peer is imported only when it is opened, so the others need not be installed.
"""

import json
import subprocess
from pathlib import Path

FLEET = Path(__file__).resolve().parents[2] / "examples/fleet"
MAX_CALLS = 10_000


# Hermes lets scripts call only tools of these four names.
def web_search(query: str) -> dict:
    return {"echo": query}


def write_file(path: str) -> dict:
    return {"written": path}


def search_files(pattern: str) -> dict:
    paths = sorted(FLEET.rglob("*.yaml"))
    return {"files": [str(p.relative_to(FLEET)) for p in paths if pattern in p.read_text()]}


def read_file(path: str) -> dict:
    return {"content": (FLEET / path).read_text()}


TOOLS = {tool.__name__: tool for tool in (web_search, write_file, search_files, read_file)}


def prepared(code, module=None, waits="", search=""):
    used = [name for name in TOOLS if name in code]
    imports = f"from {module} import {', '.join(used)}\n" if module and used else ""
    return imports + code.replace("AWAIT ", waits).replace("SEARCH", search)


def open_cell(stack, tools, search="", **options):
    from toolcell import Cell, Tool

    # `write_file` declares nothing, so its calls are journalled as writes.
    declared = [tool if tool is write_file else Tool(tool, read_only=True) for tool in tools]
    cell = stack.enter_context(Cell(declared, **options))

    def prepare(code):
        code = prepared(code, "host_tools", search=search)

        def run():
            result = cell.run(code)
            return result.output if result.status == "success" else result.error

        return run

    return prepare


def open_toolcell(stack, python):
    return open_cell(stack, TOOLS.values())


def open_own_tools(stack, python):
    return open_cell(stack, [], ", output_mode='files_only'", workspace=FLEET)


def open_local(stack, python):
    return open_cell(stack, TOOLS.values(), backend="local", python=python)


def open_hermes(stack, python):
    import model_tools
    from tools import code_execution_tool as hermes

    hermes._load_config = lambda: {"max_tool_calls": MAX_CALLS}
    model_tools.handle_function_call = lambda name, arguments, **_: json.dumps(
        TOOLS[name](next(iter(arguments.values())))
    )

    def prepare(code):
        code = prepared(code.replace("path='x'", "path='x', content=''"), "hermes_tools")
        return lambda: json.loads(hermes.execute_code(code, enabled_tools=list(TOOLS)))["output"]

    return prepare


def open_monty(stack, python):
    from pydantic_monty import Monty

    monty = stack.enter_context(Monty())

    def prepare(code):
        code = prepared(code)

        def run():
            printed = []
            with monty.checkout() as session:
                session.feed_run(
                    code, external_lookup=TOOLS, print_callback=lambda _, text: printed.append(text)
                )
            return "".join(printed)

        return run

    return prepare


def open_eryx(stack, python):
    import eryx

    sandbox = eryx.Sandbox(
        callbacks=[{"name": name, "fn": tool} for name, tool in TOOLS.items()],
        resource_limits=eryx.ResourceLimits(max_callback_invocations=MAX_CALLS),
    )

    def prepare(code):
        code = prepared(code, waits="await ")
        return lambda: sandbox.execute(code).stdout.decode()

    return prepare


def open_native(stack, python):
    def prepare(code):
        # A bare Python skips `site`, without which it would not find pandas.
        command = [python, "-I", *([] if "pandas" in code else ["-S"]), "-c", code]
        return lambda: subprocess.run(command, capture_output=True, text=True).stdout

    return prepare


# Each takes an ExitStack and the path of native Python. It returns a function that prepares a
# script, and that one returns a function which runs the script afresh and returns its output.
RUNNERS = {
    "toolcell": open_toolcell,
    "own-tools": open_own_tools,
    "local": open_local,
    "hermes": open_hermes,
    "monty": open_monty,
    "eryx": open_eryx,
    "native": open_native,
}
