"""Passes a script's output to the user's callbacks while the script runs."""

from __future__ import annotations

import codecs
from collections.abc import Callable

from toolcell._calls import Calls

OnOutput = Callable[[str], object] | None


class OutputCallbacks:
    def __init__(self, calls: Calls, on_stdout: OnOutput, on_stderr: OnOutput) -> None:
        self._calls = calls
        self._callbacks = {"stdout": on_stdout, "stderr": on_stderr}
        # A character may be split between two chunks.
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {stream: decoder("replace") for stream in self._callbacks}
        self._failure: BaseException | None = None

    def __call__(self, run_id: str, stream: str, chunk: bytes) -> bool:
        """Returns whether the script may go on. An empty chunk marks the end of a stream."""
        text = self._decoders[stream].decode(chunk, final=not chunk)
        try:
            if text and (callback := self._callbacks[stream]):
                self._calls.call(run_id, callback, text)
        except BaseException as error:
            self._failure = self._failure or error
        return self._failure is None

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure
