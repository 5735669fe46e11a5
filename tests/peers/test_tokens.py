"""Stored tokens, their roles and their revocation, and the audit log."""

import getpass
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import jsonschema
import pytest
import shared_rig
from bots_rig import OWNER
from conftest import APPROVER, command, eventually, paid
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult
from tenants_rig import PAY, bank_of, execute, join, mcp_session, model_keys, printed, rpc
from test_tenants import OPERATIONS, SPEC

database = shared_rig.database
SLEEP = "import time\nprint('up', flush=True)\ntime.sleep(200)"


def entries(client, **query):
    return client.get("/v1/audit", params=query).json()["entries"]


def told(log):
    return [(it["who"], it["action"], it["outcome"]) for it in log]


def test_a_token_is_shown_once_and_only_its_hash_is_stored(home):
    words = ["toolcell", "tokens", "create", "--tenant", "acme", "--role", "run"]
    token = subprocess.run(words, capture_output=True, text=True).stdout.strip()
    other = command("tokens", "create", "--role", "admin", "--name", "Ada")
    listed = command("tokens", "list")
    assert [(it["tenant"], it["role"]) for it in listed] == [("acme", "run"), ("default", "admin")]
    assert command("tokens", "list", "--tenant=default") == listed[1:]
    stored = b"".join(it.read_bytes() for it in home.rglob("*") if it.is_file())
    for text in [token, other["token"]]:
        assert text[-64:].encode() not in stored + json.dumps(listed).encode()
    assert command("tokens", "revoke", token)["revoked_at"]
    for mistake in [["revoke", "nothing"], ["create", "--role=run", "--tenant=../a"], ["create"]]:
        assert subprocess.run(["toolcell", "tokens", *mistake], capture_output=True).returncode == 2
    assert [it["action"] for it in command("audit", "--tenant=acme")] == [
        "tokens.create",
        "tokens.revoke",
    ]


def test_each_role_opens_the_routes_that_the_openapi_file_gives_it(serve):
    server = serve()
    clients = {role: join(server, "acme", role) for role in ["run", "approve", "admin"]}
    for method, route in OPERATIONS:
        needs = SPEC["paths"][route][method].get("security", SPEC["security"])
        schemes = {name for one in needs for name in one} or {"token", "approvalToken"}
        path = route.replace("{", "").replace("}", "")
        for role, opens in [("run", "token"), ("approve", "approvalToken"), ("admin", None)]:
            status = clients[role].request(method, path, json={}).status_code
            # A tenant without an agent refuses messages before it looks at the role.
            assert status == 501 or (status == 403) == (role != "admin" and opens not in schemes), (
                role,
                route,
                status,
            )
    for foreign in [OWNER, {"Toolcell-Approval-Token": join(server, "rival", "approve").token}]:
        assert "different tenants" in clients["run"].get("/v1/runs", headers=foreign).text
    both = {"Toolcell-Approval-Token": clients["approve"].token}
    assert clients["run"].get("/v1/audit", headers=both).status_code == 403


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_token_is_made_and_revoked_for_all_nodes_at_once(serve, engine, request):
    if engine == "postgres":
        request.getfixturevalue("database")
    nodes = [serve(), serve()]
    leaver, admin = join(nodes[0], "acme", "run", "--name=Lee"), join(nodes[1], "acme")
    session = mcp_session(leaver)

    def states():
        return [it["status"] for it in admin.get("/v1/runs").json()["runs"]]

    def until_closed(path, body, headers):
        try:
            answer = leaver.post(path, json=body, headers=headers)
        except httpx2.TransportError:
            return
        # An MCP session can end its stream just before the connection is closed.
        assert path == "/mcp" and '"result"' not in answer.text, answer.text

    with ThreadPoolExecutor(2) as pool:
        call = rpc("tools/call", name="execute_code", arguments={"code": SLEEP})
        streams = [
            pool.submit(until_closed, "/v1/execute", {"code": SLEEP, "stream": True}, {}),
            pool.submit(until_closed, "/mcp", call, session),
        ]
        eventually(lambda: states() == [None, None])
        assert leaver.get(nodes[1].base_url.join("/v1/runs")).status_code == 200
        command("tokens", "revoke", leaver.id)
        assert [leaver.get(it.base_url.join("/v1/runs")).status_code for it in nodes] == [401, 401]
        assert [it.result() for it in streams] == [None, None]
    eventually(lambda: states() == ["interrupted"] * 2)
    assert nodes[1].get("/v1/runs").json() == {"runs": []}
    eventually(lambda: told(entries(admin, kind="refusal")) == [("Lee", "runs.read", "401")] * 2)
    assert sorted(it["via"] for it in entries(admin) if it["action"] == "run") == ["http", "mcp"]


def test_the_log_says_who_did_and_approved_what(serve, home, model):
    (home / "config.toml").write_text(
        f'[tenants.acme]\n{model_keys(model)}workspace = "../{{tenant}}"\nwrite = true\n'
        f'secret = ["PIN=plum-7731-pear"]\n{bank_of("acme")}'
    )
    server = serve()
    bot, ada = (
        join(server, "acme", "run", "--name=Bot"),
        join(server, "acme", "approve", "--name=Ada"),
    )
    admin, rival = join(server, "acme"), join(server, "rival")
    question = execute(bot, PAY)["approval"]
    run, answer = question["run_id"], {"digest": question["digest"]}
    assert bot.post("/v1/runs/last/approve", json=answer).status_code == 403
    assert ada.post("/v1/runs/last/approve", json=answer).is_success
    assert admin.get(f"/v1/runs/{run}").json()["calls"][0]["approved_by"] == "Ada"
    assert ada.post("/v1/runs/last/undo", json={"dry_run": True}).is_success
    assert ada.post("/v1/runs/last/undo").is_success
    execute(bot, "open('a', 'w').write('plum-7731-pear')", dry_run=True)
    assert ada.post("/v1/runs/last/apply").is_success
    for name in ["plum-7731-pear", bot.token]:
        printed(bot, "1", session=name)
        assert bot.delete(f"/v1/sessions/{name}").is_success
    conversation = bot.post("/v1/conversations").json()["id"]
    bot.post(f"/v1/conversations/{conversation}/messages", json={"text": "A private word."})
    execute(bot, PAY)
    assert bot.post("/v1/runs/last/resume").is_success
    # Reading the log has the server write what it holds, before the command adds its own.
    entries(admin)
    command("runs", "deny", "last", "--tenant=acme")
    assert (
        httpx2.get(server.base_url.join(f"/v1/runs/{bot.token}"), trust_env=False).status_code
        == 401
    )

    log, user = entries(admin), getpass.getuser()
    schema = {
        "items": {"$ref": "#/components/schemas/AuditEntry"},
        "components": SPEC["components"],
    }
    jsonschema.validate(log, schema)
    assert told(log)[3:] == [
        ("Bot", "run", "started"),
        ("Bot", "runs.approve", "403"),
        ("Ada", "runs.approve", "200"),
        ("Ada", "approval", "once"),
        *[("Ada", "runs.undo", "200")] * 2,
        ("Bot", "run", "started"),
        ("Ada", "runs.apply", "200"),
        *[("Bot", "run", "started"), ("Bot", "sessions.delete", "204")] * 2,
        ("Bot", "conversations.create", "200"),
        ("Bot", "conversations.send", "started"),
        ("Bot", "run", "started"),
        ("Bot", "runs.resume", "200"),
        (f"{user} on the command line", "denial", "deny"),
    ]
    assert [it["object"] for it in log[3:9]] == [run, "last", run, run, run, run]
    assert log[6]["detail"] == {"tool": "pay", **answer} and log[5]["token"] == ada.id
    assert [it["kind"] for it in log[7:9]] == ["activity", "decision"]
    assert entries(admin, after=log[3]["id"], limit=2) == log[4:6]
    assert [it["action"] for it in entries(rival)] == ["tokens.create"]
    assert told(server.get("/v1/audit", headers=OWNER).json()["entries"]) == [
        (None, "runs.read", "401")
    ]
    whole = json.dumps(command("audit"))
    assert run in whole and not any(it in whole for it in ["plum", "private word", bot.token[-64:]])
    text = subprocess.run(["toolcell", "audit", "--kind=decision"], capture_output=True, text=True)
    assert f"acme  Ada  approval {run} once" in text.stdout


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_approval_over_mcp_has_its_holders_name(serve, home, mode):
    (home / "config.toml").write_text(bank_of("acme"))
    server = serve()
    admin = join(server, "acme", "admin", "--name=Ada")

    async def accept(*_):
        return ElicitResult(action="accept")

    for client, status in [(join(server, "acme", "run"), "pending_approval"), (admin, "success")]:
        http = httpx2.AsyncClient(headers=client.headers, timeout=120, trust_env=False)
        transport = streamable_http_client(str(server.base_url.join("/mcp")), http_client=http)
        async with Client(transport, mode=mode, elicitation_callback=accept) as mcp:
            ran = await mcp.call_tool("execute_code", {"code": PAY})
        assert ran.structured_content["status"] == status
    assert paid() == ["zoe"] and ("Ada", "approval", "once") in told(entries(admin))


def test_nothing_is_decided_while_the_log_cannot_be_written(serve, bank, home):
    (home / "state/access.db").mkdir(parents=True)
    server = serve()
    answer = {"digest": execute(server, PAY)["approval"]["digest"]}
    assert server.post("/v1/runs/last/approve", json=answer, headers=APPROVER).status_code == 503
    for action in ["approve", "undo"]:
        ran = subprocess.run(["toolcell", "runs", action, "last"], capture_output=True, text=True)
        assert ran.returncode != 0 and "audit log" in ran.stderr
    assert not Path("paid").exists()

    (home / "state/access.db").rmdir()
    assert server.post("/v1/runs/last/approve", json=answer, headers=APPROVER).is_success
    assert paid() == ["zoe"]
    assert [it["action"] for it in command("audit")] == ["run", *["runs.approve"] * 2, "approval"]
