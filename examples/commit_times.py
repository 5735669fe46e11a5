"""Joins two MCP servers: when was each commit made, in Tokyo? It takes a repository's path."""

import re
import sys
from datetime import datetime, timezone

from host_tools import git, time

log = git.git_log(repo_path=sys.argv[1], max_count=20)
for date, subject in re.findall(r"Date: (.*)\nMessage: (.*)", log):
    made = datetime.fromisoformat(date).astimezone(timezone.utc)
    there = time.convert_time("UTC", f"{made:%H:%M}", "Asia/Tokyo")
    print(there["target"]["datetime"][11:16], subject)
