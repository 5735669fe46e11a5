"""A batch's rate on long-lived pods that run wasi, against a pod for each job, on one cluster.

Usage: tests/rigs/cluster tests/rigs/postgres python3 tests/benchmarks/pods.py [JOBS [POD_JOBS]]
TOOLCELL_TEST_BINARY names the build, for the rig too.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "nodes"))
import replicas
from support import read_results, start_batch, write_jobs


def rate(size, *flags):
    with tempfile.TemporaryDirectory() as folder:
        write_jobs(folder, ({"id": n, "code": f"print({n})"} for n in range(size)))
        started = time.perf_counter()
        assert start_batch(folder, *flags).wait() == 0
        seconds = time.perf_counter() - started
        assert sum(it["output"] == f"{it['id']}\n" for it in read_results(folder)) == size
    return size / seconds


if __name__ == "__main__":
    sizes = [*map(int, sys.argv[1:]), *[20_000, 40][len(sys.argv) - 1 :]]
    server = replicas.server_flag(replicas.apply())
    rate(200, server)
    inside = rate(sizes[0], server)
    replicas.kubectl("delete", "deployment", "toolcell", "--cascade=foreground")
    os.environ["KUBECONFIG"] = os.environ["TOOLCELL_TEST_CLUSTER"]
    apart = rate(sizes[1], "--backend=kubernetes", "--image=toolcell-test:1")
    print(f"wasi in three pods: {inside:.0f} jobs a second, of {sizes[0]}")
    print(f"a pod for each job: {apart:.2f} jobs a second, of {sizes[1]}")
    print(f"ratio: {inside / apart:.0f}")
