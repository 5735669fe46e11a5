"""Tokens of tenants, and clients that have them."""

import httpx2
from conftest import HERE, command

PAY = "from host_tools import pay\nprint(pay('zoe', 500))"


def bank_of(tenant):
    """Returns the bank's tools and rules as the tables of a tenant."""
    text = (HERE.parent / "suite/bank.toml").read_text()
    for table in ["[tool.", "[effects.", "[[rule"]:
        brackets = table.count("[")
        text = text.replace(table, f"{table[:brackets]}tenants.{tenant}.{table[brackets:]}")
    return text


def model_keys(model):
    return f'model = "m"\nbase_url = "{model.flags[-1]}"\n'


def join(server, tenant, role="admin", *flags):
    """Makes a token while the server runs, and returns a client that has it."""
    made = command("tokens", "create", "--tenant", tenant, "--role", role, *flags)
    headers = {"Authorization": f"Bearer {made['token']}"}
    client = httpx2.Client(base_url=server.base_url, headers=headers, timeout=120, trust_env=False)
    client.token, client.id = made["token"], made["id"]
    return client


def execute(client, code, **fields):
    answer = client.post("/v1/execute", json={"code": code, **fields})
    assert answer.status_code == 200, answer.text
    return answer.json()


def printed(client, code, **fields):
    result = execute(client, code, **fields)
    assert result["status"] == "success", result
    return result["output"].strip()


def mcp_session(client):
    """Opens a session of the older protocol, and returns the headers of its requests."""
    headers = {"Accept": "application/json, text/event-stream"}
    hello = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    params = {"protocolVersion": "2025-06-18", **hello}
    opened = client.post("/mcp", json=rpc("initialize", **params), headers=headers)
    headers["Mcp-Session-Id"] = opened.headers["mcp-session-id"]
    ready = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert client.post("/mcp", json=ready, headers=headers).status_code == 202
    return headers


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
