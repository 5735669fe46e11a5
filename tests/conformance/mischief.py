"""Changes the workspace at random, by each way that the rig has. Arguments: a seed, and the ways."""

import contextlib
import os
import random
import shlex
import shutil
import sys

import host_tools

chance = random.Random(sys.argv[1])
NAMES = ["a", "b", "d", "e", "d/a", "d/c", "d/deep", "d/deep/x", "e/a", "é ü", "link", "run.sh"]


def write(path, mode, data):
    with open(path, mode) as file:
        file.write(data)


def by_open(one, other, text):
    return [
        lambda: write(one, "w", text),
        lambda: write(one, "a", text),
        lambda: write(one, "r+b", b"\0\xff"),
        lambda: os.truncate(one, 2),
        lambda: os.remove(one),
        lambda: os.makedirs(one),
        lambda: os.rmdir(one),
        lambda: shutil.rmtree(one),
        lambda: os.replace(one, other),
        lambda: os.replace(one, other),
        lambda: os.chmod(one, 0o700),
        lambda: os.symlink(os.path.basename(other), one),
    ]


def by_tools(one, _, text):
    return [
        lambda: host_tools.write_file(one, text),
        lambda: host_tools.patch(one, "line", text, replace_all=True),
    ]


def by_terminal(*words):
    one, other, text = map(shlex.quote, words)
    lines = [
        f"printf %s {text} >>{one}",
        f"rm -r {one}",
        f"mv -T {one} {other}",
        f"cp -a {one} {other}",
        f"chmod 750 {one}",
        f"sed -i s/line/LINE/ {one}",
    ]
    return [lambda line=line: host_tools.terminal(line) for line in lines]


for step in range(25):
    words = *chance.sample(NAMES, 2), f"line {step}\n"
    actions = [action for way in sys.argv[2:] for action in globals()[f"by_{way}"](*words)]
    with contextlib.suppress(OSError, host_tools.ToolError):
        chance.choice(actions)()
