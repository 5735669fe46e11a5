"""The pages whose examples build on each other must print what they show."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from test_docs import ROOT, blocks

STEP = re.compile(r"^```(sh|python|text)\n(.*?)^```\n", re.S | re.M)
# It stands in for Anthropic's client. Its model writes one script, and reads the answer from it.
FAKE_ANTHROPIC = (
    r"""
from types import SimpleNamespace

SCRIPT = """
    + repr("""
import pandas as pd
import matplotlib.pyplot as plt

totals = pd.read_excel("/mnt/data/sales.xlsx").groupby("region")["sales"].sum()
totals.plot.bar()
plt.show()
print(totals.idxmax(), totals.max())
""")
    + r"""


class Anthropic:
    def __init__(self):
        self.messages = self

    def create(self, *, model, max_tokens, tools, messages):
        if len(messages) == 1:
            block = dict(type="tool_use", id="1", name=tools[0]["name"], input={"code": SCRIPT})
        else:
            text, image = messages[-1]["content"][0]["content"]
            assert image["source"]["media_type"] == "image/png"
            block = dict(type="text", text="The {} sold most, with {}.".format(*text["text"].split()))
        return SimpleNamespace(content=[SimpleNamespace(**block)])
"""
)


@pytest.mark.parametrize("page", ["walkthroughs.md", "files.md", "sessions.md"])
def test_a_page_prints_what_it_shows(page):
    Path("anthropic.py").write_text(FAKE_ANTHROPIC)
    steps = STEP.findall((ROOT / "docs" / page).read_text())
    assert steps[-1][0] == "text"
    for language, block in steps:
        if language != "text":
            program = "sh" if language == "sh" else sys.executable
            printed = subprocess.check_output([program, "-c", block], text=True)
        else:
            assert printed == block
    if page == "walkthroughs.md":
        assert Path("chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_jobs_of_the_page_on_grading():
    [jobs] = blocks("json", "docs/grading.md")
    printed = subprocess.check_output(["toolcell", "batch", "-"], input=jobs, text=True)
    assert printed.count('"verdict":"passed"') == 2
