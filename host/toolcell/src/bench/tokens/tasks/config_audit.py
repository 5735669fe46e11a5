"""Find the few service configs with a bad setting."""

import re
from pathlib import Path
from random import Random

from token_task import Moves, Task, call, naming, script, write

TEAMS = ["auth", "billing", "catalog", "media", "orders", "search"]
CONFIG = """\
name: {name}
team: {team}
image: example/{name}:1.{minor}.{patch}
replicas: {replicas}
http:
  port: 8443
  timeout: {timeout}
  retries: 2
resources:
  cpu: 1000m
  memory: 1024Mi
health:
  path: /healthz
  interval: 5
depends_on: [billing-events, catalog-indexer]
"""


def build(items: int, rng: Random) -> Task:
    names = [f"{rng.choice(TEAMS)}-{number}" for number in range(items)]
    bad = rng.sample(names, max(1, items // 20))
    for name in names:
        text = CONFIG.format(
            name=name,
            team=name.split("-")[0],
            minor=rng.randrange(10),
            patch=rng.randrange(10),
            replicas=rng.randint(1, 8),
            timeout=rng.choice([0, -1] if name in bad else [5, 10, 30, 60]),
        )
        write(f"services/{name}.yaml", text)
    return Task(
        "Which services in services/*.yaml have http.timeout set to 0 or -1? Name only those.",
        check=naming(bad, among=names),
        built_in=["read_file", "search_files"],
        direct=direct,
        expert=expert,
        code=code,
    )


def answer(paths: list[str]) -> str:
    return ", ".join(Path(path).stem for path in paths)


def direct() -> Moves:
    [found] = yield [call("search_files", pattern="*.yaml", target="files", path="services")]
    configs = yield [call("read_file", path=path) for path in found["files"]]
    read = zip(found["files"], configs, strict=True)
    return answer([path for path, file in read if re.search(r"timeout: (0|-1)\n", file["content"])])


def expert() -> Moves:
    pattern = r"timeout:\s*(0|-1)\s*$"
    [found] = yield [
        call("search_files", pattern=pattern, path="services", output_mode="files_only")
    ]
    return answer(found["files"])


def code() -> Moves:
    [printed] = yield script("""
import yaml
from host_tools import read_file, search_files
for path in search_files("*.yaml", target="files", path="services")["files"]:
    config = yaml.safe_load(read_file(path)["content"])
    if config["http"]["timeout"] in (0, -1):
        print(config["name"])
""")
    return ", ".join(printed.split())
