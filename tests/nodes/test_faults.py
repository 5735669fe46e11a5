#!/usr/bin/env python3
"""Three nodes in containers run one batch, while each of them and the database fails in turn.

Needs Docker, Debian's PostgreSQL and the image of tests/rigs/install.
Usage: [TOOLCELL_TEST_JOBS=10000] tests/nodes/test_faults.py
"""

import os
import time
import unittest

from containers import Containers, docker
from ledger import STEPS, job
from support import eventually, read_results, start_batch, write_jobs

JOBS = int(os.environ.get("TOOLCELL_TEST_JOBS", 600))
LEASE_SECONDS = 5
JOBS_AT_ONCE = 4
# The ledger answers so slowly that the batch would last this long, until the last fault is over.
PACED_SECONDS = 240


class Faults(unittest.TestCase):
    def setUp(self):
        flags = [f"--lease={LEASE_SECONDS}s", f"--jobs={JOBS_AT_ONCE + 1}"]
        self.containers = self.enterContext(Containers(3, *flags))
        self.containers.start()
        self.ledger = self.containers.ledger
        self.faults = 0
        # These writes took effect on a node that lost its lease before it had their answers.
        self.stranded = []

    def hold(self, node):
        """Waits until the node has two writes in flight, one with a key and one without."""
        self.ledger.hold(self.containers.address(node))
        eventually("both writes are held", lambda: len(self.ledger.held) == 2)
        self.faults += 1
        return list(self.ledger.held.values())

    def await_work_of(self, node):
        address, seen = self.containers.address(node), len(self.ledger.calls)
        calls = self.ledger.calls
        eventually("the node works", lambda: any(call.node == address for call in calls[seen:]))

    def await_repeat(self, held):
        """Waits until the job with the key has been taken over, and has repeated its held write."""
        (keyed,) = [call for call in held if call.kind == "keyed"]
        calls = self.ledger.calls
        eventually(
            "the job is taken over",
            lambda: sum((call.job, call.step) == (keyed.job, 1) for call in calls) > 1,
        )
        self.stranded += held

    def fail_node(self, node, fault, repair):
        held = self.hold(node)
        docker(*fault, node)
        self.await_repeat(held)
        # The node gets its answers now, and so would go on to each job's second write.
        self.ledger.release()
        docker(*repair, node)
        self.await_work_of(node)

    def fail_database(self, outlasts_lease):
        held = self.hold(self.containers.nodes[0])
        docker("kill", self.containers.database)
        if outlasts_lease:
            time.sleep(LEASE_SECONDS + 1)
        self.ledger.release()
        self.containers.start_database()
        if outlasts_lease:
            self.await_repeat(held)
        for node in self.containers.nodes:
            self.await_work_of(node)

    def test_no_job_is_lost_and_no_write_is_made_twice(self):
        containers, ledger, folder = self.containers, self.ledger, self.containers.folder
        first, second, third = containers.nodes
        write_jobs(folder, map(job, range(JOBS)))
        ledger.delay = PACED_SECONDS * 3 * JOBS_AT_ONCE / (JOBS * len(STEPS))
        server = "--server=" + ",".join(map(containers.url, containers.nodes))
        client = start_batch(folder, server)
        self.addCleanup(client.kill)

        self.fail_node(first, ["kill"], ["start"])
        self.fail_node(third, ["kill", "--signal=STOP"], ["kill", "--signal=CONT"])
        cut, join = (["network", verb, containers.back] for verb in ["disconnect", "connect"])
        self.fail_node(second, cut, join)
        self.assertIsNone(client.poll())
        client.kill()
        client.wait()
        client = start_batch(folder, server, "--resume")
        self.addCleanup(client.kill)
        self.fail_database(outlasts_lease=False)
        self.fail_database(outlasts_lease=True)
        ledger.delay = 0
        self.assertEqual(client.wait(timeout=120 + JOBS / 5), 1)

        results = read_results(folder)
        self.assertEqual(sorted(result["id"] for result in results), list(range(JOBS)))
        self.assertEqual([write for write, count in ledger.effects.items() if count > 1], [])
        in_doubt = set()
        for result in results:
            number = result["id"]
            if result["status"] == "success":
                self.assertEqual(result["output"], f"{STEPS}\n")
                self.assertEqual([ledger.effects[number, step] for step in STEPS], [1, 1])
            else:
                self.assertEqual(number % 2, 1, f"a job with a key has failed: {result}")
                self.assertIn("the outcome of a write is unknown", result["error"])
                self.assertIn(f'"job":{number}', result["error"])
                in_doubt.add(number)
        for call in self.stranded:
            if call.kind == "plain":
                self.assertIn(call.job, in_doubt)
                self.assertEqual([ledger.effects[call.job, step] for step in STEPS], [1, 0])
        self.assertLessEqual(len(in_doubt), self.faults * 3 * JOBS_AT_ONCE)
        for node in containers.nodes:
            self.assertNotIn("panicked", containers.log(node))
        made = sum(ledger.effects.values())
        print(
            f"\n{JOBS} jobs and {self.faults} faults: {made} writes, none twice;",
            f"{len(ledger.calls) - made} repeats by key; {len(in_doubt)} jobs reported in doubt",
        )


if __name__ == "__main__":
    unittest.main()
