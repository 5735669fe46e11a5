"""What the adapter needs of a maker. Each maker's module has a `Maker` called `Adapter`."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Protocol

# Every sandbox has the first two labels, and one that is kept also has the third.
LABEL, ID_LABEL, NAME_LABEL = "toolcell", "toolcell-id", "toolcell-name"
LABEL_VALUE = "1"


class Failure(Exception):
    """An error whose message is already fit to show to the user."""


class Refusal(enum.Enum):
    NO_KEY = enum.auto()
    BAD_KEY = enum.auto()
    OVER_QUOTA = enum.auto()


@dataclass(frozen=True)
class Spec:
    """The sandbox that the host asks for."""

    id: str
    # A sandbox with a name keeps its disk when it stops. One without is destroyed.
    name: str | None
    # Without an image, the maker's own is used.
    image: str | None
    memory_mib: int
    network: bool
    # The maker ends the sandbox this long after it was created or last renewed.
    lease_seconds: int
    # The sandbox is never needed for longer than this.
    lifetime_seconds: int
    # The shell command that starts the shim.
    command: str

    @property
    def labels(self) -> dict[str, str]:
        labels = {LABEL: LABEL_VALUE, ID_LABEL: self.id}
        return {**labels, NAME_LABEL: self.name} if self.name else labels

    @property
    def name_at_maker(self) -> str:
        return f"toolcell-{self.name or self.id}"


class Output(Protocol):
    """Takes what a process prints, in pieces of any size."""

    async def stdout(self, text: str) -> None: ...

    async def stderr(self, text: str) -> None: ...


class Process(Protocol):
    async def write(self, data: bytes) -> None:
        """Writes to stdin. It is never called again before it has returned, or after an error."""

    async def wait(self) -> None:
        """Passes on the output until it ends."""


class Listed(Protocol):
    """A sandbox that a search has found."""

    id: str
    labels: dict[str, str]
    is_running: bool

    async def stop(self) -> None:
        """Ends a sandbox that has a name, and keeps its disk."""

    async def resume(self, spec: Spec) -> Sandbox:
        """Starts a stopped sandbox, with the network and the lease of `spec`."""

    async def destroy(self) -> None:
        """Ends the sandbox for good. It is no error if it is already gone."""


class Sandbox(Listed, Protocol):
    """A sandbox that this process has started."""

    async def start(self, command: str, output: Output) -> Process:
        """Runs a shell command without a terminal, once the sandbox has booted.

        It runs as root, with which the supervisor can give the script a cgroup.
        """

    async def renew(self, spec: Spec, elapsed_seconds: int) -> None:
        """Makes the lease whole again, now that this much of it has been used."""


class Maker(Protocol):
    async def prepare(self, spec: Spec) -> None:
        """Does what comes before `create` and starts no sandbox, so that it can be given up."""

    async def create(self, spec: Spec) -> Sandbox: ...

    async def find(self, label: str, value: str) -> list[Listed]:
        """Returns the sandboxes with this label, whether they run or are stopped."""

    @staticmethod
    def refusal(error: Exception) -> Refusal | None:
        """Says which refusal an error of the SDK is, if it is one."""
