"""`toolcell agent` with pipes in place of a terminal."""

import json
import subprocess
from pathlib import Path
from subprocess import PIPE
from threading import Event

import pytest
from conftest import eventually, paid
from terminal_rig import PAY, PNG, PausingModel, script


@pytest.fixture
def model(in_background):
    return in_background(PausingModel())


def agent(model, *flags, input=""):
    command = ["toolcell", "agent", *model.flags, *flags]
    return subprocess.run(command, input=input, capture_output=True, text=True)


def start(model, *flags):
    command = ["toolcell", "agent", *model.flags, *flags]
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, bufsize=1)


def test_piped_lines_wait_for_their_turn(model):
    model.replies = [script("import time; time.sleep(0.2); print('noise')"), "One.", "Two."]
    ran = agent(model, "--json", input="first\n/stop\nsecond\n/nwe\n")
    assert [json.loads(line)["answer"] for line in ran.stdout.splitlines()] == ["One.", "Two."]
    assert model.sent("user") == ["first", "second"]
    assert ran.returncode == 2 and "no command /nwe" in ran.stderr


def test_piped_text_follows_the_prompt_only_on_request(model):
    log = "\ufeffa log\r\nof two lines\r\n"
    assert agent(model, "explain", "--stdin", input=log).stdout == "Done.\n"
    assert model.sent("user")[0].split() == "explain a log of two lines".split()
    agent(model, "hi", input=log)
    assert model.sent("user") == ["hi"]


def test_a_picture_is_sent_and_a_missing_one_is_refused(model):
    Path("chart.png").write_bytes(PNG)
    assert agent(model, "what is this?", "--picture", "chart.png").returncode == 0
    assert "data:image/png;base64," in json.dumps(model.requests[-1])
    refused = agent(model, "what is this?", "--picture", "none.png")
    assert refused.returncode == 2 and "none.png" in refused.stderr and len(model.requests) == 1


def test_a_script_s_output_is_masked_and_cut(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-5f2c9a71d4e8")
    model.replies = [script("print('sk-test-' + '5f2c9a71d4e8')\nfor n in range(999): print(n)")]
    ran = agent(model, "count")
    assert ran.stdout == "Done.\n" and "sk-test-5f2c9a71d4e8" not in ran.stderr
    assert "  | 198\n  [the rest is not shown here]\n[" in ran.stderr


def test_only_a_line_written_after_the_question_approves(model, bank):
    model.replies = [PAY, PAY]
    blind = agent(model, input="pay\n/approve\n")
    assert blind.returncode == 75 and "does not count" in blind.stderr
    assert not Path("paid").exists()
    with start(model, "--json") as chat:
        chat.stdin.write("pay\n")
        assert json.loads(chat.stdout.readline())["ending"] == "pending_approval"
        assert json.loads(chat.communicate("/approve\n")[0])["answer"] == "Done."
    assert paid() == ["ann"]


@pytest.mark.parametrize("prompt", [[], ["and now?"]])
def test_after_runs_approve_the_model_gets_the_real_result(model, bank, prompt):
    model.replies = [PAY]
    pending = agent(model, "pay", "--json")
    run_id = json.loads(pending.stdout)["approval"]["run_id"]
    assert f"toolcell runs approve {run_id}" in pending.stderr and "no prompt" in pending.stderr
    subprocess.run(["toolcell", "runs", "approve", run_id], check=True, capture_output=True)
    resumed = agent(model, "--resume", "last", *prompt)
    assert (resumed.returncode, resumed.stdout) == (0, "Done.\n")
    assert paid() == ["ann"] and "'cents': 500" in model.sent("tool")[0]


def test_resuming_goes_on_after_a_crash_and_only_once(model, bank):
    model.replies = [script("import host_tools; host_tools.pay('ann')"), [Event(), "Never."]]
    with start(model) as crashing:
        crashing.stdin.write("pay\n")
        eventually(lambda: len(model.requests) == 2)
        crashing.kill()
    assert agent(model, "--resume", "last").stdout == "Done.\n" and paid() == ["ann"]
    again = agent(model, "--resume", "last")
    assert (again.returncode, again.stdout, len(model.requests)) == (0, "", 3)
