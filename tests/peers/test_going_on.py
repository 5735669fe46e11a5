"""An unfinished message goes on only under the settings with which it was sent."""

import os
import subprocess
from pathlib import Path

from conftest import command, eventually, paid
from scripted_model import HANG, call, script, steps

PAY = script("import host_tools; print(host_tools.pay('a'))")


def kill_when_it_hangs(model, prompt, *flags, requests):
    agent = subprocess.Popen(["toolcell", "agent", prompt, *model.flags, *flags])
    eventually(lambda: len(model.requests) == requests)
    agent.kill()
    agent.wait()


def test_a_pending_call_is_asked_about_again_although_its_rule_is_not_given(model, bank):
    command("agent", steps(PAY), *model.flags, "--ask=pay", code=75)
    os.mkdir("elsewhere")
    again = subprocess.run(["toolcell", "agent", "--resume=last"], cwd="elsewhere", input=b"")
    assert again.returncode == 75 and not Path("paid").exists()
    command("runs", "approve", "last")
    assert '"to"' in command("agent", "--resume=last")["answer"].replace("'", '"')
    assert paid() == ["a"]


def test_without_its_rule_or_its_workspace_a_message_waits(model, bank):
    Path("work").mkdir()
    command("agent", steps(PAY), *model.flags, "--ask=pay", "--workspace=work", code=75)
    for flag, problem in [
        ("--ask=", "the rule ask pay is gone"),
        ("--workspace=.", "workspace was"),
    ]:
        words = ["toolcell", "agent", "--resume=last", flag]
        refused = subprocess.run(words, input="", capture_output=True, text=True)
        assert refused.returncode != 0 and problem in refused.stderr
    assert command("conversations", "show", "last")["state"] == "pending_approval"
    assert not Path("paid").exists()


def test_a_dry_run_stays_one_after_a_kill(model, bank):
    model.delay = 1
    kill_when_it_hangs(model, steps(PAY), "--dry-run", requests=1)
    model.delay = 0
    assert command("agent", "--resume=last")["turns"] == 2
    assert not Path("paid").exists()


def test_a_new_message_learns_what_a_killed_child_had_done(model, bank):
    kill_when_it_hangs(model, steps(call("delegate_task", goal=steps(PAY, HANG))), requests=3)
    told = command("agent", "never mind", "--resume=last", *model.flags)["answer"]
    assert '"side_effects":["run ' in told and '"input_tokens":100' in told


def test_an_answer_that_cannot_be_written_is_a_failure(model):
    with open("/dev/full", "w") as full:
        words = ["toolcell", "agent", "hi", *model.flags]
        ran = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert ran.returncode == 125 and "No space left" in ran.stderr


def test_a_saved_script_that_exits_ends_only_its_own_call():
    command("run", "-c", "import sys\nprint('inside')\nsys.exit(0)")
    command("skills", "save", "last", "--name=leaver", "--description=Leaves")
    code = "from host_skills.leaver.main import run\nrun()\nprint('after')"
    assert command("run", "-c", code)["output"] == "inside\nafter\n"
