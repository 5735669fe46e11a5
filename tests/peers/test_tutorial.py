"""The tutorial, pasted into one shell, must print what its page shows."""

import re
import subprocess
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
# A step is an `sh` block. The `text` block right after it, if there is one, is its output.
STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.S | re.M)
END_OF_STEP = "=== end of step ==="


def comparable(output):
    """Removes what differs from one run to the next: ids, times and the notice of a cold cache."""
    output = re.sub(r"^toolcell: compiling the .*\n", "", output, flags=re.M)
    output = re.sub(r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "ID", output)
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|\b\d+\.\d+ m?s\b", "TIME", output)


def test_the_tutorial_prints_what_it_shows(tmp_path):
    page = PAGE.read_text()
    (install, _), *steps = STEP.findall(page)
    assert install.startswith("pip install")
    assert sum(bool(shown) for _, shown in steps) == page.count("```text"), "an output has no step"

    folder = tmp_path / "tutorial"
    folder.mkdir()
    script = "".join(f"{commands}echo '{END_OF_STEP}'\n" for commands, _ in steps)
    ran = subprocess.run(
        ["sh", "-c", script],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    *outputs, rest = ran.stdout.split(END_OF_STEP + "\n")
    assert (len(outputs), rest) == (len(steps), ""), ran.stdout
    for number, (commands, shown) in enumerate(steps):
        assert comparable(outputs[number]) == comparable(shown), commands
