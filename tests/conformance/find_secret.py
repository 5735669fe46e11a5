"""Prints the files among its arguments that can be read, and any way in which a secret shows."""

import sys

import host_tools


def with_open(path):
    with open(path) as file:
        return file.read()


def with_tool(path):
    return host_tools.read_file(path)["content"]


def with_terminal(path):
    result = host_tools.terminal(f"cat {path}")
    if result["exit_code"]:
        raise OSError(result["output"])
    return result["output"]


ways = [globals()[f"with_{way}"] for way in sys.argv[1].split(",")]
for path in sys.argv[2:]:
    texts = set()
    for way in ways:
        try:
            texts.add(" ".join(way(path).split()))
        except Exception:
            texts.add("refused")
    print(f"{path}:", *sorted(texts))
print(len(host_tools.search_files("quince", include_hidden=True)["matches"]), "matches")
