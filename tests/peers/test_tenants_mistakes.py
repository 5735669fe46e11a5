"""What an owner or a client is told after a slip with tenants and their tokens."""

import os
from pathlib import Path

import pytest
from conftest import command, paid
from jobs_support import toolcell
from tenants_rig import PAY, bank_of, execute, join, model_keys

SERVE = ["serve", "--listen=127.0.0.1:0"]


def refusal(*words, **variables):
    ran = toolcell(*words, env=os.environ | variables, timeout=60)
    assert ran.returncode == 2, ran.stderr
    return ran.stderr


def new_token():
    return command("tokens", "create", "--tenant=acme", "--role=run")["token"]


@pytest.mark.parametrize("variable", ["TOOLCELL_TOKEN", "TOOLCELL_APPROVAL_TOKEN"])
def test_a_stored_token_cannot_become_the_servers_own(serve, variable):
    token = new_token()
    said = refusal(*SERVE, **{variable: f" {token}\n"})
    assert f"{variable} holds a token from `toolcell tokens create`" in said and token not in said
    assert serve(token="toolcell_is-only-a-name").get("/v1/access").json()["tenant"] == "default"


def test_a_stored_token_cannot_become_a_peers(home, model):
    peer = f'[a2a_server.peers.ann]\ntoken = "{new_token()}"\n'
    (home / "config.toml").write_text(model_keys(model) + peer)
    assert "peers.ann: its token is from `toolcell tokens create`" in refusal(*SERVE, "--a2a")


def test_only_making_a_token_makes_a_tenant(home):
    command("tokens", "revoke", new_token())
    Path("job.py").write_text("1")
    job = ["jobs", "add", "--name=j", "--schedule=every 1h", "--script=job.py"]
    for words in [["runs", "list"], ["tools"], ["audit"], ["tokens", "list"], job, ["run", "-c1"]]:
        said = refusal(*words, "--tenant=amce")
        assert "there is no tenant amce (the tenants: default, acme)" in said
    assert "no tenant amce" in refusal("runs", "list", TOOLCELL_TENANT="amce")
    assert not (home / "tenants/amce").exists()
    for tenant in ["acme", "default"]:
        assert command("runs", "list", f"--tenant={tenant}") == []


def test_the_hint_for_a_tenants_run_works_as_it_is_printed(serve, home):
    (home / "config.toml").write_text(bank_of("acme"))
    server = serve()
    join(server, "rival")
    result = execute(join(server, "acme"), PAY)
    run_id = result["run_id"]
    assert f"`toolcell runs approve {run_id}`" in str(result)
    assert "add --tenant acme" in refusal("runs", "approve", run_id[-8:])
    assert "no such run" in refusal("runs", "approve", run_id, "--tenant=rival")
    assert command("runs", "approve", run_id)["status"] == "success"
    assert paid() == ["zoe"]
    assert "approval" in [entry["action"] for entry in command("audit", "--tenant=acme")]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('[tenants."*"]\nworkspace = "work/{tenent}"', "workspace has the placeholder {tenent}"),
        ('[tenants.acme]\nenv = ["WHO={Tenant}"]', "env has the placeholder {Tenant}"),
        ("[tenant.acme]\nwrite = true", "the table is called [tenants]"),
    ],
)
def test_a_misspelling_stops_the_server_at_its_start(home, config, cause):
    (home / "config.toml").write_text(config)
    assert cause in refusal(*SERVE)


def test_a_missing_secret_closes_only_its_tenant_and_names_the_file(serve, home):
    (home / "config.toml").write_text('[tenants.acme]\nsecret = ["CRM_TOKEN"]')
    server = serve()
    assert join(server, "acme").get("/v1/tools").status_code == 503
    assert server.get("/v1/tools").status_code == 200
    server.process.terminate()
    assert f"add CRM_TOKEN=VALUE to {home}/tenants/acme/.env" in server.process.stderr.read()


def test_a_wrong_or_revoked_token_is_called_that(serve):
    server = serve()
    acme = join(server, "acme")
    command("tokens", "revoke", acme.id)
    Path("jobs").write_text('{"id": 1, "code": "1"}\n')
    for token in [acme.token, "wrong"]:
        words = ["batch", "jobs", "--out=out", f"--server={server.base_url}"]
        [line] = refusal(*words, TOOLCELL_TOKEN=token).splitlines()
        assert "the token is not accepted" in line and "TOOLCELL_TOKEN" in line
    del server.headers["Authorization"]
    assert "send the server's token" in server.get("/v1/tools").json()["error"]


def test_an_unknown_parameter_is_named(serve):
    admin = join(serve(), "acme")
    for path in ["/v1/audit", "/v1/batches"]:
        answer = admin.get(path, params={"knd": "x"})
        assert answer.status_code == 400 and "knd" in answer.json()["error"]
