"""Count errors in logs of 20 lines each, whose format the prompt does not give."""

import re
from collections import Counter
from random import Random

from token_task import Moves, Task, call, naming, script, write

CODES = ["E_TIMEOUT", "E_REFUSED", "E_QUOTA", "E_SCHEMA"]
PATHS = ["/api/cart", "/api/login", "/api/search", "/healthz"]


def build(items: int, rng: Random) -> Task:
    counts: Counter[str] = Counter()
    for number in range(items):
        lines = []
        for second in range(20):
            level, detail = "INFO", f"status=200 ms={rng.randint(2, 400)}"
            if second == 7 or rng.random() < 0.02:
                error = CODES[0] if second == 7 else rng.choice(CODES)
                counts[error] += 1
                level, detail = "ERROR", f"status=503 code={error}"
            lines.append(f"2026-03-02T10:15:{second:02}Z {level} {rng.choice(PATHS)} {detail}\n")
        write(f"logs/web-{number}.log", "".join(lines))
    return Task(
        "Which error code is the most frequent in logs/, and how often does it occur?",
        check=naming(counts.most_common(1)[0]),
        built_in=["read_file", "search_files"],
        direct=direct,
        expert=expert,
        code=code,
    )


def answer(texts: list[str]) -> str:
    [(error, count)] = Counter(re.findall(r"code=(\w+)", "\n".join(texts))).most_common(1)
    return f"{error}, {count} times."


def direct() -> Moves:
    [found] = yield [call("search_files", pattern="*", target="files", path="logs")]
    logs = yield [call("read_file", path=path) for path in found["files"]]
    return answer([log["content"] for log in logs])


def expert() -> Moves:
    [found] = yield [call("search_files", pattern="ERROR", path="logs")]
    return answer([match["content"] for match in found["matches"]])


def code() -> Moves:
    yield script("""
from host_tools import search_files
print(search_files("ERROR", path="logs", limit=3)["matches"])
""")
    [printed] = yield script(r"""
import re
from collections import Counter
from host_tools import search_files
matches = search_files("ERROR", path="logs")["matches"]
codes = Counter(re.search(r"code=(\w+)", m["content"])[1] for m in matches)
print(*codes.most_common(1)[0])
""")
    return "{}, {} times.".format(*printed.split())
