"""Random operations on files, folders and links, which give the same result wherever they run.

Arguments: a seed, and the folder to work in.
"""

import os
import random
import shutil
import sys

chance = random.Random(sys.argv[1])
NAMES = ["a", "b", "twin", "d", "e", "d/a", "d/c", "d/deep", "d/deep/x", "e/a", "é ü", "link"]


def write(path, mode, data):
    with open(path, mode) as file:
        file.write(data)


def hard_link(one, other):
    # Systems differ in whether a new name is given to a symbolic link or to its target.
    if not os.path.islink(one):
        os.link(one, other)


def act(one, other, text):
    actions = [
        lambda: write(one, "w", text),
        lambda: write(one, "a", text),
        lambda: write(one, "a", text),
        lambda: write(one, "r+b", b"\0\xff"),
        lambda: os.truncate(one, 2),
        lambda: os.remove(one),
        lambda: os.makedirs(one),
        lambda: os.rmdir(one),
        lambda: shutil.rmtree(one),
        lambda: os.replace(one, other),
        lambda: os.replace(one, other),
        lambda: os.chmod(one, chance.choice([0o700, 0o750, 0o755])),
        lambda: shutil.copy(one, other),
        lambda: os.symlink(os.path.basename(other), one),
        lambda: hard_link(one, other),
        lambda: hard_link(one, other),
    ]
    chance.choice(actions)()


os.makedirs(sys.argv[2], exist_ok=True)
for step in range(60):
    one, other = (f"{sys.argv[2]}/{name}" for name in chance.sample(NAMES, 2))
    try:
        act(one, other, f"line {step}\n")
        print(step, "done")
    except OSError:
        print(step, "failed")
