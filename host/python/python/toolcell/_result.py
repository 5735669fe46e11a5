"""The `Result` class, which holds the outcome of a run."""

from __future__ import annotations

import base64
import html
import json
from typing import Any, Literal

from toolcell import _values


class File(dict[str, Any]):
    """A file that a script made or changed in /mnt/data. It is also a dict of its fields."""

    path: str
    size: int
    mime: str

    def __init__(self, fields: dict[str, Any], content: bytes | None) -> None:
        super().__init__(fields)
        vars(self).update(fields)
        self._content = content

    def read(self) -> bytes:
        """Return the file's exact bytes."""
        if self._content is None:
            raise OSError(f"{self.path} was not kept; the result's warning says why")
        return self._content


class Image(dict[str, str]):
    """An image that a script showed. `data` is in base64. It is also the dict of its two fields."""

    mime: str
    data: str

    def __init__(self, fields: dict[str, str]) -> None:
        super().__init__(fields)
        vars(self).update(fields)

    def read(self) -> bytes:
        """Return the image's bytes."""
        return base64.b64decode(self.data)

    def __repr__(self) -> str:
        return f"Image({self.mime!r}, {len(self.data) * 3 // 4} bytes)"

    def _repr_html_(self) -> str:
        return f'<img src="data:{self.mime};base64,{self.data}">'

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {self.mime: self.data}


class Result:
    """The outcome of a run. `str(result)` is what a model is shown.

    `value` is the script's last expression, in which bytes, dates and decimals have their types.
    The result of a batch's job also has that job's `id` and `meta`, and a graded one its `task`.
    """

    id: str | int | None = None
    meta: Any = None
    task: str | None = None
    status: Literal["success", "error", "timeout", "interrupted", "pending_approval"]
    output: str
    stderr: str
    exit_code: int
    error: str | None = None
    warning: str | None = None
    hint: str | None = None
    advice: str | None = None
    verdict: Literal["passed", "wrong", "error", "timeout", "memory"] | None = None
    value: Any
    value_text: str | None
    files: list[File]
    images: list[Image]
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

    def __init__(
        self, as_json: str, for_model: str, value: str | None, contents: list[bytes | None]
    ) -> None:
        self._json = as_json
        self._for_model = for_model
        vars(self).update(self.to_dict())
        if value is not None:
            self.value = _values.loads(value)
        if self.files:
            self.files = [File(*pair) for pair in zip(self.files, contents, strict=True)]
        if self.images:
            self.images = [Image(fields) for fields in self.images]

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

    def _repr_html_(self) -> str:
        """Shows the text and the images in a notebook."""
        images = "".join(image._repr_html_() for image in self.images)
        return f"<pre>{html.escape(self._for_model)}</pre>{images}"
