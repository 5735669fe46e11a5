"""PostgreSQL's work for each job of a batch, and the batch's rate on one to three nodes.

Usage: tests/rigs/postgres python3 tests/benchmarks/nodes.py TOOLCELL [JOBS] [--statements]

The figures cover the whole command, from submitting the jobs to deleting the batch.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "nodes"))
from ledger import Ledger
from support import TOKENS, output_of, read_results, start_batch, write_jobs

DATABASE = os.environ["TOOLCELL_TEST_POSTGRES"]
IDLE_SECONDS = 5
SCRIPTS = {
    "prints": "print({n})",
    "writes once": "from host_tools import ledger\nledger.keyed(job={n}, step=1)\nprint({n})",
}


def sql(query):
    return output_of("psql", DATABASE, "--quiet", "-Atc", query)


def database_cpu_seconds():
    """Adds up the CPU time of the server and of its children, living or not."""
    server = Path(sql("SHOW data_directory"), "postmaster.pid").read_text().split()[0]
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if server in (path.parent.name, fields[1]):
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def counters():
    """Only a transaction that writes takes an id, so the next id counts the commits that do."""
    counted = sql(
        "SELECT (SELECT sum(calls) FROM pg_stat_statements),"
        " pg_snapshot_xmax(pg_current_snapshot()), pg_current_wal_lsn() - '0/0'"
    )
    return [*map(float, counted.split("|")), database_cpu_seconds(), time.perf_counter()]


@contextmanager
def nodes(toolcell, count, config, *flags):
    """Starts nodes, and gives their URLs."""
    with ExitStack() as stack:
        urls = []
        for _ in range(count):
            home = stack.enter_context(tempfile.TemporaryDirectory())
            Path(home, "config.toml").write_text(config)
            log = Path(home, "log")
            command = [toolcell, "serve", "--listen=127.0.0.1:0", "--jobs=16", *flags]
            env = os.environ | TOKENS | {"TOOLCELL_HOME": home}
            node = stack.enter_context(subprocess.Popen(command, env=env, stderr=log.open("w")))
            stack.callback(node.terminate)
            while not (found := re.search(r"listening on (\S+)\n", log.read_text())):
                assert node.poll() is None, log.read_text()
                time.sleep(0.05)
            urls.append(found[1])
        yield urls


def measure(toolcell, script, size, *flags, config=""):
    """Returns by how much a batch has moved each counter, for each of its jobs."""
    with tempfile.TemporaryDirectory() as folder:
        write_jobs(folder, ({"id": n, "code": script.format(n=n)} for n in range(size)))
        Path(folder, "client").mkdir()
        Path(folder, "client/config.toml").write_text(config)
        before = counters()
        assert start_batch(folder, *flags, toolcell=toolcell).wait() == 0
        after = counters()
        assert sum(it["output"] == f"{it['id']}\n" for it in read_results(folder)) == size
    return [(end - start) / size for start, end in zip(before, after, strict=True)]


def main(toolcell, size=10_000):
    toolcell, size, config = os.path.abspath(toolcell), int(size), Ledger("127.0.0.1").config()
    sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
    output_of(os.environ["TOOLCELL_TEST_POSTGRES_CTL"], "restart")
    sql("CREATE EXTENSION IF NOT EXISTS pg_stat_statements")
    print("| Job | Nodes | Jobs a second | Against a local batch |", end=" ")
    print("Statements | Commits | WAL, in kB | Database CPU, in ms |")
    print("|---" * 8 + "|")
    for kind, (name, script) in enumerate(SCRIPTS.items()):
        local = 1 / measure(toolcell, script, size, "--jobs=15", config=config)[-1]
        for count in [1, 2, 3]:
            database = f"--database={DATABASE}?schema=benchmark_{kind}_{count}"
            with nodes(toolcell, count, config, database) as urls:
                server = "--server=" + ",".join(urls)
                measure(toolcell, script, max(size // 20, 1), server)
                sql("SELECT pg_stat_statements_reset()")
                statements, commits, wal, cpu, seconds = measure(toolcell, script, size, server)
            print(
                f"| {name} | {count} | {1 / seconds:.0f} | {1 / seconds / local:.2f} |",
                f"{statements:.1f} | {commits:.2f} | {wal / 1e3:.1f} | {cpu * 1e3:.2f} |",
                flush=True,
            )
        if "--statements" in sys.argv:
            columns = (
                r"calls, round(total_exec_time), left(regexp_replace(query, '\s+', ' ', 'g'), 99)"
            )
            print(sql(f"SELECT {columns} FROM pg_stat_statements ORDER BY 2 DESC LIMIT 25"))

    with nodes(toolcell, 1, "", f"--database={DATABASE}?schema=benchmark_idle"):
        time.sleep(IDLE_SECONDS)
        before = counters()
        time.sleep(IDLE_SECONDS)
        after = counters()
        connections = sql("SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = 'postgres'")
    statements = (after[0] - before[0]) / (after[-1] - before[-1])
    print(f"\nAn idle node: {statements:.1f} statements a second, {connections} connections")


if __name__ == "__main__":
    main(*[word for word in sys.argv[1:] if word != "--statements"])
