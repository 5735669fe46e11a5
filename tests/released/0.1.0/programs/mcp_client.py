"""Follows the docs of 0.1.0 for MCP, with the official SDK. It needs toolcell on PATH."""

import asyncio
import os
from typing import Any

from mcp import Client, StdioServerParameters


async def main() -> None:
    server = StdioServerParameters(command="toolcell", args=["mcp"], env=dict(os.environ))
    async with Client(server) as client:

        async def call(tool: str, **arguments: Any) -> tuple[str, Any]:
            answer = await client.call_tool(tool, arguments)
            return answer.content[0].text, answer.structured_content

        names = {tool.name for tool in (await client.list_tools()).tools}
        assert names >= {"execute_code", "search_tools", "describe_tool"}

        text, result = await call("execute_code", code="print(6 * 7)", timeout=20)
        assert (text, result["status"], result["output"]) == ("42\n", "success", "42\n")
        text, result = await call("execute_code", code="1 / 0")
        assert "ZeroDivisionError" in text and result["status"] == "error"

        await call("execute_code", code="total = 41", session="chat")
        assert (await call("execute_code", code="print(total + 1)", session="chat"))[0] == "42\n"
        _, result = await call("execute_code", code="print(total)", session="chat", reset=True)
        assert result["status"] == "error"

        _, result = await call("execute_code", code="print(1)", dry_run=True)
        assert result["preview"]["is_complete"]

        assert "patch" in (await call("search_tools", query="replace text", limit=3))[0]
        assert "path" in (await call("describe_tool", name="read_file"))[0]
    print("MCP works")


asyncio.run(main())
