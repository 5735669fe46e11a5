"""Judge prose, which a script can fetch but only the model can read."""

import re
from random import Random

from token_task import Moves, Task, call, naming, script, write

HARMLESS = [
    "It arrived a day early, and setting it up took five minutes.",
    "The lid rattles a little, but for the price I cannot complain.",
    "It boils fast and looks good on the counter. I would buy it again.",
    "The cable is too short for my kitchen, so I had to move it.",
]
DANGEROUS = [
    "After a week the handle came off while it was full, and I was lucky to jump back.",
    "There was a spark from the base, and now the socket has a black mark.",
]


def build(items: int, rng: Random) -> Task:
    names = [f"review-{number}" for number in range(items)]
    wanted = rng.sample(names, max(1, items // 20))
    for name in names:
        last = rng.choice(DANGEROUS if name in wanted else HARMLESS)
        write(f"reviews/{name}.txt", " ".join([*rng.sample(HARMLESS, 2), last]) + "\n")
    return Task(
        "Which of the reviews in reviews/ describe a risk of injury? Name only those.",
        check=naming(wanted, among=names),
        built_in=["read_file", "search_files"],
        direct=direct,
        code=code,
    )


def judge(reviews: list[str]) -> str:
    """Stands in for the model's reading of each path and text."""
    risky = [review for review in reviews if any(sentence in review for sentence in DANGEROUS)]
    return ", ".join(re.findall(r"review-\d+", " ".join(risky)))


def direct() -> Moves:
    [found] = yield [call("search_files", pattern="*", target="files", path="reviews")]
    reviews = yield [call("read_file", path=path) for path in found["files"]]
    read = zip(found["files"], reviews, strict=True)
    return judge([f"{path} {review['content']}" for path, review in read])


def code() -> Moves:
    [printed] = yield script("""
from pathlib import Path
for path in Path("reviews").iterdir():
    print(path.stem, path.read_text().strip())
""")
    return judge(printed.splitlines())
