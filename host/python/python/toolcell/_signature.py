"""A function's schemas, and the conversions between its types and JSON."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

import docstring_parser
import pydantic
import pydantic_core
from toolcell._tool import NotMadeError, Tool

_KEY = "idempotency_key"


class Signature:
    def __init__(self, tool: Tool) -> None:
        self.function = tool.function
        inner = _defining_function(tool.function)
        self.name: str = tool.name or getattr(inner, "__name__", "")
        if not tool.name and not self.name.isidentifier():
            raise ValueError(f"{tool.function!r} needs a name: pass Tool(function, name=...)")
        doc = docstring_parser.parse(inspect.getdoc(inner) or "")
        hints = _hints(inner)
        # What a partial has bound is the host's choice, and not the script's to replace.
        bound = getattr(tool.function, "keywords", {})
        parameters = inspect.signature(tool.function).parameters
        keyed = parameters.get(_KEY)
        self._wants_key = keyed is not None and keyed.kind is keyed.KEYWORD_ONLY
        self._bound = set(bound)
        if self._wants_key:
            self._bound.add(_KEY)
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
        self._validate = model.__pydantic_validator__.validate_json
        # Whatever does not depend on a call is worked out here, since a script may make thousands.
        self._fields = [
            (field, parameter.name, parameter.default, _needs_own_default(parameter))
            for field, parameter in zip(fields, named, strict=True)
        ]
        self._positional = [
            parameter.name for parameter in named if parameter.kind is parameter.POSITIONAL_ONLY
        ]
        text = "\n".join(filter(None, [doc.short_description, doc.long_description]))
        self.declaration = {
            "name": self.name,
            "description": tool.description or text,
            "input_schema": input_schema,
            "output_schema": _output_schema(hints.get("return", Any)),
            "effects": tool.effects,
        }

    def call(self, arguments: str, key: str) -> Any:
        try:
            parsed = self._validate(arguments)
            kwargs = dict(parsed.__pydantic_extra__) if self._is_open else {}
            if kwargs and (fixed := self._bound & kwargs.keys()):
                raise TypeError(f"{fixed.pop()} cannot be passed")
        except Exception as error:
            raise NotMadeError(error) from error
        values = parsed.__dict__
        for field, name, default, needs_own_default in self._fields:
            is_left_out = needs_own_default and field not in parsed.__pydantic_fields_set__
            kwargs[name] = default if is_left_out else values[field]
        if self._wants_key:
            kwargs[_KEY] = key
        if self._positional:
            return self.function(*[kwargs.pop(name) for name in self._positional], **kwargs)
        return self.function(**kwargs)

    @staticmethod
    def encode(result: Any) -> bytes:
        return pydantic_core.to_json(result, inf_nan_mode="strings")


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
