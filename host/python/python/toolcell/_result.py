"""The `Result` class, which holds the outcome of a run."""

from __future__ import annotations

import json
from typing import Any, Literal


class Result:
    """The outcome of a run. `str(result)` is what a model is shown.

    The result of a batch's job also has that job's `id`.
    """

    id: str | int | None = None
    status: Literal["success", "error", "timeout", "interrupted", "pending_approval"]
    output: str
    stderr: str
    exit_code: int
    error: str | None = None
    warning: str | None = None
    hint: str | None = None
    limit: str | None = None
    session: dict[str, Any] | None = None
    approval: dict[str, Any] | None = None
    preview: dict[str, Any] | None = None
    tool_calls_made: int
    duration_seconds: float
    stdout_truncated: bool
    stdout_bytes_captured: int
    stdout_bytes_total: int
    stdout_bytes_omitted: int
    run_id: str
    backend: str
    receipt: dict[str, Any]

    def __init__(self, as_json: str, for_model: str) -> None:
        self._json = as_json
        self._for_model = for_model
        vars(self).update(self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """Return the result as the same object that the command line, MCP and HTTP give."""
        fields: dict[str, Any] = json.loads(self._json)
        return fields

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]

    def __str__(self) -> str:
        return self._for_model

    def __repr__(self) -> str:
        return f"Result(status={self.status!r}, output={self.output!r}, error={self.error!r})"
