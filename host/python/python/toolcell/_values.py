"""Converts between JSON and a run's values, which may be bytes, dates and decimals too."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from toolcell import _tags

Content = bytes | str | os.PathLike[str]
Files = Mapping[str, Content] | Iterable[os.PathLike[str]]


def _as_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, set | frozenset):
        return list(value)
    if type(value).__module__ == "numpy":
        return value.tolist()
    if tagged := _tags.tag(value):
        return tagged
    if callable(value):
        raise TypeError(
            "a function is not JSON; give tools to Cell(tools=[...]), and name them here"
        )
    raise TypeError(f"a {type(value).__name__} is not JSON serializable")


_ENCODER = json.JSONEncoder(default=_as_json, allow_nan=False)
_DECODER = json.JSONDecoder(object_hook=_tags.untag)


def dumps(value: object, encoder: json.JSONEncoder = _ENCODER) -> str:
    try:
        return encoder.encode(value)
    except ValueError as error:
        if "integer string conversion" not in str(error):
            raise
        return encoder.encode(_tags.with_long_integers_tagged(value))


def loads(text: str) -> Any:
    return _DECODER.decode(text)


def dumps_request(fields: Mapping[str, Any]) -> str:
    """Returns the JSON of a run's arguments or of a job, without those that are None."""
    given = {name: value for name, value in fields.items() if value is not None}
    if "files" in given:
        given["files"] = _encode_files(given["files"])
    if "inputs" in given:
        given["inputs"] = _with_floats_tagged(given["inputs"])
    return dumps(given)


def _with_floats_tagged(value: Any) -> Any:
    if type(value).__module__ == "numpy":
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _with_floats_tagged(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_floats_tagged(item) for item in value]
    return _tags.tag_if_not_finite(value) if isinstance(value, float) else value


def _encode_files(files: Any) -> dict[str, Any]:
    # A model's arguments may end up here, and they can hold only strings. So only a Path is ever
    # read from the host, and a string is always a file's content.
    if not isinstance(files, Mapping):
        paths = [files] if isinstance(files, os.PathLike) else list(files)
        if not all(isinstance(path, os.PathLike) for path in paths):
            raise TypeError("files must map names to contents, or be a list of pathlib.Path")
        files = {Path(path).name: path for path in paths}
        if len(files) < len(paths):
            raise ValueError("two of the files have the same name")
    return {os.fspath(name): _encode_content(content) for name, content in files.items()}


def _encode_content(content: Any) -> Any:
    if isinstance(content, os.PathLike):
        content = Path(content).read_bytes()
    elif hasattr(content, "read"):
        content = content.read()
    if isinstance(content, bytes | bytearray | memoryview):
        return {"base64": base64.b64encode(content).decode()}
    return {"text": content} if isinstance(content, str) else content
