"""Gives a sandbox the globals that a smolagents script expects.

The adapter runs this file's text in the sandbox. It also imports it, so that both ends agree on how
values cross. Native backends may have Python 3.9.
"""

from __future__ import annotations

import datetime
import decimal
import importlib
import io
import math
import sys
from collections.abc import Callable
from typing import Any

_KIND = "$smolagents"
_PLAIN = (str, int, bytes, decimal.Decimal, datetime.date, datetime.time, type(None))
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


class HostObject:
    """Stands for an object that stays on the host. A script can pass it to tools."""

    def __init__(self, number: int, text: str) -> None:
        self.number = number
        self.text = text

    def __repr__(self) -> str:
        return self.text


def pack(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Returns a form that the bridge carries exactly. `convert` replaces a value that has none."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {_KIND: "float", "value": str(value)}
    if isinstance(value, list):
        return [pack(item, convert) for item in value]
    if isinstance(value, dict):
        if _KIND not in value and all(isinstance(key, str) for key in value):
            return {key: pack(item, convert) for key, item in value.items()}
        return {_KIND: "dict", "value": pack([list(pair) for pair in value.items()], convert)}
    for kind, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            return {_KIND: kind, "value": [pack(item, convert) for item in value]}
    if isinstance(value, HostObject):
        return {_KIND: "object", "value": [value.number, value.text]}
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return pack(value.tolist(), convert)
    # A value cannot be an image unless Pillow has been imported.
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(value, pillow.Image):
        png = io.BytesIO()
        is_storable = value.mode in ("1", "L", "LA", "P", "I;16", "RGB", "RGBA")
        (value if is_storable else value.convert("RGB")).save(png, "PNG")
        return {_KIND: "image", "value": png.getvalue()}
    return pack(convert(value), convert)


def unpack(value: Any, find: Callable[[int, str], Any]) -> Any:
    """Reverses `pack`. `find` returns what a `HostObject`'s number and text stand for."""
    if isinstance(value, list):
        return [unpack(item, find) for item in value]
    if not isinstance(value, dict):
        return value
    if _KIND not in value:
        return {key: unpack(item, find) for key, item in value.items()}
    kind, content = value[_KIND], unpack(value["value"], find)
    if kind == "object":
        return find(*content)
    if kind == "image":
        return _image(content)
    makers: dict[str, Callable[[Any], Any]] = {"float": float, "dict": dict, **_COLLECTIONS}
    return makers[kind](content)


def _image(png: bytes) -> Any:
    try:
        pillow = importlib.import_module("PIL.Image")
    except ImportError:
        return png
    return pillow.open(io.BytesIO(png), formats=["PNG"])


def _function(name: str, parameters: list[str]) -> Callable[..., Any]:
    host_tools = importlib.import_module("host_tools")

    def call(*args: Any, **kwargs: Any) -> Any:
        is_answer = name == "final_answer"
        # smolagents lets one dict hold all the arguments.
        only = args[0] if len(args) == 1 and not kwargs else None
        if isinstance(only, dict) and only and set(only) <= set(parameters):
            args, kwargs = (), only
        named = dict(zip(parameters, args))  # noqa: B905
        if len(named) < len(args) or named.keys() & kwargs.keys():
            raise TypeError(f"{name}() takes each of these arguments once: {', '.join(parameters)}")
        result = host_tools.call(name, pack({**named, **kwargs}, str if is_answer else _refuse))
        if is_answer:
            raise SystemExit(0)
        return unpack(result, HostObject)

    call.__name__ = call.__qualname__ = name
    return call


def _refuse(value: Any) -> Any:
    raise TypeError(
        f"a {type(value).__name__} cannot be passed to a tool; convert it to plain data"
    )


def script_globals(tools: dict[str, list[str]], variables: Any) -> dict[str, Any]:
    functions = {name: _function(name, parameters) for name, parameters in tools.items()}
    return {**unpack(variables, HostObject), **functions}
