"""The examples of the README and the docs, run as they are written, and their links."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
from conftest import HERE, output

ROOT = HERE.parents[1]
DOCS = sorted(ROOT.glob("docs/**/*.md"))
# The blocks of these pages build on each other, so tests of their own run them.
RUN_WHOLE = ["tutorial.md", "walkthroughs.md", "nightly-audit.md"]
PAGES_WITH_EXAMPLES = [ROOT / "README.md", *(page for page in DOCS if page.name not in RUN_WHOLE)]
TOP_PAGES = [ROOT / f"{name}.md" for name in ["README", "CONTRIBUTING", "SECURITY", "CHANGELOG"]]
# They need a model, a remote host, an image, a pending run or a free port, which other tests have.
ONLY_PARSED = re.compile(
    r"toolcell (agent|serve|acp|gateway(?! pair| status))"
    r"|--ssh-host|--server|--backend|RUN|--live|bench speed|--conversation last|skills import"
)
SHOP = """
[tool.'shop.charge']
command = ['true']
input_schema = { type = 'object', properties = { cents = {}, customer = {} } }
[tool.'shop.refund']
command = ['true']
"""
# It stands in for Anthropic's client. Its model makes a mistake, mends it, and reports the result.
FAKE_ANTHROPIC = """
from types import SimpleNamespace

SCRIPT = "from host_tools import price; print(2 * price('tea') + price('cake'))"


class Anthropic:
    def __init__(self):
        self.messages = self

    def create(self, *, model, max_tokens, tools, messages):
        [tool] = tools
        assert "price(product: str)" in tool["description"] and tool["input_schema"]
        if len(messages) == 1:
            return reply(type="tool_use", id="1", name=tool["name"], input={"script": SCRIPT})
        assert [message["role"] for message in messages[-2:]] == ["assistant", "user"]
        [call], [result] = messages[-2]["content"], messages[-1]["content"]
        assert (result["type"], result["tool_use_id"]) == ("tool_result", call.id)
        if call.id == "1":
            assert "script" in result["content"]
            return reply(type="tool_use", id="2", name=tool["name"], input={"code": SCRIPT})
        return reply(type="text", text=f"{result['content'].strip()} cents")


def reply(**block):
    return SimpleNamespace(content=[SimpleNamespace(**block)])
"""


def blocks(language, *pages):
    files = [ROOT / page for page in pages] or PAGES_WITH_EXAMPLES
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.S | re.M)
    return [block for file in files for block in pattern.findall(file.read_text())]


@pytest.mark.parametrize("block", [it for it in blocks("sh") if re.search("^toolcell", it, re.M)])
def test_commands(block, user):
    shutil.copytree(ROOT / "examples", "examples")
    Path("fix.py").write_text("open('fixed.txt', 'w').write('yes')")
    Path("check.ts").write_text("console.log(process.argv[2] as string)")
    Path("jobs.jsonl").write_text(blocks("json", "docs/batch.md")[0])
    if "--tenant acme" in block:
        subprocess.run("toolcell tokens create --tenant acme --role run".split(), check=True)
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


def printed_by(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True)


def test_python_in_the_readme():
    [example] = blocks("python", "README.md")
    assert printed_by(example).split() == ["775"]


def test_python_prints_what_its_page_shows():
    first, _, from_config, batch, *_ = blocks("python", "docs/python.md")
    assert printed_by(first + from_config + batch) == "".join(blocks("text", "docs/python.md"))


def test_the_model_loop():
    first, loop, *_ = blocks("python", "docs/python.md")
    Path("anthropic.py").write_text(FAKE_ANTHROPIC)
    assert printed_by(first + loop).splitlines()[-1] == "1125 cents"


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
    tools, terminal, imported = blocks("python", "docs/scripts.md", "docs/skills.md")
    code = f"paths = ['a.yaml']\n{tools}{imported}print(len(pages), text, find_disabled)"
    assert output(code, "--workspace=work") == "1 a: 1 7\n"
    assert output(f"from host_tools import *\n{terminal}print(1)", "--backend=local") == "1\n"
    script = blocks("js", "docs/languages.md")[0]
    code = f"const paths = ['a.yaml'];\n{script}console.log(pages.length, log.repo_path)"
    assert output(code, "--workspace=work", "--lang=js") == "1 .\n"


def test_the_mcp_entry_and_the_main_job(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    entry = blocks("json", "docs/mcp-clients.md")[0]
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


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    """The anchors that GitHub gives a page's headings. It numbers those that repeat."""
    found = set()
    for heading in re.findall(r"^#+ +(.*)", prose(page), re.M):
        text = re.sub(r"\]\(.*?\)", "", heading).strip().lower()
        anchor = plain = re.sub(r"[^\w -]", "", text).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{plain}-{repeats}"
        found.add(anchor)
    return found


def leads_somewhere(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    if not target.exists():
        return False
    return not anchor or target.suffix != ".md" or anchor in anchors(target)


@pytest.mark.parametrize("page", TOP_PAGES + DOCS, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    links = re.findall(r"\]\(([^)\s]+)", text) + re.findall(r"^\[.+?\]: +(\S+)", text, re.M)
    relative = [link for link in links if not re.match(r"[a-z]+:", link)]
    assert [link for link in relative if not leads_somewhere(page, link)] == []
