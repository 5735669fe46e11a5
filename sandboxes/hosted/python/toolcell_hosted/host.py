"""The adapter's three streams to the host, and the messages that it writes for the user."""

from __future__ import annotations

import asyncio
import os
import signal
from collections.abc import Callable

from toolcell_hosted.maker import Failure, Refusal

# The host logs a line of stderr that starts with this, even if the run has succeeded.
_WARNING = "warning: "
_MAX_WAITING_BYTES = 1 << 20
_MAX_MESSAGE_CHARS = 1200
# A shorter value is no real key, and masking it would garble ordinary words.
_MIN_KEY_CHARS = 8


class Messages:
    """Takes stderr for the adapter's own messages, and hides the keys in them."""

    def __init__(self, title: str, key_variables: list[str]) -> None:
        self.title = title
        # This becomes the maker's own function once its SDK has been imported.
        self.refusal: Callable[[Exception], Refusal | None] = lambda _: None
        self._fd: int | None = _take(2)
        self._keys = {name: os.environ.get(name, "").strip() for name in key_variables}

    def tell(self, message: str) -> None:
        for name, key in self._keys.items():
            if len(key) >= _MIN_KEY_CHARS:
                message = message.replace(key, f"[secret {name}]")
        line = " ".join(message.split())[:_MAX_MESSAGE_CHARS]
        try:
            if self._fd is not None:
                os.write(self._fd, f"{line}\n".encode(errors="replace"))
        except OSError:
            pass  # The host has died, and the sandbox must still be destroyed.

    def warn(self, message: str) -> None:
        self.tell(_WARNING + message)

    def explain(self, error: BaseException) -> str:
        """Describes an error of the adapter or of the SDK, with its remedy if one is known."""
        if isinstance(error, Failure):
            return f"{error}: {self.explain(error.__cause__)}" if error.__cause__ else str(error)
        title, variables = self.title, ", ".join(self._keys)
        said = f"{type(error).__name__}: {error}".rstrip(":. ")
        refusal = self.refusal(error) if isinstance(error, Exception) else None
        if refusal == Refusal.NO_KEY:
            return f"there is no key for {title}; set {variables}"
        if refusal == Refusal.BAD_KEY:
            return f"{title} refused the key; check {variables} ({said})"
        if refusal == Refusal.OVER_QUOTA:
            return (
                f"the account is over a rate limit or quota of {title}; try again later, or with "
                f"fewer sandboxes at once ({said})"
            )
        return f"{title} did not answer in time" if said == "TimeoutError" else said

    def close(self) -> None:
        """Tells the host that it need not wait for the adapter any longer."""
        if self._fd is not None:
            os.close(self._fd)
        self._fd = None


class Host:
    """The host's stream. `has_stopped` is set once it closes, or a signal comes."""

    def __init__(self) -> None:
        self.stdout_fd = _take(1)

    async def connect(self) -> None:
        loop = asyncio.get_running_loop()
        self.has_stopped = has_stopped = asyncio.Event()

        class Pipe(asyncio.StreamReaderProtocol):
            def connection_lost(self, error: Exception | None) -> None:
                super().connection_lost(error)
                has_stopped.set()

        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, has_stopped.set)
        self.reader = asyncio.StreamReader(_MAX_WAITING_BYTES)
        await loop.connect_read_pipe(lambda: Pipe(self.reader), open(_take(0), "rb", 0))
        stdout = open(self.stdout_fd, "wb", 0)
        ends = await loop.connect_write_pipe(lambda: Pipe(asyncio.StreamReader()), stdout)
        self.writer = asyncio.StreamWriter(*ends, None, loop)


def _take(fd: int) -> int:
    """Moves a standard stream to another descriptor, so that nothing an SDK prints can reach it."""
    taken, null = os.dup(fd), os.open(os.devnull, os.O_RDWR)
    os.dup2(null, fd)
    os.close(null)
    return taken
