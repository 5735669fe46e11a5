"""The command and the package with --database, against a PostgreSQL server of their own."""

import json
import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from conftest import HERE, command, eventually, free_port, paid, run

pytestmark = pytest.mark.skipif(
    not list(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")),
    reason="needs PostgreSQL, which tests/rigs/postgres installs",
)

# The tool blocks while the file `hold` exists, which gives a fixed point at which to strike.
PAUSE = """
[tool.pause]
command = ["sh", "-c", "while [ -e hold ]; do touch held; sleep 0.05; done"]
read_only = true
"""
PAY_TWICE = "from host_tools import *; pay(to='ann'); pause(); pay(to='bob'); print('done')"


@pytest.fixture(scope="module")
def server():
    """The rig's variables. The server is this module's own, since a test restarts it."""
    show = 'echo "$TOOLCELL_TEST_POSTGRES $TOOLCELL_TEST_POSTGRES_CTL"; cat'
    rig_script = HERE.parent / "rigs/postgres"
    words = ["env", "TOOLCELL_TEST_POSTGRES_CONNECTIONS=100", rig_script, "sh", "-c", show]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as rig:
        yield dict(zip(["url", "ctl"], rig.stdout.readline().split(), strict=True))


@pytest.fixture
def url(server, home, bank, monkeypatch):
    with open(home / "config.toml", "a") as config:
        config.write(PAUSE)
    url = f"{server['url']}?schema=test_{uuid.uuid4().hex[:16]}"
    monkeypatch.setenv("TOOLCELL_DATABASE", url)
    return url


@pytest.fixture
def move_to_another_node(home, monkeypatch):
    """Gives later commands a home that has the same config, and nothing else."""

    def move():
        other = home.with_name("other")
        other.mkdir()
        shutil.copy(home / "config.toml", other)
        monkeypatch.setenv("TOOLCELL_HOME", str(other))

    return move


@pytest.fixture
def paused():
    """Starts a command, and returns its process once a script waits in `pause`."""
    started = []

    def start(*words):
        Path("hold").touch()
        started.append(subprocess.Popen(["toolcell", *words], stdout=subprocess.PIPE, text=True))
        eventually(Path("held").exists)
        return started[-1]

    yield start
    Path("hold").unlink(missing_ok=True)
    for process in started:
        process.kill()
        process.wait()


def wait_until_the_lease_is_over():
    eventually(lambda: command("runs", "list")[0]["state"] == "crashed")


def test_another_node_approves_resumes_and_undoes_a_run(url, home, move_to_another_node):
    Path("work").mkdir()
    code = """from host_tools import *
open('note', 'w').write('a\\0b'); pay(to='ann'); pay(to='bob', cents=500); print('a\\0b')"""
    assert run(code, "--workspace=work", "--write")["status"] == "pending_approval"
    assert not list(home.glob("state/*.db"))
    move_to_another_node()
    assert command("runs", "approve", "last")["output"] == "a\0b\n"
    assert paid() == ["ann", "bob"]
    assert command("runs", "undo", "last")["not_undone"] == []
    assert not Path("work/note").exists()
    assert command("runs", "list", "--database=") == []


def test_a_stopped_node_makes_no_write_after_another_has_taken_over(
    url, paused, move_to_another_node
):
    first = paused("run", "--json", "--lease=3s", "-c", PAY_TWICE)
    first.send_signal(signal.SIGSTOP)
    move_to_another_node()
    wait_until_the_lease_is_over()
    Path("hold").unlink()
    assert command("runs", "resume", "last")["output"] == "done\n"

    first.send_signal(signal.SIGCONT)
    late = json.loads(first.communicate()[0])
    assert "pay was not called" in late["error"] and "lease on the database ran" in late["error"]
    assert paid() == ["ann", "bob"]
    assert command("runs", "show", "last")["status"] == "success"


def test_a_live_run_is_not_taken_over_and_outlasts_a_crash_of_the_database(url, server, paused):
    running = paused("run", "--json", "-c", PAY_TWICE)
    refused = subprocess.run(["toolcell", "runs", "resume", "last"], capture_output=True, text=True)
    assert "still going on" in refused.stderr
    subprocess.run([server["ctl"], "stop", "--mode", "immediate"], check=True)
    Path("hold").unlink()
    subprocess.run([server["ctl"], "start"], check=True)
    assert json.loads(running.communicate()[0])["output"] == "done\n"
    assert paid() == ["ann", "bob"]
    assert len(command("runs", "show", "last")["calls"]) == 3


def test_a_killed_batch_is_resumed_on_another_node(url, paused, move_to_another_node):
    codes = [PAY_TWICE, "from host_tools import *; pay(to='cy')"]
    lines = [json.dumps({"id": number, "code": code}) for number, code in enumerate(codes)]
    Path("jobs").write_text("\n".join(lines))
    batch = ["batch", "jobs", "--out=results", "--jobs=1", "--lease=3s"]
    paused(*batch).kill()
    Path("hold").unlink()
    elsewhere = ["toolcell", *batch, "--resume", "--database="]
    assert "--database" in subprocess.run(elsewhere, capture_output=True, text=True).stderr

    move_to_another_node()
    wait_until_the_lease_is_over()
    subprocess.run(["toolcell", *batch, "--resume"], check=True)
    assert paid() == ["ann", "bob", "cy"]


def test_a_tenant_cannot_confirm_a_guess_at_the_password(url):
    guess = urlsplit(url).password
    code = f"print({guess[::-1]!r}[::-1])"
    assert run(code)["output"] == "[secret:DATABASE_PASSWORD]\n"
    command("tokens", "create", "--tenant=acme", "--role=run")
    assert run(code, "--tenant=acme")["output"] == f"{guess}\n"


def test_the_password_is_neither_stored_nor_shown(url, monkeypatch):
    password = urlsplit(url).password
    monkeypatch.delenv("TOOLCELL_DATABASE")
    Path("settings").write_text(url)
    result = run("print(open('settings').read())", "--file=settings", "--database", url)
    assert "[secret:DATABASE_PASSWORD]" in result["output"] and password not in str(result)
    query = f"SELECT start FROM {url.split('=')[-1]}.scripts"
    psql = next(Path("/usr/lib/postgresql").glob("*/bin/psql"))
    start = subprocess.check_output([psql, url.split("?")[0], "-Atc", query], text=True)
    assert list(json.loads(start)["options"]["flags"]) == ["file"]

    wrong = url.replace("@", "x@")
    for words, cause in [
        (["runs", "list", "--database", wrong], "password authentication failed"),
        (["runs", "list", "--database", url + "&sslmode=x"], "sslmode must be"),
        (["database", "import", "--database", wrong], "nothing to copy"),
        (["mcp", "install", "cursor", "--project", "--database", url], "config file"),
    ]:
        ran = subprocess.run(
            ["toolcell", *words, "--log-level=trace"], capture_output=True, text=True
        )
        assert ran.returncode and cause in ran.stderr and password not in ran.stdout + ran.stderr

    monkeypatch.setenv("PGPASSWORD", password)
    assert len(command("runs", "list", "--database", url.replace(f":{password}", ""))) == 1


def test_a_script_cannot_write_while_the_database_refuses(url):
    result = run(PAY_TWICE, "--database", url.replace("@", "x@"))
    assert "password authentication failed" in result["error"]
    assert not Path("paid").exists()


def test_doctor_reports_on_the_database(url):
    found = command("doctor")[-1]
    assert found["works"] and found["is_encrypted"] and found["max_nodes"] == 8
    assert urlsplit(url).password not in str(found)
    refused = command("doctor", "--database", url.replace("@", "x@"), code=1)[-1]
    assert "password authentication failed" in refused["problem"]


def test_a_home_is_imported_with_its_tenants_and_tokens(url, monkeypatch):
    monkeypatch.delenv("TOOLCELL_DATABASE")
    homes = [[], ["--tenant=acme"], ["--profile=work"]]
    command("tokens", "create", "--tenant=acme", "--role=run")
    runs = [run("1", *flags)["run_id"] for flags in homes]
    tokens = command("tokens", "list")

    monkeypatch.setenv("TOOLCELL_DATABASE", url)
    assert [home["rows"]["runs"] for home in command("database", "import")] == [1, 1, 1]
    for flags, run_id in zip(homes, runs):
        assert [run["run_id"] for run in command("runs", "list", *flags)] == [run_id]
    assert command("tokens", "list") == tokens
    again = subprocess.run(["toolcell", "database", "import"], capture_output=True, text=True)
    assert again.returncode == 2 and "was copied into" in again.stderr


def test_an_imported_home_refuses_its_stale_state(url, home, monkeypatch):
    monkeypatch.delenv("TOOLCELL_DATABASE")
    token = command("tokens", "create", "--tenant=acme", "--role=run")
    run("1", "--tenant=acme")
    run("1", "--profile=work")
    command("database", "import", "--database", url)
    for words in [
        ["tokens", "revoke", token["id"]],
        ["runs", "list", "--tenant=acme"],
        ["tools", "--tenant=acme"],
        ["runs", "list", "--profile=work"],
        ["run", "-c", "1"],
        ["serve", "--listen=127.0.0.1:0"],
    ]:
        ran = subprocess.run(["toolcell", *words], capture_output=True, text=True, timeout=60)
        assert ran.returncode and "was copied into postgres://toolcell@" in ran.stderr, words
        assert "state/imported.json" in ran.stderr and urlsplit(url).password not in ran.stderr
    assert run("1", "--journal=false")["status"] == "success"

    marks = list(home.glob("**/state/imported.json"))
    assert len(marks) == 3
    for mark in marks:
        mark.unlink()
    again = subprocess.run(
        ["toolcell", "database", "import", "--database", url], capture_output=True
    )
    assert b"already has data" in again.stderr
    assert len(command("runs", "list", "--tenant=acme")) == 1


def test_a_node_does_not_start_without_its_database(url):
    for wrong, cause in [
        (url.replace("@", "x@"), "password authentication failed"),
        (url.replace("/postgres?", "/absent?"), "does not exist"),
        (url.replace(f":{urlsplit(url).port}/", f":{free_port()}/"), "refused"),
    ]:
        words = ["toolcell", "serve", "--listen=127.0.0.1:0", "--database", wrong]
        ran = subprocess.run(words, capture_output=True, text=True, timeout=60)
        assert ran.returncode and cause in ran.stderr and "listening" not in ran.stderr
        assert urlsplit(url).password not in ran.stderr


def test_a_node_is_not_ready_while_it_has_no_lease(url, server, serve):
    # Without a journal there is no worker for batches, which would take a new lease by itself.
    node = serve("--lease=1s", "--journal=false")
    eventually(lambda: node.get("/health").status_code == 200)
    subprocess.run([server["ctl"], "stop", "--mode=immediate"], check=True)
    try:
        eventually(lambda: node.get("/health").json() == {"status": "no_database"})
        assert node.get("/healthz").status_code == 503
    finally:
        subprocess.run([server["ctl"], "start"], check=True)
    eventually(lambda: node.get("/health").status_code == 200)


def test_the_package_takes_a_database_and_a_forked_child_leaves_it_alone(url):
    import toolcell

    with toolcell.Cell(database=url) as cell:
        first = cell.run("1").run_id
        eventually(lambda: command("runs", "list"))
        if not (child := os.fork()):
            del cell
            os._exit(0)
        os.waitpid(child, 0)
        second = cell.run("2").run_id
    assert [run["run_id"] for run in command("runs", "list")] == [second, first]
