"""E2B's API, and its sandboxes' envd, which speaks the Connect protocol with JSON."""

import base64
import json
from urllib.parse import parse_qsl, unquote

from aiohttp import web

from makers import cloud

routes = web.RouteTableDef()
TIME = "2027-01-01T00:00:00Z"


def account(request):
    return cloud.account(request.headers["X-API-Key"])


def sandbox_of(request):
    return cloud.sandboxes[request.match_info.get("id") or request.headers["E2b-Sandbox-Id"]]


def describe(sandbox):
    return {
        **{"sandboxID": sandbox.id, "templateID": sandbox.image, "clientID": "c"},
        **{"envdVersion": "9.0.0", "envdAccessToken": "of-the-sandbox", "metadata": sandbox.labels},
        **{"startedAt": TIME, "endAt": TIME, "cpuCount": 1, "memoryMB": 1, "diskSizeMB": 1},
        **{"pausedRetentionSeconds": None, "expiresAt": None},
        "state": "running" if sandbox.state == "running" else "paused",
    }


@routes.post("/e2b/v2/sandboxes")
async def create(request):
    body, owner = await request.json(), account(request)
    if owner.faults.get("has_fixed_size") and "memoryMB" in body:
        raise cloud.Refused(400, "this template has a fixed size")
    sandbox = await owner.create(
        body,
        request.headers["Idempotency-Key"],
        labels=body["metadata"],
        network=body["allow_internet_access"],
        lease=body["timeout"],
        memory_mib=body.get("memoryMB"),
        image=body["templateID"],
    )
    return web.json_response(describe(sandbox), status=201)


@routes.get("/e2b/v2/sandboxes")
async def search(request):
    labels = {unquote(name): unquote(value) for name, value in parse_qsl(request.query["metadata"])}
    return web.json_response([describe(sandbox) for sandbox in account(request).find(labels)])


@routes.delete("/e2b/sandboxes/{id}")
async def kill(request):
    sandbox_of(request).end("destroyed")
    return web.Response(status=204)


@routes.post("/e2b/sandboxes/{id}/pause")
async def pause(request):
    assert (await request.json())["memory"] is False
    sandbox_of(request).end("stopped")
    return web.Response(status=204)


@routes.post("/e2b/v2/sandboxes/{id}/connect")
async def resume(request):
    sandbox = sandbox_of(request)
    sandbox.state, sandbox.lease = "running", (await request.json())["timeout"]
    return web.json_response(describe(sandbox), status=201)


@routes.post("/e2b/sandboxes/{id}/timeout")
async def renew(request):
    sandbox = sandbox_of(request)
    sandbox.lease, sandbox.renewals = (await request.json())["timeout"], sandbox.renewals + 1
    return web.Response(status=204)


@routes.put("/e2b/sandboxes/{id}/network")
async def network(request):
    sandbox_of(request).network = (await request.json())["allow_internet_access"]
    return web.Response(status=204)


@routes.get("/e2b/envd/health")
async def health(request):
    return web.Response(status=204 if sandbox_of(request).state == "running" else 502)


@routes.post("/e2b/envd/process.Process/Start")
async def start(request):
    body, sandbox = json.loads((await request.read())[5:]), sandbox_of(request)
    assert body["stdin"] and "Connect-Timeout-Ms" not in request.headers
    user = base64.b64decode(request.headers["Authorization"].split()[1]).decode().rstrip(":")
    await sandbox.start([body["process"]["cmd"], *body["process"]["args"]], user)
    response = web.StreamResponse(headers={"Content-Type": "application/connect+json"})
    await response.prepare(request)

    async def send(message, flags=0):
        data = json.dumps(message).encode()
        await response.write(bytes([flags]) + len(data).to_bytes(4, "big") + data)

    await send({"event": {"start": {"pid": 7}}})
    async for _, channel, data in sandbox.process.follow():
        await send({"event": {"data": {channel: base64.b64encode(data).decode()}}})
    await send({"event": {"end": {"exitCode": sandbox.process.ended.result(), "exited": True}}})
    await send({}, flags=2)
    return response


@routes.post("/e2b/envd/process.Process/SendInput")
async def write(request):
    data = base64.b64decode((await request.json())["input"]["stdin"])
    await sandbox_of(request).process.write(data)
    return web.json_response({})
