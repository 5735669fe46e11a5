"""The messages between a solution and its tests: plain data is copied, and the rest are handles.

A message is JSON, in which each object has one key that names what its value encodes.
"""

from __future__ import annotations

import builtins
import sys
from _json import encode_basestring_ascii, make_encoder, make_scanner

from toolcell_guest import rpc, tags
from toolcell_guest.grading import tables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_SCALARS: frozenset[type] = frozenset([str, int, float, bool, type(None)])
_SEQUENCES: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# These are copied by the values of the named attributes, which their classes take as arguments.
_RECORDS = {
    "complex": ("builtins", "real", "imag"),
    "range": ("builtins", "start", "stop", "step"),
    "slice": ("builtins", "start", "stop", "step"),
    "Fraction": ("fractions", "numerator", "denominator"),
    "timedelta": ("datetime", "days", "seconds", "microseconds"),
}
_MAPPINGS = ("OrderedDict", "Counter")
_MUTABLE = ("deque", "ndarray", "DataFrame", "Series")
_VIEWS = {type({}.keys()): "keys", type({}.values()): "values", type({}.items()): "items"}
_TYPES = {kind.__name__: kind for kind in (*_SCALARS, list, dict, bytes, *_SEQUENCES.values())}

_encode = make_encoder(None, None, encode_basestring_ascii, None, ":", ",", False, False, True)  # type: ignore[arg-type]


class Handle:
    """An object of the other sandbox. It never equals data, whatever its own `__eq__` says."""

    __slots__ = ("__weakref__", "_link", "_number")
    _link: Link
    _number: int

    def __init__(self, link: Link, number: int) -> None:
        object.__setattr__(self, "_link", link)
        object.__setattr__(self, "_number", number)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._link.call(self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        # Libraries look for such names, as numpy does for `__array_ufunc__`, and would let the
        # object take over a comparison.
        if name.startswith("__") and name not in ("__name__", "__doc__", "__dict__"):
            raise AttributeError(name)
        return self._link.ask("getattr", self, name)

    def __deepcopy__(self, memo: object) -> Any:
        return self._link.ask("deepcopy", self)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Handle and bool(self._link.ask("eq", self, other)))


def _forward(operation: str) -> Callable[..., Any]:
    return lambda handle, *args: handle._link.ask(operation, handle, *args)


def _forward_between_handles(operation: str) -> Callable[..., Any]:
    """An operator that was given the expected answer could return whatever passes the test."""
    return lambda handle, other: (
        handle._link.ask(operation, handle, other) if type(other) is Handle else NotImplemented
    )


FUNCTIONS = "len iter next reversed bool str repr hash int float abs setattr".split()
OPERATORS = "getitem setitem delitem neg pos invert".split()
BINARY_OPERATORS = "lt le gt ge add sub mul matmul truediv floordiv mod pow and or xor".split()
for _name in (*FUNCTIONS, *OPERATORS, "enter", "exit", "instancecheck", "subclasscheck", "copy"):
    setattr(Handle, f"__{_name}__", _forward(_name))
for _name in BINARY_OPERATORS:
    setattr(Handle, f"__{_name}__", _forward_between_handles(_name))


class Link:
    """One side's end of the conversation. A subclass says what the other side may ask."""

    strict = True
    object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int

    def __init__(self) -> None:
        self.requests_made = 0
        self._own: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._handles: dict[int, Handle] = {}
        self._errors: dict[int, type] = {}
        self._scan = make_scanner(self)  # type: ignore[arg-type]

    def perform(self, operation: str, *args: Any) -> Any:
        raise NotImplementedError

    def ended(self) -> BaseException:
        """Returns what to raise when the other side has ended."""
        raise NotImplementedError

    def raised(self, error: BaseException, where: str) -> BaseException:
        """Returns what to raise for an exception of the other side."""
        return error

    def describe(self, error: Exception) -> str:
        """Returns what the other side is told of where an exception was raised."""
        return ""

    def ask(self, operation: str, *args: Any) -> Any:
        self.requests_made += 1
        kind, *rest = self.converse(["ask", operation, *args])
        if kind == "returned":
            return rest[0]
        error_class, args, where = rest
        if not (isinstance(error_class, type) and issubclass(error_class, Exception)):
            error_class = RuntimeError
        # Either of these would end a loop over the test's cases, as if all had passed.
        if operation != "next" and issubclass(error_class, (StopIteration, StopAsyncIteration)):
            error_class, args = RuntimeError, ("it raised StopIteration",)
        error = error_class.__new__(error_class)
        error.args = tuple(args)
        raise self.raised(error, str(where))

    def call(self, function: Handle, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result, same_as, changes = self.ask("call", function, [*args], kwargs or None)
        given = [*args, *kwargs.values()]
        for position, content in changes or ():
            _replace_content(given[position], content)
        return result if same_as is None else given[same_as]

    def converse(self, message: list[Any] | None) -> list[Any]:
        """Sends a message, and answers the other side's requests until it sends something else."""
        text = self.dumps(message) if message else None
        while True:
            received = rpc.relay(text)
            if received is None:
                raise self.ended()
            try:
                kind, *rest = self._scan(received, 0)[0]
            except Exception as error:
                raise self.raised(
                    ValueError(f"its message cannot be read: {error!r}"), ""
                ) from None
            if kind != "ask":
                return [kind, *rest]
            try:
                text = self.dumps(["returned", self.perform(*rest)])
            except MemoryError:
                raise
            except Exception as error:
                args = [arg if type(arg) in _SCALARS else repr(arg) for arg in error.args]
                text = self.dumps(["raised", type(error), args, self.describe(error)])

    def perform_call(self, function: Any, args: list[Any], kwargs: dict[str, Any] | None) -> Any:
        """Calls a function, and returns also what it has done to the copies that it was given."""
        given = [*args, *(kwargs or {}).values()]
        if _SCALARS.issuperset(map(type, given)):
            return [function(*args, **(kwargs or {})), None, None]
        before = [
            (position, self.dumps(value))
            for position, value in enumerate(given)
            if isinstance(value, (list, dict, set, bytearray)) or type(value).__name__ in _MUTABLE
        ]
        result = function(*args, **(kwargs or {}))
        changes = [[at, given[at]] for at, text in before if self.dumps(given[at]) != text]
        for position, _ in before:
            if given[position] is result:
                return [None, position, changes]
        return [result, None, changes or None]

    def dumps(self, value: Any) -> str:
        try:
            return "".join(_encode(self._pack(value, _SCALARS), 0))
        except ValueError:
            # There is an integer with more digits than Python will write.
            return "".join(_encode(self._pack(value, _SCALARS - {int}), 0))

    def _pack(self, value: Any, scalars: frozenset[type]) -> Any:
        kind = type(value)
        if kind in scalars:
            return value
        if kind is Handle:
            return {"yours": value._number}
        if isinstance(value, list):
            if kind is list and scalars.issuperset(map(type, value)):
                return value
            return [it if type(it) in scalars else self._pack(it, scalars) for it in value]
        for name, parts in self._take_apart(value, kind):
            return {name: self._pack(parts, scalars)}
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._own)
            self._own.append(value)
        number = self._numbers[id(value)]
        if isinstance(value, type) and issubclass(value, Exception):
            return {"error": self._pack([number, value.__name__, value.__base__], scalars)}
        return {"coroutine" if kind.__name__ == "coroutine" else "mine": number}

    def _take_apart(self, value: Any, kind: type) -> list[tuple[str, Any]]:
        """Returns the name and parts of a value that is copied, or nothing for any other."""
        name, module = kind.__name__, kind.__module__
        if isinstance(value, dict):
            items = [part for pair in value.items() for part in pair]
            return [(name if name in _MAPPINGS else "dict", items)]
        if isinstance(value, tuple) and (fields := getattr(kind, "_fields", None)):
            return [("namedtuple", [name, [*fields], [*value]])]
        for base_name, base in _SEQUENCES.items():
            if isinstance(value, base):
                return [(base_name, [*value])]  # type: ignore[misc]
        if isinstance(value, type):
            is_common = _TYPES.get(value.__name__) is value
            is_error = issubclass(value, BaseException) and value.__module__ == "builtins"
            return [("type", value.__name__)] if is_common or is_error else []
        if module == "numpy" and name == "ndarray":
            return [("array", [value.tolist(), value.dtype.str, value.shape])]
        if module.startswith("pandas") and name in ("DataFrame", "Series"):
            return [("table", tables.take_apart(value))]
        if module.startswith("pathlib") and name.endswith("Path"):
            return [("path", str(value))]
        if module == "numpy" and hasattr(value, "item"):
            return [("same", value.item())]
        if isinstance(value, int):
            return [("hex", hex(value))]
        if isinstance(value, (str, float)):
            return [("same", str.__str__(value) if isinstance(value, str) else float(value))]
        if tagged := tags.tag(value):
            return [("bytearray" if kind is bytearray else "tagged", tagged)]
        if kind in _VIEWS:
            return [(_VIEWS[kind], [*value])]
        if (name, module) == ("deque", "collections"):
            return [("deque", [*value])]
        if name in _RECORDS and _RECORDS[name][0] == module:
            return [(name, [getattr(value, field) for field in _RECORDS[name][1:]])]
        return []

    def object_hook(self, fields: dict[str, Any]) -> Any:
        ((name, parts),) = fields.items()
        if name in _SEQUENCES:
            return _SEQUENCES[name](parts)
        if name == "mine":
            if parts not in self._handles:
                self._handles[parts] = Handle(self, parts)
            return self._handles[parts]
        if name == "coroutine":
            return self._awaited(Handle(self, parts))
        if name == "yours":
            return self._own[parts]
        if name == "error":
            return self._error_class(*parts)
        return _put_together(name, parts)

    async def _awaited(self, coroutine: Handle) -> Any:
        return self.ask("await", coroutine)

    def _error_class(self, number: int, name: str, base: Any) -> type:
        """Returns a class of this side that stands for an exception class of the other."""
        if number not in self._errors:
            is_error = isinstance(base, type) and issubclass(base, Exception)
            self._errors[number] = type(name, (base if is_error else Exception,), {})
        return self._errors[number]


def _put_together(name: str, parts: Any) -> Any:
    if name == "dict" or name in _MAPPINGS:
        items = dict(zip(parts[::2], parts[1::2]))
        return items if name == "dict" else getattr(__import__("collections"), name)(items)
    if name == "same":
        return parts
    if name == "hex":
        return int(parts, 16)
    if name in ("tagged", "bytearray"):
        return tags.untag(parts) if name == "tagged" else bytearray(tags.untag(parts))
    if name == "type":
        found = _TYPES.get(parts) or getattr(builtins, parts, None)
        is_error = isinstance(found, type) and issubclass(found, BaseException)
        return found if parts in _TYPES or is_error else Exception
    if name == "namedtuple":
        return __import__("collections").namedtuple(*parts[:2], rename=True)(*parts[2])
    if name == "deque":
        return __import__("collections").deque(parts)
    if name == "table":
        return tables.put_together(*parts)
    if name == "path":
        return __import__("pathlib").Path(parts)
    if name == "array":
        return __import__("numpy").array(parts[0], str(parts[1])).reshape(parts[2])
    if name in _VIEWS.values():
        pairs = {"keys": zip(parts, parts), "values": enumerate(parts), "items": parts}[name]
        return getattr(dict(pairs), name)()
    __import__(_RECORDS[name][0])
    return getattr(sys.modules[_RECORDS[name][0]], name)(*parts)


def _replace_content(original: Any, content: Any) -> None:
    """Makes an argument show what the function did to its copy."""
    kind = type(original).__name__
    if isinstance(original, (list, bytearray)):
        original[:] = content
    elif kind == "ndarray":
        original[...] = content
    elif kind in ("DataFrame", "Series"):
        original.__init__(content)
    elif kind == "deque":
        original.clear()
        original.extend(content)
    elif isinstance(original, (dict, set)):
        original.clear()
        original.update(content)
