"""Change one line in half of the files."""

from pathlib import Path
from random import Random

from token_task import Moves, Task, call, script, write

OLD, NEW = "old.example.com", "new.example.com"
MANIFEST = """\
kind: Deployment
metadata:
  name: app-{number}
spec:
  replicas: {replicas}
  template:
    spec:
      containers:
        - name: app
          image: {registry}/app-{number}:2.{minor}
"""


def build(items: int, rng: Random) -> Task:
    wanted = {}
    for number in range(items):
        registry = NEW if number % 2 else OLD
        text = MANIFEST.format(
            number=number, registry=registry, replicas=rng.randint(1, 5), minor=rng.randrange(20)
        )
        write(f"deploy/app-{number}.yaml", text)
        wanted[Path(f"deploy/app-{number}.yaml")] = text.replace(OLD, NEW)
    return Task(
        f"In deploy/*.yaml, move every image from the registry {OLD} to {NEW}.",
        check=lambda _: all(path.read_text() == text for path, text in wanted.items()),
        built_in=["read_file", "search_files", "patch"],
        writes=True,
        direct=direct,
        code=code,
    )


def direct() -> Moves:
    [found] = yield [call("search_files", pattern=OLD, path="deploy", output_mode="files_only")]
    paths = found["files"]
    done = yield [call("patch", path=path, old_string=OLD, new_string=NEW) for path in paths]
    return f"Changed {len(done)} files."


def code() -> Moves:
    [printed] = yield script(f"""
from host_tools import patch, search_files
paths = search_files("{OLD}", path="deploy", output_mode="files_only")["files"]
for path in paths:
    patch(path, "{OLD}", "{NEW}")
print(len(paths))
""")
    return f"Changed {printed.strip()} files."
