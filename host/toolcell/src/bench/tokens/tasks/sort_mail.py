"""Tally prose. The script has a model read each document, so that the agent reads none."""

import json
from collections import Counter
from random import Random

from token_task import Moves, Task, call, naming, script, write

OPENINGS = [
    "Hello, I have been a customer for three years, and this is the first time that I write.",
    "Good morning. I tried your help pages and the chat window, but neither had an answer.",
    "Hi, I am writing for my mother, who ordered from you last month and has no email.",
]
TOPICS = {
    "billing": [
        "My card was charged twice on the same day, and the second amount has not come back.",
        "The invoice shows the full price, although the page promised a fifth off.",
    ],
    "delivery": [
        "The tracking page has said the same thing for nine days, and nothing has come.",
        "The driver left the box at a house in the next street, where nobody has seen it.",
    ],
    "defect": [
        "It worked for an evening, and since then the light blinks and nothing else happens.",
        "One of the hinges was already cracked when I took it out of the wrapping.",
    ],
}
CLOSINGS = [
    "Please let me know what you need from me. I can be reached on weekdays after four.",
    "I would be glad of an answer this week, as I am away for a month after that. Thank you.",
]


def build(items: int, rng: Random) -> Task:
    # Most of the mail has one topic, so that no size has a tie.
    usual = rng.choice(list(TOPICS))
    topics = [rng.choice(list(TOPICS)) if number % 2 else usual for number in range(items - 1)]
    topics.append(usual)
    for number, topic in enumerate(topics):
        sentences = [rng.choice(OPENINGS), rng.choice(TOPICS[topic]), rng.choice(CLOSINGS)]
        write(f"mail/{number}.txt", " ".join(sentences) + "\n")
    return Task(
        "Each message in mail/ is about billing, delivery or a defect. "
        "Which topic is the most common, and how many messages have it?",
        check=naming([usual, topics.count(usual)]),
        built_in=["read_file", "search_files"],
        direct=direct,
        code=code,
        ask_model=lambda prompt: json.dumps({"topic": topic_of(prompt)}),
    )


def topic_of(text: str) -> str:
    """Stands in for a model's reading of one message."""
    return next(topic for topic, sentences in TOPICS.items() if any(s in text for s in sentences))


def direct() -> Moves:
    [found] = yield [call("search_files", pattern="*", target="files", path="mail")]
    mail = yield [call("read_file", path=path) for path in found["files"]]
    tally = Counter(topic_of(message["content"]) for message in mail)
    return "{}, with {}.".format(*tally.most_common(1)[0])


def code() -> Moves:
    [printed] = yield script(r"""
import asyncio
from collections import Counter
from pathlib import Path
from host_tools import ask_model
schema = {"type": "object", "properties": {"topic": {"enum": ["billing", "delivery", "defect"]}}}
prompts = [f"What is this about?\n{path.read_text()}" for path in Path("mail").iterdir()]
answers = await asyncio.gather(*(ask_model.aio(prompt, schema) for prompt in prompts))
print(*Counter(answer["topic"] for answer in answers).most_common(1)[0])
""")
    return "{}, with {}.".format(*printed.split())
