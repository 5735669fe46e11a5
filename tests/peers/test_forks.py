"""Forks and snapshots of sessions, and sessions that outlast their server."""

import signal
from pathlib import Path

import pytest
import toolcell
from conftest import APPROVER, eventually
from test_http import execute

STATE = """
import sqlite3
rows = [1]
squares = (n * n for n in range(9))
log = open('log.txt', 'w', buffering=1)
log.write('base\\n')
db = sqlite3.connect('/tmp/db')
db.execute('create table t as select 7').connection.commit()
"""
LOOK = "rows, next(squares), open('log.txt').read(), db.execute('select * from t').fetchall()"


def test_forks_share_a_past_and_nothing_else():
    charges = []

    def charge() -> None:
        charges.append(1)

    base = toolcell.Cell([charge]).session()
    assert base.run(STATE + "import host_tools; host_tools.charge()").status == "success"
    one, two = base.fork(), base.fork()
    one.run("rows.append(2); next(squares); log.write('one\\n'); db.execute('delete from t')")
    assert one.run(LOOK).value == [[1, 2], 1, "base\none\n", []]
    assert one.fork().run("rows").value == [1, 2]
    assert two.run(LOOK).value == base.run(LOOK).value == [[1], 0, "base\n", [[7]]]
    assert len({it.run("import os; os.urandom(16)").value for it in (base, one, two)}) == 3
    assert base.end() and two.run("host_tools.charge(); rows").value == [1]
    assert len(charges) == 2


def test_a_fork_changes_the_workspace_only_once_it_is_applied():
    Path("work").mkdir()
    Path("work/a.txt").write_text("old")
    base = toolcell.Cell(workspace="work", write=True).session()
    base.run("def fix(text): open('a.txt', 'w').write(text)")
    one, two = base.fork(), base.fork()
    one.run("open('early.txt', 'w').close()")
    assert "+one" in str(one.run("fix('one')"))
    one.run("fix('real')", dry_run=False)
    two.run("fix('two')")
    two.run("open('b.txt', 'w').write(open('a.txt').read())")
    assert [path.read_text() for path in Path("work").iterdir()] == ["old"]

    assert two.apply() == ["a.txt", "b.txt"]
    assert [path.read_text() for path in Path("work").iterdir()] == ["two", "two"]
    with pytest.raises(ValueError, match="a.txt"):
        one.apply()
    assert not Path("work/early.txt").exists()
    two.run("fix('at once')")
    assert Path("work/a.txt").read_text() == "at once"


def test_a_fork_that_starts_afresh_is_still_a_dry_run():
    Path("work").mkdir()
    base = toolcell.Cell(workspace="work", write=True).session()
    base.run("x = 1")
    fork = base.fork()
    assert fork.run("while True: pass", timeout=0.1).status == "timeout"
    fork.run("open('a', 'w').close()")
    fork.run("open('b', 'w').close()", reset=True)
    assert list(Path("work").iterdir()) == []
    assert fork.apply() == ["b"]
    fork.run("open('c', 'w').close()")
    assert Path("work/c").exists()


def test_a_fork_can_be_applied_after_many_other_runs():
    Path("work").mkdir()
    cell = toolcell.Cell(workspace="work", write=True)
    base = cell.session()
    base.run("x = 1")
    fork = base.fork()
    fork.run("open('a', 'w').close()")
    for _ in range(1500):
        cell.run("x = 1")
    assert fork.apply() == ["a"]


def test_a_snapshot_is_taken_only_with_its_signature(monkeypatch):
    def cell(key):
        monkeypatch.setenv("TOOLCELL_SESSION_KEY", key)
        return toolcell.Cell.from_config()

    first = cell("a long secret that both hosts share").session()
    first.run(STATE)
    snapshot = first.snapshot()
    second = cell("a long secret that both hosts share")
    assert second.session().restore(snapshot).run(LOOK).value == [[1], 0, "base\n", [[7]]]

    changed = snapshot[:-99] + bytes([snapshot[-99] ^ 1]) + snapshot[-98:]
    stranger = cell("the long secret of some other host")
    for host, data in [(second, changed), (second, snapshot[:-1]), (stranger, snapshot)]:
        with pytest.raises(ValueError, match="signature"):
            host.session("x").restore(data)
    with pytest.raises(ValueError, match="not a saved session"):
        second.session("x").restore(b"hello")
    assert second.session("x").run("dir().count('rows')").value == 0


def test_more_sessions_than_the_memory_holds():
    cell = toolcell.Cell()
    for n in range(50):
        cell.run(f"n = {n}; open('f', 'w').write(str(n))", session=str(n))
    found = [cell.run("n, open('f').read()", session=str(n)).value for n in range(50)]
    assert found == [[n, str(n)] for n in range(50)]


def test_a_session_with_the_data_stack_is_copied():
    cell = toolcell.Cell()
    base = cell.session()
    base.run("import pandas as pd\ndf = pd.DataFrame({'a': range(1000)})")
    for copy in base.fork(), cell.session().restore(base.snapshot()):
        assert copy.run("import matplotlib.pyplot; int(df.a.sum())").value == 499500


@pytest.mark.parametrize("options", [{"backend": "local"}, {"lang": "javascript"}])
def test_other_sandboxes_refuse(options):
    session = toolcell.Cell(**options).session()
    session.run("1")
    for attempt in session.fork, session.snapshot:
        with pytest.raises(ValueError, match="wasi"):
            attempt()


def test_forks_over_http(serve):
    Path("work").mkdir()
    api = serve("--workspace=work", "--write")
    execute(api, "x = 1", session="base")

    def fork(parent, body):
        return api.post(f"/v1/sessions/{parent}/fork", json=body).status_code

    attempts = [("base", {"as": "a"}), ("base", {"as": "a"}), ("no", {"as": "b"}), ("base", {})]
    assert [fork(*attempt) for attempt in attempts] == [200, 409, 404, 400]
    execute(api, "open('f', 'w').write(str(x))", session="a")
    assert api.post("/v1/sessions/a/apply").status_code == 403 and not Path("work/f").exists()
    assert api.post("/v1/sessions/a/apply", headers=APPROVER).json() == {"applied": ["f"]}
    snapshot = api.get("/v1/sessions/base/snapshot").content
    assert api.put("/v1/sessions/c/snapshot", content=snapshot[:-1]).status_code == 400
    assert api.put("/v1/sessions/c/snapshot", content=snapshot).status_code == 200
    assert execute(api, "x", session="c").json()["value"] == 1


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_sessions_survive_a_restart(serve, home, ending):
    api = serve()
    execute(api, STATE, session="a")
    if ending == signal.SIGKILL:
        eventually(lambda: list(home.glob("state/sessions/*/*.session")))
    api.process.send_signal(ending)
    api.process.wait()

    with_other_grants = serve("--env=PATH")
    assert with_other_grants.get("/v1/sessions").json()["sessions"] == []
    api = serve()
    assert [it["name"] for it in api.get("/v1/sessions").json()["sessions"]] == ["a"]
    assert execute(api, LOOK, session="a").json()["value"] == [[1], 0, "base\n", [[7]]]
    assert api.delete("/v1/sessions/a").status_code == 204
    assert list(home.glob("state/sessions/*/*.session")) == []


def test_a_session_survives_the_loss_of_the_cache(serve, monkeypatch, tmp_path):
    api = serve()
    execute(api, STATE, session="a")
    api.process.terminate()
    api.process.wait()
    monkeypatch.setenv("TOOLCELL_CACHE", str(tmp_path / "cache"))
    assert execute(serve(), LOOK, session="a").json()["value"] == [[1], 0, "base\n", [[7]]]
