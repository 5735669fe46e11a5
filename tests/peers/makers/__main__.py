"""Starts the stand-ins, prints their two ports, and serves until stdin closes."""

import asyncio
import socket
import sys

from aiohttp import web

from makers import cloud, daytona_api, e2b_api, modal_api, vercel_api


@web.middleware
async def faults(request, handler):
    try:
        return await handler(request)
    except cloud.Refused as refusal:
        said = {"code": refusal.status, "message": refusal.message}
        if request.path.startswith("/daytona"):
            said["code"] = {401: "UNAUTHORIZED", 429: "LIMIT_EXCEEDED"}.get(refusal.status, "OTHER")
        body = {"error": said} if request.path.startswith("/vercel") else said
        return web.json_response(body, status=refusal.status)
    except cloud.AnswerLost:
        request.transport.abort()
        return web.Response()


async def control(request):
    account = cloud.accounts[request.match_info["key"]]
    account.faults.update(await request.json())
    return web.json_response(account.describe())


async def main():
    app = web.Application(middlewares=[faults], client_max_size=1 << 20)
    app.router.add_post("/control/{key}", control)
    for api in daytona_api, e2b_api, vercel_api:
        app.add_routes(api.routes)
    runner = web.AppRunner(app, shutdown_timeout=0)
    await runner.setup()
    http, grpc = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
    await web.SockSite(runner, http).start()
    await modal_api.serve(grpc)
    print(http.getsockname()[1], grpc.getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())
