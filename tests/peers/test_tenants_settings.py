"""What a tenant gets of the owner's settings, what its own table grants it, and its quotas."""

import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import command, eventually, paid
from scripted_model import call, say, script, steps
from tenants_rig import PAY, bank_of, execute, join, model_keys, printed

LOOK = """
import os
print(sorted(os.listdir()), os.environ.get("PIN"), os.environ.get("REGION"), globals().get("city"))
"""
READ = "try: print(open({!r}).read())\nexcept OSError: print('refused')"


def tools(client):
    return {tool["name"] for tool in client.get("/v1/tools").json()["tools"]}


def test_a_tenant_gets_nothing_that_the_owner_has_granted(serve, bank, home, model, monkeypatch):
    Path("data").mkdir()
    Path("data/books").write_text("the owner's")
    Path("given").write_text("the owner's")
    monkeypatch.setenv("TOOLCELL_ENV", "REGION=eu")
    monkeypatch.setenv("OWNERS_PASSWORD", "plum-7731-pear")
    with open(home / "config.toml", "a") as config:
        config.write('[mcp.crm]\ncommand = "true"\n[http."127.0.0.1".headers]\nKey = "k-12345678"')
    grants = "--workspace=data --write --secret=PIN=90417 --var=city=Oslo --file=given --allow=pay"
    server = serve(*grants.split(), "--allow-host=127.0.0.1", "--allow-package=rich", *model.flags)
    acme = join(server, "acme")

    assert printed(server, LOOK) == "['books'] [secret:PIN] eu Oslo"
    assert printed(acme, LOOK) == "[] None None None"
    assert command("run", "--tenant=acme", "-c", LOOK)["output"] == "[] None None None\n"
    assert {"pay", "http_request"} <= tools(server) - tools(acme)
    assert "crm" in server.get("/v1/tools").text and "crm" not in acme.get("/v1/tools").text
    block = "# /// script\n# dependencies = ['rich']\n# ///\n"
    assert "--allow-package" in acme.post("/v1/execute", json={"code": block}).json()["error"]
    assert acme.post("/v1/conversations").status_code == 501
    # A mask would tell a tenant that its guess at one of the owner's secrets is right.
    guess = "print('plum-7731' + '-pear')"
    assert [printed(it, guess) for it in [server, acme]] == [
        "[secret:OWNERS_PASSWORD]",
        "plum-7731-pear",
    ]


def test_a_tenants_table_grants_it_its_own(serve, home, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-owners-key-1234")
    server = serve("--artifacts=kept")
    (home / "tenants/acme").mkdir(parents=True)
    (home / "tenants/acme/.env").write_text("PIN=55123")
    (home / "config.toml").write_text(
        '[tenants."*"]\nworkspace = "../work/{tenant}"\nwrite = true\n'
        f'[tenants.acme]\nsecret = ["PIN"]\n{model_keys(model)}{bank_of("acme")}\n'
        '[tenants.keyless]\nmodel = "gpt-6"'
    )
    acme, rival = join(server, "acme"), join(server, "rival")
    printed(acme, "open('ours', 'w').write('x')")
    assert printed(acme, LOOK) == "['ours'] [secret:PIN] None None"
    assert printed(rival, LOOK) == "[] None None None"
    assert Path("work/acme/ours").exists() and list(Path("kept").iterdir()) == []

    path = "/v1/conversations/" + acme.post("/v1/conversations").json()["id"]
    remember = steps(call("memory", entry="Plums."), say("Done."))
    assert acme.post(f"{path}/messages", json={"text": remember}).json()["answer"] == "Done."
    assert command("proposals", "list") == [] and not list(home.rglob("MEMORY.md"))
    command("proposals", "approve", "1", "--tenant=acme")
    assert list(home.rglob("MEMORY.md")) == [home / "tenants/acme/MEMORY.md"]
    assert command("audit", "--kind=decision")[-1]["action"] == "proposals.approve"
    refusal = join(server, "keyless").get("/v1/runs")
    assert refusal.status_code == 503 and "KEY" not in refusal.text

    # The owner's command goes on with a tenant's run under that tenant's settings.
    assert execute(acme, PAY + "\nopen('after', 'w')")["status"] == "pending_approval"
    assert command("runs", "list") == []
    assert command("runs", "approve", "last", "--tenant=acme")["status"] == "success"
    assert paid() == ["zoe"] and Path("work/acme/after").exists()


def test_the_owners_rules_and_limits_bind_a_tenant_and_its_bots(serve, home, model):
    Path("work").mkdir()
    Path("work/plans.txt").write_text("hidden")
    (home / "config.toml").write_text(
        'hide = ["plans.txt"]\ndeny = ["mail"]\n[tool.mail]\ncommand = ["true"]\n'
        '[[rule]]\naction = "deny"\ntool = "search_files"\n[effects.write_file]\napproval = true\n'
        '[tenants.acme]\nworkspace = "../work"\nwrite = true\ntimeout = "1h"\nmax_tool_calls = 5\n'
        'allow = ["search_files", "write_file", "mail"]\n[tenants.acme.tool.mail]\ncommand = ["true"]'
    )
    server = serve("--timeout=90", "--max-tool-calls=50", "--deny=patch")
    acme, plain = join(server, "acme"), join(server, "plain")
    assert printed(plain, "print(1)") == "1"
    assert printed(acme, READ.format("plans.txt")) == "refused"
    for denied in [
        "mail()",
        "search_files('x')",
        "patch(path='a', old_string='a', new_string='b')",
    ]:
        assert "has a rule" in execute(acme, f"from host_tools import *\n{denied}")["error"]
    assert execute(acme, "open('new', 'w').write('x')")["status"] == "pending_approval"
    for limits in [{"timeout": 91}, {"max_tool_calls": 6}]:
        assert acme.post("/v1/execute", json={"code": "1", **limits}).status_code == 403
    assert printed(acme, "print(1)", timeout=90, max_tool_calls=5) == "1"

    command("bots", "add", "ada", "--role=Helps", "--tenant=acme", "--timeout=1h", *model.flags)
    text = steps(script("from host_tools import *\nsearch_files('x')"))
    assert "has a rule" in acme.post("/v1/bots/ada/messages", json={"text": text}).json()["answer"]
    assert "90" in str(model.requests[-1]["tools"])

    command("bots", "add", "bob", "--role=Reads", "--tenant=acme", "--workspace=work", *model.flags)
    text = steps(script(READ.format("plans.txt")))
    assert "refused" in acme.post("/v1/bots/bob/messages", json={"text": text}).json()["answer"]


def test_a_tenant_cannot_change_the_programs_of_the_owners_tools(serve, home):
    Path("work").mkdir()
    Path("work/deploy.sh").write_text("echo deployed")
    (home / "config.toml").write_text(
        f'[tool.deploy]\ncommand = ["sh", "{Path("work/deploy.sh").resolve()}"]\n'
        '[tenants.acme]\nworkspace = "../work"\nwrite = true\n'
    )
    acme = join(serve(), "acme")
    assert printed(acme, "print(open('other.sh', 'w').write('x'))") == "1"
    assert execute(acme, "open('deploy.sh', 'w').write('x')")["status"] == "error"
    assert Path("work/deploy.sh").read_text() == "echo deployed"


@pytest.mark.parametrize("backend", ["wasi", "local"])
def test_no_workspace_shows_another_tenants_state_or_files(serve, home, backend):
    Path("acme").mkdir()
    (home / "config.toml").write_text('[tenants.acme]\nworkspace = "../acme"\nwrite = true')
    Path("open.txt").write_text("open")
    server = serve("--workspace=.", f"--backend={backend}")
    acme = join(server, "acme")
    printed(acme, "open('ours', 'w').write('private')")
    assert printed(server, READ.format("open.txt")) == "open"
    for path in ["acme/ours", "home/tenants/acme/state/journal.db", "home/state/access.db"]:
        assert Path(path).exists() and printed(server, READ.format(path)) in ["refused", ""]
    for path in [Path("open.txt").absolute(), home / "state/access.db", "../open.txt"]:
        assert printed(acme, READ.format(str(path))) == "refused"
    # The running server's workspace would show a folder that is named only now.
    (home / "config.toml").write_text('[tenants.late]\nworkspace = "../late"')
    assert join(server, "late").get("/v1/runs").status_code == 503


def test_no_workspace_shows_anothers_file_of_events(serve, home):
    Path("work").mkdir()
    for name in ["owner.jsonl", "beta.jsonl", "open.txt"]:
        Path("work", name).write_text(name)
    (home / "config.toml").write_text(
        'events = "../work/owner.jsonl"\n'
        '[tenants.acme]\nworkspace = "../work"\n'
        '[tenants.beta]\nevents = "../work/beta.jsonl"'
    )
    acme = join(serve(), "acme")
    assert printed(acme, READ.format("open.txt")) == "open.txt"
    for name in ["owner.jsonl", "beta.jsonl"]:
        assert printed(acme, READ.format(name)) in ["refused", ""]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[tenants.Acme]", "small letters"),
        ("[tenants.default]", "the file's own"),
        ("[tenants.acme]\ntimeot = 1", '[tenants.acme]: there is no setting "timeot"'),
        ('[tenants.acme]\nlisten = "127.0.0.1:0"', "whole server"),
        ('workspace = "."\n[tenants."*"]\nworkspace = "{tenant}"', "folders of all tenants"),
    ],
)
def test_a_mistake_in_a_tenants_table_stops_the_server(home, config, cause):
    (home / "config.toml").write_text(config)
    ran = subprocess.run(
        ["toolcell", "serve", "--listen=127.0.0.1:0"], capture_output=True, text=True
    )
    assert ran.returncode == 2 and cause in ran.stderr


def test_a_tenants_jobs_run_without_a_request(serve, home):
    Path("work").mkdir()
    Path("job.py").write_text("open('ran', 'w').write('x')")
    (home / "config.toml").write_text('[tenants.acme]\nworkspace = "../work"\nwrite = true')
    command("tokens", "create", "--tenant=acme", "--role=run")
    command("jobs", "add", "--tenant=acme", "--name=j", "--schedule=in 1s", "--script=job.py")
    assert command("jobs", "list") == []
    serve()
    eventually(Path("work/ran").exists)


def test_a_change_of_the_owners_config_narrows_a_tenants_job(serve, home):
    def has_run(status):
        runs = command("jobs", "show", "j", "--tenant=acme")["runs"]
        return any(run["status"] == status for run in runs)

    Path("work").mkdir()
    Path("job.py").write_text("open('ran', 'w').write('x')")
    table = '[tenants.acme]\nworkspace = "../work"\n'
    (home / "config.toml").write_text(table + "write = true")
    command("tokens", "create", "--tenant=acme", "--role=run")
    command("jobs", "add", "--tenant=acme", "--name=j", "--schedule=every 1s", "--script=job.py")
    serve()
    eventually(lambda: has_run("ok"))
    (home / "config.toml").write_text(table)
    eventually(lambda: has_run("failed"))

    (home / "config.toml").write_text("timeout = [")
    assert command("jobs", "pause", "j", "--tenant=acme")["state"] == "paused"


def test_a_full_queue_and_spinning_scripts_leave_room_for_another_tenant(serve, home):
    (home / "config.toml").write_text("[tenants.flood]\nqueue = 3\nmax_sessions = 1")
    server = serve("--jobs=3")
    flood, calm = join(server, "flood"), join(server, "calm")
    printed(calm, "1"), printed(flood, "1", session="only")
    assert flood.post("/v1/execute", json={"code": "1", "session": "more"}).status_code == 429

    def states():
        return sorted(it["state"] for it in flood.get("/v1/runs").json()["runs"])

    with ThreadPoolExecutor(6) as pool:
        spinning = [pool.submit(execute, flood, "while True: pass") for _ in range(6)]
        eventually(lambda: states() == ["finished", *["queued"] * 4, *["running"] * 2])
        assert flood.post("/v1/execute", json={"code": "1"}).status_code == 429
        assert [printed(it, "print(1)") for it in [calm, server]] == ["1", "1"]
        assert not any(it.done() for it in spinning)
        for run in flood.get("/v1/runs").json()["runs"]:
            flood.post(f"/v1/runs/{run['run_id']}/cancel")
    assert states() == ["finished"] * 7


def test_a_thousand_clients_that_connect_at_once_are_all_answered(serve):
    server = serve()
    token = join(server, "acme").token
    clients = [
        socket.create_connection((server.base_url.host, server.base_url.port), 60)
        for _ in range(1000)
    ]
    request = f"GET /v1/access HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n"
    for client in clients:
        client.sendall(request.encode())
    for client in clients:
        with client:
            assert client.recv(4096).startswith(b"HTTP/1.1 200")


def test_a_run_resumes_on_a_server_that_only_stores_runs_otherwise(serve, bank):
    first = serve("--keep-runs=9d")
    result = execute(first, PAY)
    for flags, status in [(["--timeout=7"], 409), (["--journal-size=1GiB", "--jobs=2"], 200)]:
        assert serve(*flags).post(f"/v1/runs/{result['run_id']}/resume").status_code == status
