"""A function's schemas, and the conversions between its types and JSON."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import typing
from collections.abc import Callable, Mapping
from typing import Any

import docstring_parser
import pydantic
import pydantic_core
from toolcell import _tags, _values
from toolcell._tool import NotMadeError, Tool

_KEY = "idempotency_key"


class Signature:
    def __init__(self, tool: Tool) -> None:
        self.function = tool.function
        if not callable(tool.function):
            raise TypeError(
                f"a tool must be a function, and not a {type(tool.function).__name__}; "
                "toolcell.adapters takes the tools of agent frameworks"
            )
        inner = _defining_function(tool.function)
        self.name: str = tool.name or getattr(inner, "__name__", "")
        if not tool.name and (not self.name.isidentifier() or self.name == "__call__"):
            raise ValueError(f"{tool.function!r} needs a name: pass Tool(function, name=...)")
        doc = docstring_parser.parse(inspect.getdoc(inner) or "")
        text = "\n".join(filter(None, [doc.short_description, doc.long_description]))
        # What a partial has bound is the host's choice, and not the script's to replace.
        self._bound = set(getattr(tool.function, "keywords", {}))
        parameters = inspect.signature(tool.function).parameters
        keyed = parameters.get(_KEY)
        self._wants_key = keyed is not None and keyed.kind is keyed.KEYWORD_ONLY
        if self._wants_key:
            self._bound.add(_KEY)
        self._model: type[pydantic.BaseModel] | None = None
        self._positional: list[str] = []
        if tool.input_schema is None:
            input_schema, output_schema = self._read_hints(_hints(inner), parameters, doc)
        else:
            input_schema, output_schema = dict(tool.input_schema), {}
        self.declaration = {
            "name": self.name,
            "description": tool.description or text,
            "input_schema": input_schema,
            "output_schema": dict(tool.output_schema or output_schema),
            "effects": tool.effects,
        }

    def _read_hints(
        self,
        hints: dict[str, Any],
        parameters: Mapping[str, inspect.Parameter],
        doc: docstring_parser.Docstring,
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Makes the model that converts the arguments, and returns the two schemas."""
        given = [parameter for name, parameter in parameters.items() if name not in self._bound]
        named = [
            parameter
            for parameter in given
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        ]
        notes = {note.arg_name: note.description for note in doc.params}
        # Each field has its parameter's name as an alias, since pydantic reserves some field names.
        fields: dict[str, Any] = {
            f"field_{place}": _field(
                parameter, hints.get(parameter.name, Any), notes.get(parameter.name)
            )
            for place, parameter in enumerate(named)
        }
        self._is_open = any(parameter.kind is parameter.VAR_KEYWORD for parameter in given)
        config = pydantic.ConfigDict(extra="allow" if self._is_open else "forbid")
        try:
            model = pydantic.create_model("Arguments", __config__=config, **fields)
            input_schema = model.model_json_schema()
        except pydantic.PydanticUserError as error:
            raise TypeError(f"a parameter of {self.name} cannot be JSON: {error}") from None
        self._model = model
        # Whatever does not depend on a call is worked out here, since a script may make thousands.
        self._fields = [
            (field, parameter.name, parameter.default, _needs_own_default(parameter))
            for field, parameter in zip(fields, named, strict=True)
        ]
        self._positional = [
            parameter.name for parameter in named if parameter.kind is parameter.POSITIONAL_ONLY
        ]
        return input_schema, _output_schema(hints.get("return", Any))

    def _convert(self, arguments: str) -> dict[str, Any]:
        """Returns the keywords for a call, given the JSON of its arguments."""
        if self._model is None:
            return self._without_bound(_values.loads(arguments))
        validator = self._model.__pydantic_validator__
        if _tags.KEY in arguments:
            parsed = validator.validate_python(_values.loads(arguments))
        else:
            parsed = validator.validate_json(arguments)
        kwargs = self._without_bound(dict(parsed.__pydantic_extra__)) if self._is_open else {}
        values = parsed.__dict__
        for field, name, default, needs_own_default in self._fields:
            is_left_out = needs_own_default and field not in parsed.__pydantic_fields_set__
            kwargs[name] = default if is_left_out else values[field]
        return kwargs

    def _without_bound(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        if fixed := self._bound & kwargs.keys():
            raise TypeError(f"{fixed.pop()} cannot be passed")
        return kwargs

    def call(self, arguments: str, key: str) -> Any:
        try:
            kwargs = self._convert(arguments)
        except Exception as error:
            raise NotMadeError(error) from error
        if self._wants_key:
            kwargs[_KEY] = key
        if self._positional:
            return self.function(*[kwargs.pop(name) for name in self._positional], **kwargs)
        return self.function(**kwargs)

    @staticmethod
    def encode(result: Any) -> bytes:
        try:
            return _values.dumps(result, _ENCODER).encode()
        except (TypeError, ValueError):
            # pydantic also takes keys that are not text, and numbers that are not finite.
            return pydantic_core.to_json(result, inf_nan_mode="strings")


def _as_json(value: Any) -> Any:
    """Takes an object apart so that the bytes and dates inside it keep their types."""
    if tagged := _tags.tag(value):
        return tagged
    if isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value):
        return _ANY.dump_python(value, by_alias=True)
    if isinstance(value, set | frozenset):
        return list(value)
    return pydantic_core.to_jsonable_python(value)


_ANY: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(Any)
_ENCODER = json.JSONEncoder(
    default=_as_json, allow_nan=False, ensure_ascii=False, separators=(",", ":")
)


def _needs_own_default(parameter: inspect.Parameter) -> bool:
    """Whether a call that leaves the parameter out gets its default itself, not pydantic's copy."""
    default = parameter.default
    return default is not parameter.empty and not isinstance(default, pydantic.fields.FieldInfo)


def _defining_function(function: Callable[..., Any]) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    is_plain = inspect.isroutine(function) or inspect.isclass(function)
    return function if is_plain or hasattr(function, "__wrapped__") else type(function).__call__


def _hints(function: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        raise TypeError(f"a type hint of {function.__name__} is not defined: {error}") from None


def _field(parameter: inspect.Parameter, hint: Any, note: str | None) -> tuple[Any, Any]:
    named = pydantic.Field(alias=parameter.name)
    noted = [pydantic.Field(description=note)] if note else []
    default = ... if parameter.default is parameter.empty else parameter.default
    return typing.Annotated[(hint, named, *noted)], default


def _output_schema(hint: Any) -> dict[str, Any]:
    try:
        return pydantic.TypeAdapter(hint).json_schema(mode="serialization")
    except pydantic.PydanticUserError:
        return {}  # The schema only documents the result, so the tool works without one.
