"""Names the services whose timeout is switched off. The model sees this list, not the configs."""

import json
import re

from hermes_tools import read_file, search_files

# After read_file's "N|": a `timeout` key at any depth, set to 0 or -1, quoted or not.
DISABLED = re.compile(r"""^\d+\|\s*timeout:\s*["']?(0|-1)["']?\s*(?:#.*)?$""", re.MULTILINE)

found = search_files("timeout", path="services/", file_glob="*.yaml", limit=100)
if "error" in found:
    raise SystemExit(found["error"])

bad = []
for match in found["matches"]:
    config = read_file(match["path"])["content"]
    if setting := DISABLED.search(config):
        bad.append({"file": match["path"], "timeout": int(setting[1])})

print(json.dumps(bad, indent=2))
