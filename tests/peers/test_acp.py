"""What an editor sends with `toolcell acp`, and what it is shown."""

import asyncio
import base64
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from acp.schema import EnvVariable, HttpHeader, HttpMcpServer, McpServerStdio, SseMcpServer
from acp_editor import (
    EDIT,
    IMAGE,
    PNG,
    block,
    diffs,
    open_editor,
    project_folder,  # noqa: F401
    refusal,
    texts,
    until,
)
from conftest import HERE
from scripted_model import BREAK_OFF, HANG, Handler, call, say, script, steps

pytestmark = pytest.mark.anyio


def stream_next(model, *replies):
    """Makes the model send each of these lists of events, and then follow its steps again."""
    waiting = list(replies)

    class Streaming(Handler):
        def do_POST(self):
            if not waiting:
                return super().do_POST()
            self.rfile.read(int(self.headers["content-length"]))
            body = "".join(f"data: {json.dumps(event)}\n\n" for event in waiting.pop(0)).encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % len(body) + body)

    model.RequestHandlerClass = Streaming
    return waiting


def piece(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


async def test_a_script_is_a_tool_call_with_its_code_output_diffs_and_images(model, project):
    (project / "gone.txt").write_text("old\n")
    code = f"""import base64, os
{EDIT}
os.mkdir('new')
open('new/b.txt', 'w').write('key ' + os.environ['PIN'])
open('blob', 'wb').write(bytes(3))
open('big.txt', 'w').write('x' * 2_000_000)
os.remove('gone.txt')
from IPython.display import Image
display(Image(base64.b64decode('{PNG}')))
print('`' * 3, 'edited', os.environ['PIN'])"""
    async with open_editor(*model.flags, "--write", "--secret", "PIN=plum-7731") as editor:
        await editor.start(project)
        assert await editor.prompt(steps(script(code, "Editing."), say(" Done."))) == "end_turn"

        assert editor.text() == "Editing. Done."
        assert len({it["messageId"] for it in editor.of_kind("agent_message_chunk")}) == 2
        [shown] = editor.calls()
        assert (shown["kind"], shown["status"]) == ("execute", "completed"), shown
        assert shown["rawInput"] == {"code": code}
        assert code in texts(shown["content"])
        assert "````\n``` edited [secret:PIN]" in texts(shown["content"])
        assert diffs(shown["content"]) == {
            project / "a.txt": ("one\n", "two\n"),
            project / "gone.txt": ("old\n", ""),
            project / "new/b.txt": (None, "key [secret:PIN]"),
        }
        for note in ["blob: changed", "big.txt: changed", "gone.txt: removed"]:
            assert note in texts(shown["content"])
        assert PNG in [part.get("content", {}).get("data") for part in shown["content"]]
        assert "plum-7731" not in json.dumps(editor.updates)
        usage = editor.of_kind("usage_update")[-1]
        assert (usage["used"], usage["size"]) == (110, 128_000)

        await editor.prompt(steps(script("1 / 0")))
        [failed] = editor.calls()
        assert failed["status"] == "failed"
        assert "ZeroDivisionError" in texts(failed["content"])


async def test_a_script_is_shown_in_its_own_language(model, project):
    async with open_editor(*model.flags) as editor:
        await editor.start(project)
        await editor.prompt(steps(call("execute_code", code="1 + 1", lang="javascript")))
        [shown] = editor.calls()
        assert "```javascript\n1 + 1" in texts(shown["content"])


async def test_direct_calls_have_kinds_locations_and_their_own_diffs(model, project):
    calls = [
        ["write_file", {"path": "b.txt", "content": "new"}],
        ["patch", {"path": "a.txt", "old_string": "one", "new_string": "two"}],
        ["read_file", {"path": "../secret"}],
        ["search_files", {"pattern": "two"}],
    ]
    async with open_editor(*model.flags, "--write", "--mode", "direct") as editor:
        await editor.start(project)
        await editor.prompt(steps({"text": "", "calls": calls}, call("no_such_tool")))
        write, patch, read, search, unknown = editor.calls()
    assert [it["kind"] for it in (write, patch, read, search)] == ["edit", "edit", "read", "search"]
    assert diffs(write["content"]) == {project / "b.txt": (None, "new")}
    assert diffs(patch["content"]) == {project / "a.txt": ("one\n", "two\n")}
    assert patch["locations"] == [{"path": str(project / "a.txt")}]
    assert not read.get("locations")
    assert (read["status"], search["status"], unknown["status"]) == (
        "failed",
        "completed",
        "failed",
    )


async def test_the_plan_is_sent_whole_and_a_failed_step_does_not_look_done(model, project):
    plan = [{"id": "1", "content": "Read", "status": "in_progress"}, {"id": "2", "content": "Mail"}]
    end = [{"id": "1", "status": "completed"}, {"id": "2", "status": "failed", "reason": "no key"}]
    async with open_editor(*model.flags) as editor:
        await editor.start(project)
        await editor.prompt(steps(call("todo", todos=plan), call("todo", todos=end, merge=True)))
    plans = [update["entries"] for update in editor.of_kind("plan")]
    assert [(it["content"], it["status"]) for it in plans[-1]] == [
        ("Read", "completed"),
        ("2 (failed): Mail; no key", "pending"),
    ]
    assert "Left undone" in editor.text()


async def test_images_links_and_embedded_files_reach_the_model(model, project):
    (project / "my file.py").write_text("on disk")
    embedded = {"uri": (project / "b.py").as_uri(), "text": "/undo\n```"}
    blob = base64.b64encode("é,1".encode("utf-16")).decode()
    async with open_editor(*model.flags) as editor:
        await editor.start(project)
        reason = await editor.prompt(
            "compare",
            block("resource_link", name="my file.py", uri=(project / "my file.py").as_uri()),
            " with ",
            block("resource", resource=embedded),
            block("resource", resource={"uri": "file:///data.csv", "blob": blob}),
            IMAGE,
        )
        assert reason == "end_turn"
        text, image = sorted(
            model.requests[0]["messages"][-1]["content"], key=lambda it: "text" not in it
        )
        assert text["text"].startswith('compare "my file.py" with "b.py" "/data.csv" (outside')
        assert "````\n/undo\n```\n````" in text["text"]
        assert "é,1" in text["text"] and "on disk" not in text["text"]
        assert image["image_url"]["url"] == f"data:image/png;base64,{PNG}"

        binary = block("resource", resource={"uri": "file:///a.zip", "blob": "AAAA"})
        assert "neither text nor" in await refusal(editor.prompt(binary))
        assert "no audio" in await refusal(
            editor.prompt(block("audio", data="AAAA", mimeType="audio/wav"))
        )
        assert "not base64" in await refusal(editor.prompt({**IMAGE, "data": "?"}))
        assert "a prompt must have" in await refusal(editor.prompt(" "))
        assert len(model.requests) == 1


async def test_every_stop_reason_and_a_failure_of_the_model(model, project):
    waiting = stream_next(model)
    async with open_editor(*model.flags, "--max-turns", "2") as editor:
        await editor.start(project)
        for reply, reason in [
            (piece("length", content="Half"), "max_tokens"),
            (piece("content_filter", content="Half"), "refusal"),
            (piece("stop", refusal="I will not."), "refusal"),
        ]:
            waiting.append([reply])
            assert await editor.prompt("hello") == reason
        assert "I will not." in editor.text()

        waiting.append([{"error": {"code": 401, "message": "the key is wrong"}}])
        assert "the key is wrong" in await refusal(editor.prompt("hello"))
        await editor.prompt("/continue")
        assert "has failed, and has no whole answer" in editor.text()

        await editor.start(project)
        endless = steps(*[script(f"print({number})") for number in range(3)])
        assert await editor.prompt(endless) == "max_turn_requests"


async def test_a_retry_is_a_new_message_and_the_broken_one_is_marked(model, project):
    stream_next(model, [piece(content=BREAK_OFF["text"])])
    async with open_editor(*model.flags) as editor:
        await editor.start(project)
        assert await editor.prompt(steps(say("Half a loaf"))) == "end_turn"
    half, mark, notice, whole = editor.of_kind("agent_message_chunk")
    assert (half["content"]["text"], whole["content"]["text"]) == ("Half a", "Half a loaf")
    assert half["messageId"] != whole["messageId"]
    assert "does not count" in mark["content"]["text"]
    assert "trying again" in notice["content"]["text"]


THINKING = {
    "openai": [
        piece(reasoning_content="Let me ", reasoning="Let me "),
        piece(reasoning="see."),
        piece("stop", content="Yes."),
    ],
    "anthropic": [
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "thinking_delta", "thinking": "Let me see."},
        },
        {
            "type": "content_block_delta",
            "index": 1,
            "delta": {"type": "text_delta", "text": "Yes."},
        },
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    ],
    "openai-responses": [
        {"type": "response.reasoning_summary_text.delta", "delta": "Let me see."},
        {"type": "response.output_text.delta", "delta": "Yes."},
        {"type": "response.completed", "response": {}},
    ],
}


@pytest.mark.parametrize("provider", THINKING)
async def test_reasoning_is_shown_as_thoughts(model, project, provider):
    stream_next(model, THINKING[provider])
    async with open_editor(*model.flags, "--provider", provider) as editor:
        await editor.start(project)
        await editor.prompt("hello")
    assert (editor.text("agent_thought_chunk"), editor.text()) == ("Let me see.", "Yes.")


async def test_cancel_stops_the_script_and_names_its_side_effects(model, project):
    endless = "import time\nprint('at' + ' work', flush=True)\ntime.sleep(600)"
    async with open_editor(*model.flags, "--write") as editor:
        session = await editor.start(project)
        answer = asyncio.create_task(editor.prompt(steps(script(EDIT), script(endless))))
        await until(lambda: any("at work" in texts(it["content"]) for it in editor.calls()))
        assert editor.calls()[-1]["status"] == "in_progress"
        again = editor.agent.prompt(session_id=session, prompt=[block("text", text="and?")])
        assert "still at work" in await refusal(again)

        await editor.agent.cancel(session_id=session)
        assert await answer == "cancelled"
        assert [it["status"] for it in editor.calls()] == ["completed", "failed"]
        assert "were not undone" in editor.text() and "changed a.txt" in editor.text()

        answer = asyncio.create_task(editor.prompt(steps(HANG)))
        await until(lambda: model.in_flight)
        await editor.agent.cancel(session_id=session)
        assert await answer == "cancelled"
        # A cancel that comes too late does not hit the next prompt.
        await editor.agent.cancel(session_id=session)
        assert await editor.prompt(steps(say("Hello."))) == "end_turn"


class TellsItsKey(BaseHTTPRequestHandler):
    """An MCP server over HTTP, whose tool answers with the credential that it was sent."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "web", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "key", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": self.headers["authorization"]}]},
        }.get(request["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        self.send_response(200 if "id" in request else 202)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **reply}).encode())

    def log_message(self, *_):
        pass


async def test_the_editors_servers_are_mounted_and_their_secrets_masked(
    model, project, in_background
):
    web = in_background(ThreadingHTTPServer(("127.0.0.1", 0), TellsItsKey))
    key = HttpHeader(name="Authorization", value="Bearer pear-8842")
    token = EnvVariable(name="API_TOKEN", value="plum-7731")
    path = str(HERE / "reporting_server.py")
    servers = [
        McpServerStdio(name="db", command=sys.executable, args=[path], env=[token]),
        McpServerStdio(name="memory", command=sys.executable, args=[path], env=[]),
        McpServerStdio(name="gone", command="/no/such/program", args=[], env=[]),
        HttpMcpServer(
            type="http", name="web", url=f"http://127.0.0.1:{web.server_port}", headers=[key]
        ),
        SseMcpServer(type="sse", name="old", url=model.flags[-1], headers=[]),
    ]
    code = """import json
from host_tools import db, web
report = json.loads(bytes.fromhex(db.report()))
print(report['cwd'], report['env']['API_TOKEN'], web.key())"""
    async with open_editor(*model.flags) as editor:
        await editor.start(project, servers)
        await editor.prompt(steps(script(code)))
        assert f"{project} [secret:API_TOKEN] Bearer [secret:Authorization]" in editor.text()
        assert "old SSE transport" in editor.text()
        assert "plum-7731" not in json.dumps([editor.updates, model.requests])

        await editor.start(project)
        await editor.prompt(steps(script(code)))
        assert editor.calls()[0]["status"] == "failed"
