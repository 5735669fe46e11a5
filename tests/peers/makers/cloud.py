"""The accounts, sandboxes and processes that all four stand-ins share."""

import asyncio
import collections
import contextlib
import itertools
import os
import sys

# A sandbox on a kernel without user namespaces, with a /mnt of its own.
WITHOUT_NAMESPACES = [
    *"unshare --user --map-root-user --mount sh -c".split(),
    'echo 0 >/proc/sys/user/max_user_namespaces && mount -t tmpfs tmpfs /mnt && exec "$@"',
    "sh",
]


class Refused(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


class AnswerLost(Exception):
    """The request has taken effect, and its connection breaks."""


class Account:
    """What one key has done. A test sets `faults`, and reads the rest."""

    def __init__(self):
        self.faults, self.sandboxes, self.creates = {}, [], 0
        self.images = {}

    def take_fault(self, name):
        """Whether a fault that is set to happen a number of times happens now."""
        self.faults[name] = self.faults.get(name, 0) - 1
        return self.faults[name] >= 0

    async def create(self, request, request_key, **fields):
        """Makes one sandbox for each `request_key`, as an idempotency key does."""
        self.creates += 1
        if self.faults.get("over_quota"):
            raise Refused(429, "too many sandboxes")
        sandbox = next((it for it in self.sandboxes if it.request_key == request_key), None)
        if not sandbox:
            sandbox = Sandbox(self, request, request_key, **fields)
            self.sandboxes.append(sandbox)
        while self.faults.get("holds_create"):
            await asyncio.sleep(0.02)
        if self.faults.get("loses_answer"):
            raise AnswerLost
        return sandbox

    def find(self, labels):
        # A search lags behind, so a new sandbox can be missing from it.
        if self.take_fault("empty_searches"):
            return []
        alive = [sandbox for sandbox in self.sandboxes if sandbox.state != "destroyed"]
        return [sandbox for sandbox in alive if labels.items() <= sandbox.labels.items()]

    def describe(self):
        shown = "id labels network lease memory_mib image state request renewals user commands"
        sandboxes = [{name: getattr(it, name) for name in shown.split()} for it in self.sandboxes]
        return {"creates": self.creates, "sandboxes": sandboxes}


accounts = collections.defaultdict(Account)
sandboxes = {}
_numbers = itertools.count(1)


def account(key):
    if accounts[key].faults.get("bad_key"):
        # An error that quotes the key shows whether toolcell masks it.
        raise Refused(401, f"the key {key} is not valid")
    return accounts[key]


class Sandbox:
    def __init__(self, account, request, request_key, labels, network, lease, memory_mib, image):
        self.id = f"sb-{next(_numbers):026}"
        self.account, self.request, self.request_key = account, request, request_key
        self.labels, self.network, self.lease = labels, network, lease
        self.memory_mib, self.image = memory_mib, image
        self.state, self.renewals, self.user, self.commands = "running", 0, None, []
        self.process = None
        self.home = f"{sys.argv[1]}/{self.id}"
        os.mkdir(self.home)
        sandboxes[self.id] = self

    async def start(self, argv, user):
        assert self.state == "running"
        self.user = user
        self.commands.append(list(argv))
        prefix = WITHOUT_NAMESPACES if self.account.faults.get("no_namespaces") else []
        variables = {"PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin", "HOME": self.home}
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            *prefix,
            *argv,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env={**variables, "TMPDIR": self.home},
        )
        self.process = Process(child, self.account)

    def end(self, state):
        if self.account.take_fault("failed_ends"):
            raise Refused(400, "try again")
        self.state = state
        if self.process and self.process.child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self.process.child.kill()


class Process:
    """A process whose output is kept as a log of (channel, bytes)."""

    def __init__(self, child, account):
        self.child, self.account = child, account
        self.log, self.bytes_written = [], 0
        self.changed = asyncio.Event()
        self.ended = asyncio.ensure_future(self._record())
        self.ended.add_done_callback(lambda _: self.changed.set())

    async def _record(self):
        async def record(channel, stream):
            while data := await stream.read(50_000):
                self.log.append((channel, data))
                self.changed.set()

        await asyncio.gather(
            record("stdout", self.child.stdout), record("stderr", self.child.stderr)
        )
        return await self.child.wait()

    async def follow(self, start=0, only=None):
        """Yields each entry with its number, until the process has ended."""
        for number in itertools.count(start):
            while number >= len(self.log):
                if self.ended.done():
                    return
                self.changed.clear()
                await self.changed.wait()
            channel, data = self.log[number]
            if only not in (None, channel):
                continue
            # Only a large output meets these faults, so that a script has begun by then.
            is_large = len(data) > 40_000
            if is_large and self.account.take_fault("cut_streams"):
                raise AnswerLost
            if is_large and self.account.take_fault("lost_frames"):
                self.log[number] = (channel, b"")
                continue
            yield number, channel, data

    async def write(self, data, offset=None):
        """Writes what comes after the bytes that an earlier attempt has written."""
        data = data if offset is None else data[self.bytes_written - offset :]
        self.bytes_written += len(data)
        with contextlib.suppress(ConnectionError):
            self.child.stdin.write(data)
            await self.child.stdin.drain()
