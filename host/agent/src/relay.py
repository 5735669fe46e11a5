"""Makes the calls that a model made directly, so that they pass the gate as a script's would.

Each line of output is a call's index, whether it worked, and its result as JSON.
"""

from __future__ import annotations

import asyncio
import json
import sys
from typing import Any

import host_tools


async def relay(index: int, name: str, arguments: Any) -> None:
    try:
        worked, result = 1, await host_tools.call.aio(name, arguments)  # type: ignore[attr-defined]
    except (host_tools.ToolError, TypeError) as error:  # type: ignore[attr-defined]
        worked, result = 0, str(error)
    text = json.dumps(result, ensure_ascii=False, separators=(",", ":"))
    print(index, worked, text[: int(sys.argv[1])], flush=True)


async def main() -> None:
    await asyncio.gather(*(relay(index, *call) for index, call in enumerate(json.load(sys.stdin))))


asyncio.run(main())
