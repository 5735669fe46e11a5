"""The examples of the README and the docs, run as they are written."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import HERE, output

ROOT = HERE.parents[1]
# They need a model, a remote host, an image, a pending run or a free port, which other tests have.
ONLY_PARSED = re.compile(r"toolcell (agent|serve)|--ssh-host|--backend|RUN|--live|bench speed")
SHOP = """
[tool.'shop.charge']
command = ['true']
input_schema = { type = 'object', properties = { cents = {}, customer = {} } }
[tool.'shop.refund']
command = ['true']
"""


def blocks(language, *pages):
    files = [ROOT / it for it in pages] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.S | re.M)
    return [block for file in files for block in pattern.findall(file.read_text())]


@pytest.mark.parametrize("block", [it for it in blocks("sh") if re.search("^toolcell", it, re.M)])
def test_commands(block):
    shutil.copytree(ROOT / "examples", "examples")
    Path("fix.py").write_text("open('fixed.txt', 'w').write('yes')")
    Path("check.ts").write_text("console.log(process.argv[2] as string)")
    Path("jobs.jsonl").write_text(blocks("json", "docs/batch.md")[0])
    for line in re.findall("^toolcell .*", block, re.M):
        if ONLY_PARSED.search(line):
            words = shlex.split(re.sub(r"\[.*\]| -- .*", "", line), comments=True)
            line = shlex.join([*words, "--help"])
        ran = subprocess.run(line, shell=True, capture_output=True, text=True)
        assert ran.returncode == 0, line + ran.stderr


@pytest.mark.parametrize("block", blocks("toml"))
def test_configs(block, home, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)\}", block):
        monkeypatch.setenv(variable, "example-value")
    (home / "config.toml").write_text(block + SHOP)
    assert output("print(1)") == "1\n"


def test_python_on_the_host():
    readme, page = blocks("python", "README.md", "docs/python.md")
    Path("data").mkdir()
    between = "def send_invoice(to: str) -> None: ...\ncode = 'print(2)'\n"
    printed = subprocess.check_output([sys.executable, "-c", readme + between + page], text=True)
    assert printed.split() == ["775", "success", "2"]


def test_scripts(home):
    Path("work").mkdir()
    Path("work/a.yaml").write_text("a: 1")
    skill = home / "skills/fleet-audit"
    (skill / "scripts").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Audits\n---\n")
    (skill / "scripts/timeouts.py").write_text("find_disabled = 7")
    (home / "config.toml").write_text(
        "[tool.'git.git_log']\ncommand = ['cat']\ninput_schema = { type = 'object' }"
    )
    tools, terminal, imported = blocks("python", "docs/scripts.md", "docs/agent.md")
    code = f"paths = ['a.yaml']\n{tools}{imported}print(len(pages), text, find_disabled)"
    assert output(code, "--workspace=work") == "1 a: 1 7\n"
    assert output(f"from host_tools import *\n{terminal}print(1)", "--backend=local") == "1\n"
    code = f"const paths = ['a.yaml'];\n{blocks('js')[0]}console.log(pages.length, log.repo_path)"
    assert output(code, "--workspace=work", "--lang=js") == "1 .\n"


def test_the_mcp_entry_and_the_main_job(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    entry = blocks("json", "README.md")[0]
    Path(".cursor").mkdir()
    Path(".cursor/mcp.json").write_text(entry)
    server = json.loads(entry)["mcpServers"]["toolcell"]
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    ran = subprocess.run(
        [server["command"], *server["args"]], input=request + "\n", capture_output=True, text=True
    )
    assert json.loads(ran.stdout)["result"]["serverInfo"]["name"] == "toolcell"
    audit = (ROOT / "examples/audit_timeouts.py").read_text()
    assert len(json.loads(output(audit, f"--workspace={ROOT}/examples/fleet"))) == 7
