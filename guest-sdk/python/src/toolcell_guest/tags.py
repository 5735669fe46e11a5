"""The values that JSON lacks, as objects of the form `{"$toolcell": KIND, "value": TEXT}`.

The Python package uses this file too, so that both ends of the bridge agree.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KEY = "$toolcell"
# Python refuses to convert between an integer and more than 4,300 decimal digits, so a longer
# integer is tagged and written in hexadecimal.
_MAX_PLAIN_BITS = 13_000


def tag(value: object) -> dict[str, str] | None:
    """Returns the tagged form of a value, or None if it is not of a kind that has one."""
    # A value cannot be a date or a decimal unless its module has been imported.
    datetime, decimal = sys.modules.get("datetime"), sys.modules.get("decimal")
    if isinstance(value, (bytes, bytearray, memoryview)):
        import binascii

        return {KEY: "bytes", "value": binascii.b2a_base64(value, newline=False).decode()}
    if isinstance(value, int) and value.bit_length() > _MAX_PLAIN_BITS:
        return {KEY: "int", "value": hex(value)}
    if decimal and isinstance(value, decimal.Decimal):
        return {KEY: "decimal", "value": str(value)}
    for kind in ("datetime", "date", "time") if datetime else ():
        # The class's own method is called, since pandas's would add nanoseconds. Its "not a time"
        # is the only date that differs from itself.
        if isinstance(value, getattr(datetime, kind)) and value == value:
            return {KEY: kind, "value": getattr(datetime, kind).isoformat(value)}
    return None


def tag_if_not_finite(number: float) -> Any:
    """Only a run's inputs and value have this tag. A tool is refused a number that JSON lacks."""
    return number if number - number == 0 else {KEY: "float", "value": repr(float(number))}


def with_long_integers_tagged(value: Any) -> Any:
    """Returns a copy for a JSON encoder, which offers no hook for integers."""
    if isinstance(value, dict):
        return {key: with_long_integers_tagged(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [with_long_integers_tagged(item) for item in value]
    return (isinstance(value, int) and tag(value)) or value


def untag(fields: dict[str, Any]) -> Any:
    """Returns the value that an object stands for. It is a JSON decoder's `object_hook`."""
    if len(fields) != 2 or KEY not in fields or not isinstance(text := fields.get("value"), str):
        return fields
    kind = fields[KEY]
    try:
        if kind == "int":
            return int(text, 0)
        if kind == "float":
            return float(text)
        if kind == "bytes":
            return __import__("binascii").a2b_base64(text)
        if kind == "decimal":
            return __import__("decimal").Decimal(text)
        if kind in ("datetime", "date", "time"):
            return getattr(__import__("datetime"), kind).fromisoformat(text.replace("Z", "+00:00"))
    except (ValueError, ArithmeticError):
        pass  # A tool's data may merely look like a tagged value.
    return fields
