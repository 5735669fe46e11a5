"""Fails if a crate that is built into toolcell or its guests has a licence that is not listed."""

import re
import subprocess
import sys

ALLOWED = {
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "CDLA-Permissive-2.0",
    "ISC",
    "MIT",
    "MIT-0",
    # It binds only changes to those crates' own files.
    "MPL-2.0",
    "Unicode-3.0",
    "Zlib",
}
WORKSPACES = [".", "guest-sdk/javascript", "guest-sdk/rust"]


def is_allowed(expression: str) -> bool:
    while group := re.search(r"\(([^()]*)\)", expression):
        expression = expression.replace(group[0], "MIT" if is_allowed(group[1]) else "other")
    choices = re.split(" OR |/", expression)
    return any(all(it.strip() in ALLOWED for it in choice.split(" AND ")) for choice in choices)


def crates(folder: str) -> set[str]:
    flags = ["--workspace", "--locked", "--edges=normal", "--prefix=none", "--format={p}|{l}|"]
    return set(
        subprocess.check_output(["cargo", "tree", *flags], cwd=folder, text=True).split("\n")
    )


found = {tuple(line.split("|")[:2]) for folder in WORKSPACES for line in crates(folder) if line}
refused = sorted(f"{crate}: {licence}" for crate, licence in found if not is_allowed(licence))
print(f"{len(found)} crates, {len(refused)} refused", *refused, sep="\n")
sys.exit(bool(refused))
