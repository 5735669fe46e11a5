"""The examples of the adapters' page, run as they are written, and the extras."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import test_adapters_langchain as langchain
import test_adapters_openai_agents as openai_agents
import test_adapters_pydantic_ai as pydantic_ai
import test_adapters_smolagents as smolagents
from conftest import HERE
from langchain_core.messages import HumanMessage
from test_adapters_shared import script

PAGE = (HERE.parents[1] / "docs/adapters.md").read_text()
TOTAL = "2 * price('tea') + price('cake')"


def example(heading, model):
    """Runs the example under a heading, and returns its `result`."""
    [code] = re.findall(rf"^## {heading}\n.*?^```python\n(.*?)^```", PAGE, re.S | re.M)
    # smolagents reads the source of a tool's function, so the example has to be a file.
    file = Path("example.py").resolve()
    file.write_text(code)
    return runpy.run_path(str(file), {"model": model})["result"]


def test_pydantic_ai():
    result = example("pydantic-ai", pydantic_ai.Chat([]).model([script(TOTAL)]))
    assert pydantic_ai.texts(result) == ["1125\n"]


def test_openai_agents():
    result = example("openai-agents", openai_agents.scripted(script(TOTAL)))
    assert openai_agents.texts(result) == ["1125\n"]


def test_langchain():
    class Model(langchain.Scripted):
        def _generate(self, messages, *_, **__):
            asked = HumanMessage("go", additional_kwargs={"calls": [script(TOTAL)]})
            return super()._generate([asked, *messages[1:]])

    assert langchain.texts(example("LangChain", Model())) == ["1125\n"]


def test_smolagents():
    assert example("smolagents", smolagents.Scripted(f"final_answer({TOTAL})")) == 1125


def test_other_frameworks():
    assert example("Other frameworks", None).value == 1125


@pytest.mark.parametrize(
    ("module", "framework"),
    [
        ("pydantic_ai", "pydantic_ai"),
        ("openai_agents", "agents"),
        ("langchain", "langchain"),
        ("smolagents", "smolagents"),
    ],
)
def test_a_missing_framework_names_its_extra(module, framework):
    code = f"import sys; sys.modules['{framework}'] = None; import toolcell.adapters.{module}"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    last = ran.stderr.splitlines()[-1]
    assert last.startswith("ImportError") and f"toolcell[{module.replace('_', '-')}]" in last
