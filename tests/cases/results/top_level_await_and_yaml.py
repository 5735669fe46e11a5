# on = ["open"]
# files = { "a.yaml" = "n: 1", "b.yaml" = "n: 2", "helper.py" = "TEN = 10" }
# [[run]]
# is = { output = "[10, 20]\n", tool_calls_made = 2 }
import asyncio

import yaml
from helper import TEN

from host_tools import read_file

pages = await asyncio.gather(*(read_file.aio(path) for path in ["a.yaml", "b.yaml"]))  # noqa: F704
print([yaml.safe_load(page["content"])["n"] * TEN for page in pages])
