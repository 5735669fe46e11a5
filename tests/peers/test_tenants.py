"""No tenant reaches another's data, by any route that the OpenAPI file or the router has."""

import json
import re
from pathlib import Path

import pytest
import test_page
from a2a_peer import Peer, state
from bots_rig import OWNER
from conftest import HERE, command, eventually
from playwright.sync_api import expect
from scripted_model import say, script, steps
from tenants_rig import PAY, bank_of, execute, join, mcp_session, model_keys, printed, rpc

page = test_page.page
SERVER = HERE.parent.parent / "host/server"
SPEC = json.loads((SERVER / "openapi.json").read_text())
OPERATIONS = [(method, route) for route, item in SPEC["paths"].items() for method in item]
BOTS = ["private-ada", "private-bob"]
PAYMENT = steps(script(PAY))


class Things:
    """Makes one tenant's objects. Each method returns a request's path parameters and options."""

    def __init__(self, api, model, home):
        self.api, self.model, self.home, self.count = api, model, home, 0

    def new_name(self):
        self.count += 1
        return f"private{self.count}"

    def run(self, code="open('/mnt/data/a.txt', 'w').write('private')", **fields):
        return {"id": execute(self.api, code, **fields)["run_id"], "path": "a.txt"}, {}

    def dry_run(self):
        return self.run(f"open('{self.new_name()}', 'w').write('x')", dry_run=True)

    def pending_run(self):
        result = execute(self.api, PAY)
        return {"id": result["run_id"]}, {"json": {"digest": result["approval"]["digest"]}}

    def stopped_run(self):
        return self.pending_run()[0], {}

    def session(self, **options):
        printed(self.api, "kept = 1", session=(name := self.new_name()))
        return {"name": name}, options

    def fork(self):
        code, name = f"open('{self.new_name()}', 'w').write('x')", self.new_name()
        printed(self.api, code, session=name, fork_from=self.session()[0]["name"])
        return {"name": name}, {}

    def batch(self, **options):
        job = {"id": 1, "code": "open('/mnt/data/a.txt', 'w').write('private')"}
        path = "/v1/batches/" + (name := self.new_name())
        assert self.api.post("/v1/batches", json={"id": name, "jobs": [job]}).is_success
        eventually(lambda: self.api.get(path).json()["state"] == "finished")
        return {"id": name}, options

    def open_batch(self):
        first = {"id": self.new_name(), "jobs": [{"id": 1, "code": "1"}], "more": True}
        assert self.api.post("/v1/batches", json=first).is_success
        return {"id": first["id"]}, {"json": {"first": 1, "jobs": [{"id": 2, "code": "2"}]}}

    def conversation(self, text=None, **options):
        path = "/v1/conversations/" + (name := self.api.post("/v1/conversations").json()["id"])
        outcome = self.api.post(f"{path}/messages", json={"text": text or "private"}).json()
        if outcome.get("approval"):
            options.setdefault("json", {"digest": outcome["approval"]["digest"]})
        return {"id": name, "task": self.api.get(path).json()["tasks"][0]["id"]}, options

    def room(self, **options):
        if not (bots := self.home / "tenants/acme/profiles").exists():
            for name in BOTS:
                command("bots", "add", name, "--role=Pays", "--tenant=acme", *self.model.flags)
                with open(bots / name / "config.toml", "a") as config:
                    config.write((HERE.parent / "suite/bank.toml").read_text())
            command("bots", "rooms", "add", "private", *BOTS, "--tenant=acme")
        return {"bot": BOTS[0], "room": "private"}, options

    def asking_bot(self):
        names, _ = self.room()
        outcome = self.api.post("/v1/bots/private-ada/messages", json={"text": PAYMENT}).json()
        return names, {"json": {"digest": outcome["approval"]["digest"]}}

    def asking_member(self):
        self.model.meanings = {"Please pay.": PAYMENT}
        command("bots", "rooms", "add", room := self.new_name(), *BOTS, "--tenant=acme")
        self.api.post(f"/v1/rooms/{room}/posts", json={"text": "Please pay."})
        asked = eventually(lambda: self.api.get(f"/v1/rooms/{room}").json()["approvals"])
        bot, question = asked.popitem()
        return {"bot": bot, "room": room}, {"json": {"digest": question["digest"]}}


TEXT = {"text": "Hello."}
# For each operation with a parameter in its path, what makes an object for which it succeeds.
FIXTURES = {
    "get /v1/tools/{name}": lambda _: ({"name": "refund"}, {}),
    "delete /v1/sessions/{name}": Things.session,
    "post /v1/sessions/{name}/fork": lambda it: it.session(json={"as": it.new_name()}),
    "post /v1/sessions/{name}/apply": Things.fork,
    "get /v1/sessions/{name}/snapshot": Things.session,
    "get /v1/runs/{id}": Things.run,
    "get /v1/runs/{id}/diff": Things.dry_run,
    "get /v1/runs/{id}/files/{path}": Things.run,
    "post /v1/runs/{id}/cancel": Things.run,
    "post /v1/runs/{id}/approve": Things.pending_run,
    "post /v1/runs/{id}/deny": Things.pending_run,
    "post /v1/runs/{id}/resume": Things.stopped_run,
    "post /v1/runs/{id}/apply": Things.dry_run,
    "post /v1/runs/{id}/undo": lambda it: it.run("open('undone', 'w').write('x')"),
    "get /v1/batches/{id}": Things.batch,
    "delete /v1/batches/{id}": Things.batch,
    "post /v1/batches/{id}/jobs": Things.open_batch,
    "get /v1/batches/{id}/results": Things.batch,
    "get /v1/batches/{id}/file": lambda it: it.batch(params={"job": "1", "path": "a.txt"}),
    "post /v1/batches/{id}/cancel": Things.batch,
    "post /v1/batches/{id}/resume": Things.batch,
    "get /v1/conversations/{id}": Things.conversation,
    "post /v1/conversations/{id}/messages": lambda it: it.conversation(json=TEXT),
    "get /v1/conversations/{id}/tasks/{task}": Things.conversation,
    "get /v1/conversations/{id}/events": Things.conversation,
    "get /v1/conversations/{id}/trace": Things.conversation,
    "post /v1/conversations/{id}/cancel": Things.conversation,
    "post /v1/conversations/{id}/approve": lambda it: it.conversation(PAYMENT),
    "post /v1/conversations/{id}/deny": lambda it: it.conversation(PAYMENT),
    "post /v1/conversations/{id}/resume": lambda it: it.conversation(PAYMENT, json={}),
    "get /v1/bots/{bot}": Things.room,
    "post /v1/bots/{bot}/messages": lambda it: it.room(json=TEXT),
    "post /v1/bots/{bot}/compress": Things.room,
    "post /v1/bots/{bot}/cancel": Things.room,
    "post /v1/bots/{bot}/approve": Things.asking_bot,
    "post /v1/bots/{bot}/deny": Things.asking_bot,
    "get /v1/rooms/{room}": Things.room,
    "post /v1/rooms/{room}/posts": lambda it: it.room(json=TEXT),
    "post /v1/rooms/{room}/members/{bot}/approve": Things.asking_member,
    "post /v1/rooms/{room}/members/{bot}/deny": Things.asking_member,
}
# This operation makes what its path names, and has a test of its own.
CREATES = "put /v1/sessions/{name}/snapshot"


@pytest.fixture
def server(serve, model, home, monkeypatch):
    """A server whose tenant acme has the bank and a model. Its client has both of the owner's tokens."""
    monkeypatch.setenv("TOOLCELL_SESSION_KEY", "a long secret that all nodes share")
    model.usual_answer = "PASS"
    (home / "config.toml").write_text(
        f'[tenants.acme]\n{model_keys(model)}workspace = "../work/{{tenant}}"\nwrite = true\n'
        f"{bank_of('acme')}\n[tenants.rival]\n{model_keys(model)}"
        '[tenants.rival.a2a_server.peers.north]\ntoken = "north-token-1234"\n'
    )
    client = serve("--a2a", *model.flags)
    client.headers.update(OWNER)
    return client


def test_another_tenants_id_gets_404_and_no_list_shows_it(server, model, home):
    with_ids = [f"{method} {route}" for method, route in OPERATIONS if "{" in route]
    assert sorted(with_ids) == sorted([*FIXTURES, CREATES]), "each such route needs a fixture"
    things = Things(acme := join(server, "acme"), model, home)
    others = [server, join(server, "rival"), join(server, "without-a-model")]
    private = {"refund", "private"}
    for operation, make in FIXTURES.items():
        method, route = operation.split()
        names, options = make(things)
        path = route.format(**names)
        for other in others:
            answer = other.request(method, path, **options)
            assert answer.status_code == 404, (operation, answer.text)
        answer = acme.request(method, path, **options)
        assert answer.is_success, (operation, answer.text)
        private.add(names.get("id", "private"))

    lists = [route for method, route in OPERATIONS if method == "get" and "{" not in route]
    without_data = {"/v1/access", "/health", "/healthz", "/metrics", "/openapi.json"}
    for route in set(lists) - without_data:
        assert any(word in acme.get(route).text for word in private), route
        for other in others:
            # A tenant's log has the ids that its own refused requests have named.
            text = other.get(route, params={"kind": "activity"}).text
            assert [word for word in private if word in text] == [], route
    assert 'toolcell_runs_total{status="success"}' in acme.get("/metrics").text
    assert all("toolcell_runs_total{" not in other.get("/metrics").text for other in others)
    for short in ["last", execute(acme, "1")["run_id"][:8]]:
        assert [it.get(f"/v1/runs/{short}").status_code for it in others] == [404] * 3
    assert acme.get("/v1/runs/last").status_code == 200


def test_the_router_has_exactly_the_routes_of_the_openapi_file(serve):
    api = serve()
    api.headers.update(OWNER)
    source = "".join(file.read_text() for file in (SERVER / "src").rglob("*.rs"))
    assert not re.search(r"\.(nest|nest_service|route_service)\(", source)
    given = set(re.findall(r"\.route\(\s*([^,]+),", source))
    # `path` is a file of the page, which holds no data.
    assert {it for it in given if not it.startswith('"')} == {"run_code::PATH", "path"}
    routes = {it.strip('"').replace("*", "") for it in given if it.startswith('"')} | {"/run_code"}
    assert routes == set(SPEC["paths"])
    for route in routes - {"/mcp"}:
        allowed = api.request("TRACE", re.sub("[{}]", "", route)).headers["allow"]
        assert set(allowed.lower().split(",")) - {"head"} == set(SPEC["paths"][route]), route


def test_sessions_snapshots_saved_output_and_standing_approvals_are_a_tenants_own(serve, home):
    (home / "config.toml").write_text(bank_of('"*"'))
    server = serve()
    acme, rival = join(server, "acme"), join(server, "rival")
    printed(acme, "secret = 7", session="s")
    assert printed(rival, "print('secret' in dir())", session="s") == "False"
    assert printed(acme, "print(secret)", session="s") == "7"

    hint = execute(acme, "print(*range(100_000))")["hint"]
    read = "import host_tools\n" + re.search(r"host_tools.read_output\(.*?\)", hint)[0]
    assert [execute(it, read)["status"] for it in [acme, rival, server]] == ["success"] + [
        "error"
    ] * 2

    digest = execute(acme, PAY)["approval"]["digest"]
    acme.post("/v1/runs/last/approve", json={"digest": digest, "for": "always"})
    assert [execute(it, PAY)["status"] for it in [acme, rival]] == ["success", "pending_approval"]


def test_a_snapshot_is_refused_by_another_tenant_even_under_a_shared_key(server):
    acme, rival = join(server, "acme"), join(server, "rival")
    printed(acme, "secret = 7", session="s")
    snapshot = acme.get("/v1/sessions/s/snapshot").content
    for other in [rival, server]:
        assert "signature" in other.put("/v1/sessions/s/snapshot", content=snapshot).json()["error"]
    assert acme.put("/v1/sessions/copy/snapshot", content=snapshot).is_success


def test_mcp_has_each_tenants_own_sessions_tools_and_files(server):
    acme, rival = join(server, "acme"), join(server, "rival")
    sessions = {client: mcp_session(client) for client in [acme, rival, server]}
    for other in [rival, server, join(server, "acme", "run")]:
        assert other.post("/mcp", json=rpc("tools/list"), headers=sessions[acme]).status_code == 404

    def ask(client, method, **params):
        return client.post("/mcp", json=rpc(method, **params), headers=sessions[client]).text

    code = "open('/mnt/data/a.txt', 'w').write('private')"
    ran = ask(acme, "tools/call", name="execute_code", arguments={"code": code})
    uri = "toolcell://runs/{}/files/a.txt".format(re.search(r'"run_id":"(.*?)"', ran)[1])
    for client in sessions:
        assert ("cHJpdmF0ZQ==" in ask(client, "resources/read", uri=uri)) == (client is acme)
        assert ("refund" in ask(client, "tools/list")) == (client is acme)


def test_a2a_has_each_tenants_own_tasks_and_peers(server):
    def peer_of(client):
        peer = Peer(client)
        peer.headers["Authorization"] = client.headers["Authorization"]
        return peer

    acme, rival = peer_of(join(server, "acme", "run")), peer_of(join(server, "rival", "run"))
    task = acme.send(steps(say("Private.")))
    assert state(acme.call("GetTask", id=task["id"])) == "COMPLETED"
    for other in [rival, Peer(server), Peer(server, "north")]:
        for method in ["GetTask", "CancelTask", "SubscribeToTask"]:
            assert other.error(method, id=task["id"])[0] == -32001
        assert other.call("ListTasks")["tasks"] == []
    assert peer_of(join(server, "acme", "approve")).post("ListTasks", {}).status_code == 401
    assert peer_of(join(server, "without-a-model")).post("ListTasks", {}).status_code == 404
    Peer(server, "north").send(steps(say("For the rival.")))
    assert len(command("conversations", "list", "--tenant", "rival")) == 1
    assert command("conversations", "list") == []


def test_the_page_shows_only_the_tenant_that_is_signed_in(server, page):
    acme, rival = join(server, "acme", "admin", "--name", "Ada"), join(server, "rival", "run")
    run = execute(acme, f"# Private work\n{PAY}")["run_id"]
    page.goto(f"{server.base_url}/runs#token={rival.token}")
    expect(page.locator("#holder")).to_contain_text("(rival)")
    with page.expect_response(f"**/v1/runs/{run}") as shown:
        page.goto(f"{server.base_url}/runs#run={run}")
    assert shown.value.status == 404
    expect(page.get_by_text("Private work")).to_have_count(0)

    page.get_by_role("button", name="Add the other token").click()
    test_page.sign_in(page, acme.headers["Authorization"])
    expect(page.locator("#holder")).to_have_text("Ada (acme)")
    page.get_by_role("button", name="Approve", exact=False).first.click()
    eventually(Path("paid").exists)
