"""`toolcell jobs`, and the grants that a job keeps."""

import json
import os
import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from conftest import command, paid
from jobs_support import GATEWAY, PAY, add, configure, last_result, query, runs, sent, toolcell
from scripted_model import call, say, script, steps


def test_a_script_is_stored_run_delivered_and_undone(tmp_path):
    configure(GATEWAY)
    Path("work").mkdir()
    code = "import sys\nopen('report.txt', 'w').write('all well')\nprint('audited', *sys.argv[1:])"
    Path("audit.py").write_bytes(b"\xef\xbb\xbf" + code.replace("\n", "\r\n").encode())
    flags = "--name audit --script audit.py --workspace work --write --deliver Chat:!room:server"
    when = ["--schedule", "0 3 * * *", "--timezone", "asia/tokyo"]
    added = toolcell("jobs", "add", *flags.split(), *when, "--", "twice")
    assert re.fullmatch(r"\w{16} runs next at \S+ 03:00:00 JST\n", added.stdout)
    assert "no scheduler is running" in added.stderr

    Path("audit.py").write_text("print('edited')")
    ran = toolcell("jobs", "run", "AUDIT", cwd=tmp_path / "home")
    assert (ran.returncode, ran.stdout) == (0, "audited twice\n")
    assert sent("!room:server") == ["Job audit:\n\naudited twice"]
    assert query("SELECT name, content FROM delivery_files") == [("report.txt", b"all well")]
    listed = toolcell("jobs", "list")
    assert "messages not sent: 1 waiting" in listed.stdout and "toolcell gateway" in listed.stderr

    [run] = runs("audit")
    assert (run["status"], run["manual"]) == ("ok", True)
    assert re.fullmatch(r"\S+\.\d{3}Z", run["due_at"])
    assert run["due_at"] <= run["started_at"] <= run["ended_at"]
    assert "+all well" in toolcell("runs", "diff", run["run_id"]).stdout
    assert f"run {run['run_id']}: changed report.txt" in toolcell("jobs", "show", "audit").stdout
    command("runs", "undo", run["run_id"])
    assert not Path("work/report.txt").exists()

    assert command("jobs", "pause", "audit")["state"] == "paused"
    assert command("jobs", "resume", "audit")["next_run_at"].endswith("T18:00:00.000Z")
    assert command("jobs", "remove", "audit")["removed"]
    assert command("jobs", "list") == []


def test_a_mistake_is_refused_when_the_job_is_made():
    add("taken", "print(1)")
    Path("empty.py").write_text("\n")
    Path("open.py").write_text("pass\nprint(")
    for flags, message in [
        (["--schedule", "soon"], "is no schedule"),
        (["--schedule", "2001-01-01T00:00"], "no time in the future"),
        (["--schedule", "0 0 30 2 *"], "no time in the future"),
        (["--schedule", "30m", "--repeat", "2"], "cannot repeat"),
        (["--timezone", "Mars/Olympus"], "no time zone"),
        (["--deliver", "matrix:room"], "has no [gateway.matrix]"),
        (["--deliver", "matrix"], "PLATFORM:CHAT"),
        (["--name", "Taken"], "already called"),
        (["--name", "two\nlines"], "one line"),
        (["--workspace", "missing"], "missing"),
        (["--tools", "misspelt"], "misspelt"),
        (["--script", "empty.py"], "the script is empty"),
        (["--script", "open.py"], "syntax error: line 2: '(' was never closed"),
        (["--script", "missing.py"], "missing.py"),
        (["--prompt", "hi", "--skill", "missing"], "no skill"),
        (["--prompt", "x" * 40_000], "32000 bytes"),
    ]:
        ran = toolcell("jobs", "add", "--schedule", "every 1h", "--script", "taken.py", *flags)
        assert ran.returncode == 2 and message in ran.stderr, (flags, ran.stderr)
    words = ["jobs", "add", "--schedule", "0 3 * * *", "--script", "taken.py"]
    assert 'TZ is "Foo"' in toolcell(*words, env=os.environ | {"TZ": "Foo"}).stderr
    assert len(command("jobs", "list")) == 1
    assert "no job" in toolcell("jobs", "show", "other").stderr
    assert "leave out --write" in toolcell("jobs", "run", "taken", "--write").stderr


def test_the_syntax_check_runs_nothing_and_takes_what_a_run_takes():
    Path("work").mkdir()
    add("write", "open('new', 'w')\nprint('ran')", "--workspace", "work", "--write")
    assert os.listdir("work") == [] and command("runs", "list") == []
    add("await", "import asyncio\nawait asyncio.sleep(0)\nprint('\\d' is 'é')")
    add("fenced", "```python\nprint(1)\n```")
    for job in ["await", "fenced"]:
        command("jobs", "run", job)


def test_silence_sends_nothing_and_a_failure_is_told():
    configure(GATEWAY)
    add("silent", "console.log(' [SILENT]' as string)", "--deliver", "chat:a", suffix=".ts")
    add("empty", "6 * 7", "--deliver", "chat:a")
    add("broken", "print('so far')\n1 / 0")
    for job in ["silent", "empty"]:
        assert command("jobs", "run", job)["job_run"]["status"] == "ok"
    assert command("jobs", "run", "broken", code=1)["status"] == "error"
    assert sent("a") == []
    [notice] = sent("owner")
    assert "Job broken: failed" in notice and "ZeroDivisionError" in notice and "so far" in notice
    assert "ZeroDivisionError" in toolcell("jobs", "list").stdout


def test_no_secret_is_stored_or_sent(home):
    configure(GATEWAY)
    code = "import os\nprint(os.environ['PIN'])"
    add("pin", code, "--secret", "PIN=plum-7731-first", "--deliver", "chat:a")
    assert "--secret PIN" in command("jobs", "run", "pin", code=125)["error"]
    assert (
        toolcell("jobs", "run", "pin", env=os.environ | {"PIN": "plum-7731-next"}).returncode == 0
    )
    assert len(sent("a")) == 2
    stored = b"".join(file.read_bytes() for file in (home / "state").glob("agent.db*"))
    assert b"plum-7731" not in stored


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ("", "write = true", "--write true is new"),
        ("", 'allow_host = ["example.invalid"]', "--allow-host example.invalid is new"),
        ("", 'allow = ["write_file"]', "allow write_file is new"),
        ('deny = ["read_file"]', "", "deny read_file is gone"),
        ('hide = ["*.key"]', "", "--hide *.key is gone"),
        ("[effects.read_file]\napproval = true", "", "read_file.approval = true is gone"),
    ],
)
def test_a_config_that_has_become_wider_fails_the_job(home, before, after, change):
    Path("work").mkdir()
    (home / "config.toml").write_text(before)
    add("job", "print(1)", "--workspace", "work")
    (home / "config.toml").write_text(after)
    assert change in command("jobs", "run", "job", code=125)["error"]
    command("jobs", "resume", "job", "--accept-config")
    # A config that has become narrower needs no consent.
    (home / "config.toml").write_text(before)
    assert command("jobs", "run", "job")["output"] == "1\n"


def test_later_tools_and_higher_limits_do_not_reach_a_job(home):
    (home / "config.toml").write_text("max_tool_calls = 2")
    add("tools", "import host_tools\nhost_tools.later()")
    add("limit", "from host_tools import search_files\nfor _ in range(3): search_files('x')")
    (home / "config.toml").write_text("[tool.later]\ncommand = ['touch', 'called']")
    assert "later" in command("jobs", "run", "tools", code=1)["error"]
    assert not Path("called").exists()
    assert command("jobs", "run", "limit", code=137)["limit"] == "tool_calls"


def test_a_job_does_not_run_while_its_last_run_waits_for_approval(bank):
    add("pay", PAY + "pay(to='ada', cents=100)")
    run_id = command("jobs", "run", "pay", code=75)["run_id"]
    assert f"{run_id} still waits" in toolcell("jobs", "run", "pay").stderr
    command("runs", "approve", run_id)
    command("jobs", "run", "pay", code=75)
    assert [run["status"] for run in runs("pay")] == ["ok", "pending_approval"]
    assert paid() == ["ada"]


def test_removing_a_job_denies_its_open_question(bank, model):
    configure(GATEWAY)
    code = PAY + "pay(to='ada', cents=100)"
    add("script", code, "--deliver", "chat:a")
    add_prompt("prompt", steps(script(code)), model)
    first, second = (
        command("jobs", "run", job, code=75)["approval"]["run_id"] for job in ["script", "prompt"]
    )
    assert f"denied the open question of run {first}" in toolcell("jobs", "remove", "script").stdout
    removal = steps(call("cronjob", action="remove", job_id="prompt"))
    command("agent", removal, *model.flags, "--allow", "cronjob")
    assert second in last_result(model)["note"]
    for run_id in [first, second]:
        assert "no call of this run waits" in toolcell("runs", "approve", run_id).stderr
    assert not Path("paid").exists()
    assert sent("a") == [
        "Job script: waits for approval.",
        "Job prompt: waits for approval.",
        "Job script: removed, so its question is denied.",
        "Job prompt: removed, so its question is denied.",
    ]


def add_prompt(name, prompt, model, *flags):
    words = ["--name", name, "--schedule", "every 1h", "--prompt", prompt, "--deliver", "chat:a"]
    command("jobs", "add", *words, *model.flags, *flags)


def test_a_prompt_is_a_new_guest_conversation_that_makes_no_jobs(home, model):
    configure(GATEWAY)
    (home / "MEMORY.md").write_text("The owner likes coffee.")
    (home / "skills/tidy").mkdir(parents=True)
    (home / "skills/tidy/SKILL.md").write_text("---\ndescription: Tidies.\n---\nTidy up.")
    create = {"action": "create", "schedule": "1h", "prompt": "more"}
    prompt = steps(
        call("cronjob", **create),
        script(f"import host_tools\nhost_tools.cronjob(**{create})"),
        script("open('chart.csv', 'w').write('1,2')"),
        say("Done."),
    )
    tools = ["--tools", "cronjob,memory,skill_view", "--allow", "cronjob"]
    add_prompt("report", prompt, model, "--skill", "tidy", *tools)
    assert toolcell("jobs", "run", "report").stdout == "Done.\n"
    assert command("jobs", "run", "report")["answer"] == "Done."

    assert len(command("jobs", "list")) == 1
    assert len({run["conversation_id"] for run in runs("report", "ok")}) == 2
    assert sent("a") == ["Job report:\n\nDone."] * 2
    assert query("SELECT name FROM delivery_files") == [("chart.csv",)] * 2
    first = json.dumps(model.requests[0])
    assert "[SILENT]" in first and "skill_view: tidy" in first and "scheduled job report" in first
    assert "coffee" not in first
    offered = [tool["function"]["name"] for tool in model.requests[0]["tools"]]
    assert offered == ["execute_code", "skill_view"]


def test_resuming_the_last_conversation_never_picks_a_jobs(model):
    configure(GATEWAY)
    own = command("agent", "Hello.", *model.flags)["conversation_id"]
    add_prompt("report", "Report.", model)
    assert command("jobs", "run", "report")["conversation_id"] != own
    assert command("agent", "--resume", "last", "Again.", *model.flags)["conversation_id"] == own


def test_a_prompt_without_an_answer_has_failed_and_a_silent_one_has_not(model):
    configure(GATEWAY)
    add_prompt("endless", steps(script("print(1)"), script("print(2)")), model, "--max-turns", "1")
    add_prompt("silent", steps(say("[SILENT]")), model)
    assert command("jobs", "run", "silent")["job_run"]["status"] == "ok"
    assert command("jobs", "run", "endless", code=125)["job_run"]["status"] == "failed"
    [notice] = sent("a")
    assert notice.startswith("Job endless: failed")


def test_a_model_that_refuses_the_key_fails_the_job(in_background):
    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_error(401)

    port = in_background(HTTPServer(("127.0.0.1", 0), Refusing)).server_port
    configure(GATEWAY)
    flags = ["--model", "m", "--base-url", f"http://127.0.0.1:{port}/v1"]
    command("jobs", "add", "--name", "ask", "--schedule", "1h", "--prompt", "Hello.", *flags)
    assert command("jobs", "run", "ask", code=125)["ending"] == "failed"
    [notice] = sent("owner")
    assert notice.startswith("Job ask: failed") and "401" in notice


def test_the_model_gets_the_output_of_a_script_and_is_not_asked_about_none(model):
    configure(GATEWAY)
    Path("news.py").write_text("print('disk full')")
    Path("quiet.py").write_text("pass")
    for name in ["quiet", "news"]:
        add_prompt(name, "Explain it.", model, "--script", f"{name}.py")
        command("jobs", "run", name)
    [prompt] = model.prompts()
    assert "Explain it." in prompt and "disk full" in prompt


def test_a_bad_email_address_is_refused_when_the_job_is_added():
    configure('[gateway.post]\nplatform = "email"\n')
    words = ["jobs", "add", "--schedule", "every 1h", "--script", "a.py", "--deliver", "post:bad"]
    assert add("a", "print(1)", "--deliver", "post:ada@example.org")["id"]
    refused = toolcell(*words)
    assert refused.returncode == 2 and "is not one email address" in refused.stderr


@pytest.mark.parametrize("mistake", ["timeout = [", "no_such_key = 1", "[gateway]\nnotify = 1"])
def test_a_broken_config_does_not_keep_jobs_from_being_seen_and_stopped(mistake, home):
    add("a", "print(1)")
    (home / "config.toml").write_text(mistake)
    assert "the config is ignored" in toolcell("jobs", "list").stderr
    assert command("jobs", "pause", "a")["state"] == "paused"
    assert toolcell("jobs", "resume", "a").returncode == 2

    # The jobs of the home folder may not be the ones that are meant.
    (home / "config.toml").write_text('database = "postgres://127.0.0.1:1/db"\n' + mistake)
    assert toolcell("jobs", "list").returncode == 2
