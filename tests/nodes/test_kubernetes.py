#!/usr/bin/env python3
"""The manifests of the replicas, on a real cluster.

Usage: tests/rigs/cluster tests/rigs/postgres tests/nodes/test_kubernetes.py
"""

import json
import tempfile
import unittest

import replicas
from ledger import STEPS, Ledger, job
from replicas import kubectl
from support import eventually, get, read_results, start_batch, write_jobs

JOBS = 200


class Replicas(unittest.TestCase):
    def test_a_pod_that_is_deleted_during_a_batch_finishes_its_writes(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        ledger = Ledger(replicas.MACHINE)
        self.addCleanup(ledger.release)
        pods = replicas.apply(ledger.config())
        budget = ["get", "poddisruptionbudget", "toolcell", "--output=json"]
        eventually(
            "one pod may be disrupted",
            lambda: json.loads(kubectl(*budget))["status"]["disruptionsAllowed"] == 1,
        )

        # The client talks to the first pod, so it has to move on to another too.
        victim, address = next(iter(pods.items()))
        write_jobs(folder, map(job, range(JOBS)))
        ledger.delay = 1
        ledger.hold(address)
        client = start_batch(folder, replicas.server_flag(pods))
        self.addCleanup(client.kill)
        eventually("the pod has writes in flight", lambda: len(ledger.held) == 2)
        kubectl("delete", "pod", victim, "--wait=false")
        eventually("the pod drains", lambda: not get(f"http://{address}:8722/health"))
        ledger.delay = 0
        ledger.release()

        self.assertEqual(client.wait(timeout=120), 0)
        results = sorted((it["id"], it["backend"], it["output"]) for it in read_results(folder))
        self.assertEqual(results, [(number, "wasi", f"{STEPS}\n") for number in range(JOBS)])
        self.assertEqual(len(ledger.calls), JOBS * len(STEPS))
        self.assertEqual(set(ledger.effects.values()), {1})
        self.assertLessEqual(set(pods.values()), {call.node for call in ledger.calls})
        eventually("the pod is replaced", lambda: len(replicas.ready_pods().keys() - {victim}) == 3)


if __name__ == "__main__":
    unittest.main()
