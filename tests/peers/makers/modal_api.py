"""Modal's two gRPC services: the one that manages sandboxes, and the router of their commands."""

import functools

from google.protobuf import message_factory
from google.protobuf.json_format import MessageToDict
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server
from modal_proto import api_pb2 as api
from modal_proto import task_command_router_pb2 as router

from makers import cloud

STATUSES = {
    400: Status.INVALID_ARGUMENT,
    401: Status.UNAUTHENTICATED,
    404: Status.NOT_FOUND,
    429: Status.RESOURCE_EXHAUSTED,
}
# The claims of this token say that it expires in 2286.
TOKEN = "e30.eyJleHAiOjk5OTk5OTk5OTl9.x"
BUILT = {"status": api.GenericResult.GENERIC_STATUS_SUCCESS}


class Modal:
    """Each method answers the call of its name with the fields of the response."""

    def __init__(self, url):
        self.url = url
        # The sandbox's home folder that each snapshot holds, by the id of its image.
        self.snapshots = {}

    def __mapping__(self):
        services = [*api.DESCRIPTOR.services_by_name.values()]
        services += router.DESCRIPTOR.services_by_name.values()
        mapping = {}
        for method in (it for service in services for it in service.methods):
            if hasattr(self, method.name):
                types = [
                    *map(message_factory.GetMessageClass, (method.input_type, method.output_type))
                ]
                kind = (
                    Cardinality.UNARY_STREAM if method.server_streaming else Cardinality.UNARY_UNARY
                )
                serve = functools.partial(self.serve, method, types[1])
                mapping[f"/{method.containing_service.full_name}/{method.name}"] = Handler(
                    serve, kind, *types
                )
        return mapping

    async def serve(self, method, response_type, stream):
        request = await stream.recv_message()
        try:
            if method.name.startswith("Task"):
                subject = cloud.sandboxes[request.task_id.replace("ta-", "sb-")]
            else:
                subject = cloud.account(stream.metadata["x-modal-token-secret"])
            answer = getattr(self, method.name)(subject, request)
            if method.server_streaming:
                async for fields in answer:
                    await stream.send_message(response_type(**fields))
            else:
                await stream.send_message(response_type(**(await answer or {})))
        except cloud.Refused as refusal:
            raise GRPCError(STATUSES[refusal.status], refusal.message) from None
        except cloud.AnswerLost:
            raise GRPCError(Status.UNAVAILABLE, "the connection broke") from None

    async def AuthTokenGet(self, account, request):
        return {"token": TOKEN}

    async def AppGetOrCreate(self, account, request):
        return {"app_id": "ap-1"}

    async def EnvironmentGetOrCreate(self, account, request):
        settings = {"image_builder_version": "2025.06"}
        return {"environment_id": "en-1", "metadata": {"name": "main", "settings": settings}}

    async def ImageGetOrCreate(self, account, request):
        account.images["im-built"] = request.image.dockerfile_commands[0]
        return {"image_id": "im-built", "result": BUILT}

    async def ImagePublish(self, account, request):
        account.images[request.tag] = request.image_id

    async def ImageGetByTag(self, account, request):
        if account.images.get(request.tag) not in self.snapshots:
            raise cloud.Refused(404, "no such image")
        return {"image_id": account.images[request.tag]}

    async def ImageDelete(self, account, request):
        del self.snapshots[request.image_id]

    async def SandboxCreateV2(self, account, request):
        definition = request.definition
        labels = {tag.tag_name: tag.tag_value for tag in request.tags}
        is_blocked = definition.network_access.network_access_type == api.NetworkAccess.BLOCKED
        sandbox = await account.create(
            MessageToDict(definition),
            labels["toolcell-id"],
            labels=labels,
            network=not is_blocked,
            lease=definition.idle_timeout_secs,
            memory_mib=definition.resources.memory_mb_max,
            image=account.images.get(definition.image_id, definition.image_id),
        )
        sandbox.home = self.snapshots.get(definition.image_id, sandbox.home)
        return {
            "sandbox_id": sandbox.id,
            "task_id": sandbox.id.replace("sb-", "ta-"),
            "command_router_access": {"url": self.url, "jwt": TOKEN},
        }

    async def SandboxGetTaskIdV2(self, account, request):
        return {"task_id": request.sandbox_id.replace("sb-", "ta-")}

    async def SandboxGetCommandRouterAccess(self, account, request):
        return {"url": self.url, "jwt": TOKEN}

    async def SandboxListPage(self, account, request):
        found = account.find({tag.tag_name: tag.tag_value for tag in request.tags})
        return {"sandboxes": [{"sandbox": {"id": sandbox.id}} for sandbox in found]}

    async def SandboxTagsGetV2(self, account, request):
        labels = cloud.sandboxes[request.sandbox_id].labels
        return {"tags": [{"tag_name": name, "tag_value": labels[name]} for name in labels]}

    async def SandboxTerminateV2(self, account, request):
        cloud.sandboxes[request.sandbox_id].end("destroyed")

    async def TaskSnapshotFilesystem(self, sandbox, request):
        self.snapshots[f"im-of-{sandbox.id}"] = sandbox.home
        return {"image_id": f"im-of-{sandbox.id}"}

    async def TaskExecStart(self, sandbox, request):
        assert not request.HasField("pty_info")
        await sandbox.start(request.command_args, "root")

    async def TaskExecStdinWrite(self, sandbox, request):
        await sandbox.process.write(request.data, request.offset)

    async def TaskExecStdioRead(self, sandbox, request):
        is_stdout = request.file_descriptor == router.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT
        skipped = request.offset
        async for _, _, data in sandbox.process.follow(only="stdout" if is_stdout else "stderr"):
            data, skipped = data[skipped:], max(0, skipped - len(data))
            if data:
                yield {"data": data}


async def serve(listener):
    await Server([Modal(f"http://127.0.0.1:{listener.getsockname()[1]}")]).start(sock=listener)
