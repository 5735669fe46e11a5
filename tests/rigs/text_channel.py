"""Takes the place of `--sdk-python`, and gives the hosted adapter a maker with a poor connection.

The maker's sandbox is a local `sh`. Both ways the channel carries only ASCII, delays what it
carries, and cuts it into pieces at random. Everything else is the product's own adapter and shim.

TEXT_CHANNEL_FAULT spoils the channel once 1 MiB has passed: `cut`, `drop` or `repeat` in the
output, and `drop_input` or `fail_input` in the input.
"""

import asyncio
import importlib.metadata
import os
import random
import sys
import types

FAULT, FAULT_AT_BYTES = os.environ.get("TEXT_CHANNEL_FAULT"), 1 << 20
LATENCY_SECONDS = 0.002
chance = random.Random(19)


def pieces(data):
    text = data.decode("ascii")
    while text:
        size = chance.choice([1, 3, 77, 4096, 50_000, 50_000])
        yield text[:size]
        text = text[size:]


class Sandbox:
    id, labels, is_running = "local", {}, True

    def __init__(self):
        self.passed = {"input": 0, "output": 0}
        self.shell = None

    async def start(self, command, output):
        self.output, pipe = output, asyncio.subprocess.PIPE
        kept = {name: os.environ[name] for name in ["HOME", "PATH", "TMPDIR"] if name in os.environ}
        self.shell = await asyncio.create_subprocess_exec(
            "sh", "-c", command, stdin=pipe, stdout=pipe, stderr=pipe, env=kept
        )
        return self

    def fault(self, direction, piece):
        before = self.passed[direction]
        self.passed[direction] += len(piece)
        return FAULT if before < FAULT_AT_BYTES <= self.passed[direction] else None

    async def write(self, data):
        await asyncio.sleep(LATENCY_SECONDS)
        for piece in pieces(data):
            fault = self.fault("input", piece)
            if fault != "drop_input":
                self.shell.stdin.write(piece.encode())
                await self.shell.stdin.drain()
            if fault == "fail_input":
                raise ConnectionError("the answer to a write was lost")

    async def wait(self):
        while data := await self.shell.stdout.read(1 << 18):
            await asyncio.sleep(LATENCY_SECONDS)
            for piece in pieces(data):
                fault = self.fault("output", piece)
                if fault == "cut":
                    raise ConnectionError("the connection was cut")
                for _ in range({"drop": 0, "repeat": 2}.get(fault, 1)):
                    await self.output.stdout(piece)
        await self.output.stderr((await self.shell.stderr.read()).decode())

    async def renew(self, spec, elapsed_seconds):
        pass

    async def destroy(self):
        """Lets the supervisor clean up after itself, since this machine does not go away."""
        if self.shell:
            self.shell.stdin.close()
            await asyncio.sleep(0)
            while await self.shell.stdout.read(1 << 18):
                pass


class Adapter:
    async def prepare(self, spec):
        pass

    async def create(self, spec):
        return Sandbox()

    async def find(self, label, value):
        return []

    @staticmethod
    def refusal(error):
        return None


def pinned_version(name):
    with open(os.path.join(os.path.dirname(__file__), "sdks.txt")) as pins:
        return next(line.split("==")[1].strip() for line in pins if line.startswith(f"{name}=="))


importlib.metadata.version = pinned_version
sys.modules["toolcell_hosted.e2b"] = types.SimpleNamespace(Adapter=Adapter, __spec__=None)
boot, *arguments = sys.argv[sys.argv.index("-c") + 1 :]
sys.argv = ["-c", *arguments]
exec(boot, {})
