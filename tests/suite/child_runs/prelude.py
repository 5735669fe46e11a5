import asyncio  # noqa: F401
import os

from host_tools import ask, facts, look, pay, spawn  # noqa: F401


def put(path, text, mode="w"):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, mode) as file:
        file.write(text)


def add(path, text):
    put(path, text, "a")


def get(path):
    with open(path) as file:
        return file.read()


def child(code, **options):
    return spawn([code], **options)[0]
