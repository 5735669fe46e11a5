"""Lists 1,000 tools, in pages."""

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

VERBS = "list get create delete update archive export search count validate".split()
NOUNS = [f"{kind}{place}" for kind in ("invoice", "ticket", "user", "order") for place in range(24)]
NOUNS += ["shipment", "refund", "calendar", "webhook"]
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
TOOLS = [
    types.Tool(name=f"{verb}_{noun}", description=f"Will {verb} a {noun}.", inputSchema=SCHEMA)
    for noun in NOUNS
    for verb in VERBS
]


async def list_tools(context, params):
    start = int(params and params.cursor or 0)
    more = str(start + 64) if start + 64 < len(TOOLS) else None
    return types.ListToolsResult(tools=TOOLS[start : start + 64], nextCursor=more)


async def call_tool(context, params):
    return types.CallToolResult(content=[types.TextContent(type="text", text=params.name)])


async def main():
    server = Server("large", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


anyio.run(main)
