"""JSON and the limits of the wire protocol.

The C accelerator is used directly because importing `json` costs as much as starting Python.
"""

from __future__ import annotations

from _json import encode_basestring, make_encoder, make_scanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# These limits match the constants in the protocol crate, which the host enforces.
MAX_MESSAGE_BYTES = 32 << 20
MAX_REQUESTS_IN_FLIGHT = 128


class _Syntax:
    strict = True
    object_hook = object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int


def _as_json(value: Any) -> Any:
    if hasattr(value, "__fspath__"):
        return value.__fspath__()
    if isinstance(value, (set, frozenset, range, type({}.keys()), type({}.values()))):
        return list(value)
    raise TypeError(
        f"a {type(value).__name__} is not JSON; pass str, int, float, bool, None, list or dict"
    )


scan = make_scanner(_Syntax)  # type: ignore[arg-type]
encode_in_parts = make_encoder(
    None, _as_json, encode_basestring, None, ":", ",", False, False, False
)


def dumps(value: object) -> str:
    return "".join(encode_in_parts(value, 0))


def loads(text: str) -> Any:
    return scan(text, 0)[0]
