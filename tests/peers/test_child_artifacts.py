"""The files of child agents that have no workspace."""

from pathlib import Path

from conftest import command
from scripted_model import script, steps


def kept():
    return {path: path.read_text() for path in Path("out").rglob("*") if path.is_file()}


def test_runs_of_one_tree_keep_files_of_one_name_apart_and_are_undone(model):
    Path("out").mkdir()
    tasks = [{"goal": steps(script(f"open('report', 'w').write({text!r})"))} for text in "ab"]
    code = f"import host_tools; host_tools.delegate_task(tasks={tasks!r})\n"
    code += "open('report', 'w').write('c')"
    command("run", "-c", code, "--tools=delegate_task", "--artifacts=out", *model.flags)
    assert sorted(kept().values()) == ["a", "b", "c"]
    assert kept()[Path("out/report")] == "c"
    command("runs", "undo", "last")
    assert list(Path("out").iterdir()) == []
