"""Grading with real data, under load, and through SandboxFusion's route."""

import base64
import gzip
import importlib.metadata
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import toolcell
from conftest import command, eventually


def human_eval():
    [data] = [it for it in importlib.metadata.files("human-eval") if it.name.endswith(".jsonl.gz")]
    return [json.loads(line) for line in gzip.open(data.locate())]


def test_human_eval_runs_unchanged():
    jobs = [
        {
            "code": task["prompt"] + body,
            "tests": task["test"],
            "entry_point": task["entry_point"],
            "meta": {"task_id": task["task_id"], "is_right": is_right},
        }
        for task in human_eval()
        for is_right, body in [(True, task["canonical_solution"]), (False, "    return ...\n")]
    ]
    results = list(toolcell.Cell().batch(jobs))
    assert [it.meta for it in results if it.meta["is_right"] != (it.verdict == "passed")] == []
    assert (len(results), toolcell.pass_at_k(results, 1)) == (328, 0.5)
    assert toolcell.pass_at_k(results, 2) == 1


def test_a_list_of_assertions_and_a_job_that_toolcell_cannot_run():
    good = {"code": "def sum(a, b): return a + b", "tests": ["assert sum(1, 2) == 3"]}
    unusable = ["assert (", "def main(): assert sum(1, 2)", "def test_sum(): yield sum(1, 2)"]
    bad = [{**good, "memory": "lots"}, *({**good, "tests": tests} for tests in unusable)]
    results = sorted(toolcell.Cell().batch([good, *bad]), key=lambda result: result.id)
    assert [result.to_dict()["verdict"] for result in results] == ["passed"] + [None] * 4


PYTEST = """
import sys, pytest

class TestDouble:
    def setup_method(self):
        self.one = 1

    @pytest.mark.parametrize("x, y", [(0, 0), pytest.param(2, 4)])
    def test_double(self, x, y):
        assert double(x * self.one) == y

@pytest.mark.skip
def test_later():
    assert False
"""
FRAMES = """
import numpy as np, pandas as pd
frame = pd.DataFrame(
    {"n": [1, 2], "x": [0.5, None], "s": ["a", None], "c": pd.Categorical(["b", "a"], ["b", "a"])},
    index=pd.date_range("2024-01-01", periods=2, name="day"),
)
frame["when"] = pd.to_datetime(["2024-01-01", None])
pd.testing.assert_frame_equal(double(frame[["n"]]), frame[["n"]] * 2)
pd.testing.assert_frame_equal(same(frame), frame)
sums = frame.groupby(["c", "n"]).x.sum()
pd.testing.assert_series_equal(same(sums), sums)
array = np.array([1])
for changed in array, frame:
    clear(changed)
assert array[0] == 0 and frame.empty
"""


@pytest.mark.parametrize("tests", [PYTEST, PYTEST + "sys.exit(pytest.main([__file__]))", FRAMES])
def test_tests_as_people_write_them(tests):
    code = """
def same(x): return x.copy()
def clear(x): x.fill(0) if x.ndim == 1 else x.drop(x.index, inplace=True)
def double(x): return x * """
    right, wrong = (toolcell.Cell().run(code + factor, tests=tests) for factor in "23")
    assert (right.verdict, wrong.verdict) == ("passed", "wrong"), right.error


@pytest.mark.parametrize("backend", ["wasi", "local"])
def test_waiting_for_a_cpu_is_no_timeout(backend):
    work = "import time\ndef f():\n    end = time.process_time() + 0.5\n"
    work += "    while time.process_time() < end: pass\n    return 1"
    job = {"code": work, "tests": "assert f() == 1", "timeout": 2}
    # Twelve such jobs on one core each need six seconds on the clock.
    program = f"""
import os, toolcell
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
cell = toolcell.Cell(backend={backend!r})
print(*(it.verdict for it in cell.batch([{job!r}] * 12, concurrency=12)))
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"passed"] * 12


def run_code(api, code, **more):
    """Sends what verl sends, with the token in the address since it can set no header."""
    token = api.headers["Authorization"].split()[1]
    request = {"compile_timeout": 10, "run_timeout": 10, "code": code, "stdin": None}
    request |= {"memory_limit_MB": 1024, "language": "python", "files": {}, "fetch_files": []}
    address = api.base_url.join(f"/run_code?token={token}")
    response = httpx2.post(address, json=request | more, timeout=300, trust_env=False)
    assert response.status_code == 200
    return response.json()


def test_run_code(serve):
    api = serve("--workspace=.")
    ran = run_code(api, "print(input() * 100_000)", stdin="ab")
    assert (ran["status"], ran["compile_result"]) == ("Success", None)
    assert ran["run_result"].pop("execution_time") > 0
    printed = "ab" * 100_000 + "\n"
    assert ran["run_result"] == dict(status="Finished", return_code=0, stdout=printed, stderr="")

    failed = run_code(api, "1 / 0")
    assert (failed["status"], failed["run_result"]["return_code"]) == ("Failed", 1)
    assert "ZeroDivisionError" in failed["run_result"]["stderr"]
    slow = run_code(api, "while True: pass", run_timeout=0.2)
    assert (slow["status"], slow["run_result"]["status"]) == ("Failed", "TimeLimitExceeded")
    files = {"a": base64.b64encode(b"\xff").decode()}
    copied = run_code(api, "import shutil; shutil.copy('a', 'b')", files=files, fetch_files=["b"])
    assert (copied["files"], copied["run_result"]["stdout"]) == ({"b": files["a"]}, "")
    assert run_code(api, "int main;", language="cpp")["status"] == "SandboxError"
    shell = run_code(serve("--backend=local"), "tr a b", language="bash", stdin="aa")
    assert shell["run_result"]["stdout"] == "bb"


def test_a_crashed_run_code_is_not_resumed_with_the_workspace(serve, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/private.txt").write_text("not for solutions")
    api = serve("--workspace=data")
    code = "import os, time\nwhile not os.listdir(): time.sleep(0.01)\nprint(os.listdir())"
    with ThreadPoolExecutor() as pool:
        pool.submit(run_code, api, code, run_timeout=200)
        [crashed] = eventually(lambda: command("runs", "list"))
        api.process.kill()
        api.process.wait()
    resume = ["toolcell", "runs", "resume", crashed["run_id"]]
    resumed = subprocess.run(resume, capture_output=True, text=True)
    assert resumed.stdout == ""
    assert "cannot be resumed: it had no tools and no workspace" in resumed.stderr


def test_only_run_code_takes_the_token_in_its_address(serve):
    api = serve()
    api.headers.pop("Authorization")
    assert api.post("/run_code?token=wrong", json={}).status_code == 401
    assert api.get("/v1/runs?token=test-token-1234").status_code == 401
    request = {"code": "", "language": "python"}
    assert api.post("/run_code", json=request, auth=("", "test-token-1234")).status_code == 200


def test_run_code_waits_for_room(serve):
    api = serve("--jobs=1", "--queue=1")
    with ThreadPoolExecutor(40) as pool:
        code = "import time; time.sleep(0.02); print({})"
        answers = pool.map(lambda n: run_code(api, code.format(n)), range(40))
    assert [int(answer["run_result"]["stdout"]) for answer in answers] == list(range(40))
