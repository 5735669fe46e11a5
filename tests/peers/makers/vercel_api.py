"""Vercel's API: JSON, with a command's log as lines of JSON. A sandbox is found by its name."""

import base64
import json

from aiohttp import web

from makers import cloud

routes = web.RouteTableDef()
SESSION = "/vercel/v2/sandboxes/sessions/{id}"
COMMAND = {"id": "c1", "name": "sh", "args": [], "cwd": "/", "startedAt": 1}


def account(request):
    # The SDK adds the name of a coding agent to this header, unless its telemetry is off.
    assert "agent/" not in request.headers["User-Agent"]
    return cloud.account(request.headers["Authorization"].removeprefix("Bearer "))


def sandbox_of(request):
    if "id" in request.match_info:
        return cloud.sandboxes[request.match_info["id"]]
    for sandbox in account(request).sandboxes:
        if sandbox.request["name"] == request.match_info["name"] and sandbox.state != "destroyed":
            return sandbox
    raise cloud.Refused(404, "no such sandbox")


def describe(sandbox):
    status = "running" if sandbox.state == "running" else "stopped"
    named = {"name": sandbox.request["name"], "currentSessionId": sandbox.id, "status": status}
    session = {"id": sandbox.id, "status": status, "timeout": sandbox.lease * 1000}
    return {"sandbox": {**named, "tags": sandbox.labels}, "session": session}


def has_network(policy):
    return {"deny-all": False, "allow-all": True}[policy["mode"]]


@routes.post("/vercel/v3/sandboxes")
async def create(request):
    body = await request.json()
    sandbox = await account(request).create(
        body,
        body["tags"]["toolcell-id"],
        labels=body["tags"],
        network=has_network(body["networkPolicy"]),
        lease=body["timeout"] // 1000,
        memory_mib=body["resources"]["memory"],
        image=body.get("image"),
    )
    return web.json_response(describe(sandbox))


@routes.get("/vercel/v2/sandboxes")
async def search(request):
    found = account(request).find(dict([request.query["tags"].split(":")]))
    return web.json_response({"sandboxes": [describe(sandbox)["sandbox"] for sandbox in found]})


@routes.get("/vercel/v2/sandboxes/{name}")
async def get(request):
    sandbox = sandbox_of(request)
    if request.query["resume"] == "true":
        sandbox.state = "running"
    return web.json_response(describe(sandbox))


@routes.patch("/vercel/v2/sandboxes/{name}")
async def update(request):
    sandbox, body = sandbox_of(request), await request.json()
    sandbox.network, sandbox.lease = has_network(body["networkPolicy"]), body["timeout"] // 1000
    return web.json_response(describe(sandbox))


@routes.delete("/vercel/v2/sandboxes/{name}")
async def destroy(request):
    sandbox = sandbox_of(request)
    sandbox.end("destroyed")
    return web.json_response(describe(sandbox))


@routes.post(f"{SESSION}/stop")
async def stop(request):
    sandbox = sandbox_of(request)
    if sandbox.state != "running":
        raise cloud.Refused(410, "the session has stopped")
    sandbox.end("stopped")
    return web.json_response(describe(sandbox))


@routes.post(f"{SESSION}/extend-timeout")
async def renew(request):
    sandbox = sandbox_of(request)
    assert (await request.json())["duration"] >= 1000
    sandbox.renewals += 1
    return web.json_response(describe(sandbox))


@routes.post(f"{SESSION}/cmd")
async def start(request):
    sandbox, body = sandbox_of(request), await request.json()
    assert body["attachStdin"]
    await sandbox.start([body["command"], *body["args"]], "root" if body["sudo"] else "user")
    return web.json_response({"command": {**COMMAND, "sessionId": sandbox.id}})


@routes.post(f"{SESSION}/cmd/c1/stdin")
async def write(request):
    sandbox, body = sandbox_of(request), await request.json()
    await sandbox.process.write(base64.b64decode(body.get("data", "")), body.get("offset"))
    command = {**COMMAND, "sessionId": sandbox.id}
    return web.json_response({"command": command, "bytesWritten": sandbox.process.bytes_written})


@routes.get(f"{SESSION}/cmd/c1/logs")
async def logs(request):
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    await response.prepare(request)
    async for _, channel, data in sandbox_of(request).process.follow():
        await response.write(
            json.dumps({"stream": channel, "data": data.decode()}).encode() + b"\n"
        )
    return response
