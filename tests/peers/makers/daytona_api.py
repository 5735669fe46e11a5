"""Daytona's API and its sandboxes' toolbox: JSON, with a process's log as server-sent events."""

import base64
import json

from aiohttp import web

from makers import cloud

routes = web.RouteTableDef()
TIME = "2027-01-01T00:00:00Z"


def account(request):
    return cloud.account(request.headers["Authorization"].removeprefix("Bearer "))


def sandbox_of(request):
    sandbox = cloud.sandboxes[request.match_info["id"]]
    if sandbox.state == "destroyed":
        raise cloud.Refused(404, "no such sandbox")
    return sandbox


def detail(request, sandbox):
    return {
        "id": sandbox.id,
        "name": sandbox.request["name"],
        "class": "linux",
        "status": "deleted" if sandbox.state == "destroyed" else sandbox.state,
        "labels": sandbox.labels,
        "persistent": sandbox.request["persistent"],
        "toolbox_proxy_url": f"{request.url.origin()}/daytona/toolbox",
        "region_id": "here",
        "port_map": [],
        **dict.fromkeys(["cores_max", "cpu", "disk_mib", "memory_mib"], 1),
    }


@routes.post("/daytona/images")
async def pull(request):
    body = await request.json()
    account(request).images[body["name"]] = body["source"]
    return web.json_response({"id": "img_1", "status": "ready"})


@routes.get("/daytona/images/{id}")
async def image(request):
    flags = ["anonymous", "default", "deprecated", "format_outdated", "platform"]
    return web.json_response(
        {
            **{"id": "img_1", "status": "ready", "class": "linux", "origin": "import"},
            **{"region_id": "here", "region_ids": [], "retention": "permanent"},
            **{"format_version": 1, "created_at": TIME, "updated_at": TIME},
            **dict.fromkeys(flags, False),
        }
    )


@routes.post("/daytona/sandboxes")
async def create(request):
    body, owner = await request.json(), account(request)
    sandbox = await owner.create(
        body,
        request.headers["Idempotency-Key"] + body["labels"]["toolcell-id"],
        labels=body["labels"],
        network=not body["network_policy"]["block_all"],
        lease=body["lifecycle_policy"]["timeout_seconds"],
        memory_mib=body["memory_max_mib"],
        image=json.dumps(owner.images.get(body["image"], body["image"])),
    )
    return web.json_response({**detail(request, sandbox), "status": "creating"})


@routes.get("/daytona/sandboxes/search")
async def search(request):
    found = [
        detail(request, it) for it in account(request).find(json.loads(request.query["labels"]))
    ]
    return web.json_response({"sandboxes": found, "total": len(found), "total_relation": "eq"})


@routes.get("/daytona/sandboxes/batch-wait")
async def wait(request):
    waited_for = [cloud.sandboxes[id] for id in request.query["ids"].split(",")]
    return web.json_response({"sandboxes": [detail(request, sandbox) for sandbox in waited_for]})


@routes.get("/daytona/sandboxes/{id}")
async def get(request):
    return web.json_response(detail(request, sandbox_of(request)))


@routes.delete("/daytona/sandboxes/{id}")
async def delete(request):
    sandbox_of(request).end("destroyed")
    return web.json_response({})


@routes.post("/daytona/sandboxes/{id}/stop")
async def stop(request):
    sandbox_of(request).end("stopped")
    return web.json_response({})


@routes.post("/daytona/sandboxes/{id}/start")
async def start(request):
    sandbox_of(request).state = "running"
    return web.json_response({})


@routes.patch("/daytona/sandboxes/{id}/lifecycle-policy")
async def renew(request):
    sandbox, body = sandbox_of(request), await request.json()
    sandbox.lease, sandbox.renewals = body["timeout_seconds"], sandbox.renewals + 1
    policy = {**body, "wake_on_request": False}
    return web.json_response({"id": sandbox.id, "lifecycle_policy": policy})


@routes.route("*", "/daytona/sandboxes/{id}/network-policy")
async def network(request):
    if request.method == "PUT":
        sandbox_of(request).network = not (await request.json())["block_all"]
    return web.json_response({"desired": None, "desired_revision": 1}, headers={"ETag": '"1"'})


@routes.post("/daytona/sandboxes/{id}/access-token")
async def access_token(request):
    return web.json_response(
        {
            "access_token": "of-the-sandbox",
            "token_type": "Bearer",
            "operations": [],
            "expires_at": "2999-01-01T00:00:00Z",
        }
    )


@routes.post("/daytona/toolbox/{id}/processes")
async def start_process(request):
    body = await request.json()
    assert body["stdin"] in ("open", "pipe"), body
    await sandbox_of(request).start(body["argv"], body["user"])
    return web.json_response(
        {"id": "p1", "kind": "exec", "state": "running", "stdin": body["stdin"], "cwd": "/"}
        | {"createdAt": TIME, "keepLogs": "on_exit_ttl", "truncatedHead": False}
    )


@routes.post("/daytona/toolbox/{id}/processes/p1/stdin")
async def write(request):
    await sandbox_of(request).process.write(base64.b64decode((await request.json())["data"]))
    return web.Response(status=204)


@routes.get("/daytona/toolbox/{id}/processes/p1/logs")
async def logs(request):
    process = sandbox_of(request).process
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    async for number, channel, data in process.follow(int(request.query.get("cursor", 0))):
        frame = {"cursor": str(number + 1), "channel": channel, "data": data.decode()}
        frame.update(encoding="text", seq=number, timestamp=1)
        await response.write(f"event: log\ndata: {json.dumps(frame)}\n\n".encode())
    await response.write(b'event: eof\ndata: {"cursor": "end"}\n\n')
    return response
