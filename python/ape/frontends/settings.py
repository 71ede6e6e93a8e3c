"""Matching settings, which may be text from a command line, to a graph function's parameters."""

import contextlib
import enum
import inspect
import math
import os
import reprlib
import sys
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from ape.errors import InputError
from ape.graph.settings import Setting, format_setting

RESERVED = ("source", "rewrite")  # `ape.load_graph`'s own arguments

_EMPTY = inspect.Parameter.empty
_TRUTHS = {"true": True, "yes": True, "on": True, "1": True}
_TRUTHS |= {"false": False, "no": False, "off": False, "0": False}
_NOUNS = {int: "a whole number", float: "a number", bool: "true or false", NoneType: "none"}


class Parameters:
    """The settings that a graph function takes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        listed = inspect.signature(function).parameters.values()
        named = (p for p in listed if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        self._by_name = {parameter.name: parameter for parameter in named}
        self.takes_rewrite = self._by_name.pop("rewrite", None) is not None
        self._others = next((p for p in listed if p.kind is p.VAR_KEYWORD), None)
        self._globals = getattr(inspect.unwrap(function), "__globals__", {})

    def typed(self, name: str, value: Any) -> Any:
        """The value to pass for a setting. Text gets the type of the annotation or the default."""
        parameter = self._by_name.get(name, self._others)
        if name in RESERVED:
            raise InputError(
                f"no setting can be named {name!r}, which is an argument of ape.load_graph; "
                "give the parameter another name"
            )
        if parameter is None:
            raise InputError(f"there is no setting {name!r}; {self._accepted()}")
        kinds = self._kinds(parameter)
        try:
            return _from_text(value, kinds) if isinstance(value, str) else _checked(value, kinds)
        except ValueError:
            wanted = " or ".join(map(_noun, kinds))
            raise InputError(
                f"the setting {name} must be {wanted}, not {reprlib.repr(value)}"
            ) from None

    def arguments(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Every setting's value, typed, with the defaults of those that were not given."""
        given = {name: self.typed(name, value) for name, value in settings.items()}
        values = {name: parameter.default for name, parameter in self._by_name.items()} | given
        if missing := [name for name, value in values.items() if value is _EMPTY]:
            raise InputError(
                f"it needs a value for {' and '.join(missing)}, as in --set {missing[0]}=VALUE; "
                f"{self._accepted()}"
            )
        return values

    def _accepted(self) -> str:
        described = (
            name if each.default is _EMPTY else f"{name}={format_setting(recorded(each.default))}"
            for name, each in self._by_name.items()
        )
        return f"it takes {', '.join(described) or 'no settings'}"

    def _kinds(self, parameter: inspect.Parameter) -> list[Any]:
        """The types and literal values that a parameter accepts. Empty if it doesn't say."""
        annotation, default = parameter.annotation, parameter.default
        if isinstance(annotation, str):
            try:
                annotation = eval(annotation, self._globals)
            except Exception:  # such as a name that is imported only for type checkers
                annotation = _EMPTY
        if annotation in (_EMPTY, Any):
            return [] if default is _EMPTY or default is None else [type(default)]
        return list(dict.fromkeys([*_members(annotation), *[NoneType] * (default is None)]))


def recorded_all(settings: Mapping[str, Any]) -> dict[str, Setting]:
    return {name: recorded(value) for name, value in settings.items()}


def recorded(value: Any) -> Setting:
    """A setting as files hold it. Whatever JSON has no form for becomes text."""
    if isinstance(value, enum.Enum):
        return recorded(value.value)
    if isinstance(value, bool | str | None):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    return " ".join(getattr(value, "__qualname__", repr(value)).split())[:200]


def _members(annotation: Any) -> Iterator[Any]:
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _members(args[0])
    elif origin in (Union, UnionType):
        for arg in args:
            yield from _members(arg)
    elif origin is Literal:
        yield from args
    elif isinstance(annotation, enum.EnumType):
        yield from annotation
    else:
        kind = origin or annotation
        yield kind if isinstance(kind, type) else object


def _noun(kind: Any) -> str:
    if not isinstance(kind, type):
        return format_setting(recorded(kind))
    return _NOUNS.get(kind) or f"a {kind.__name__} (which only Python can pass)"


def _from_text(text: str, kinds: list[Any]) -> Any:
    word = text.strip()
    if not kinds:
        kinds = [True, False, NoneType, int, float, str]
    for kind in sorted(kinds, key=lambda kind: (_is_textual(kind), kind is float)):
        with contextlib.suppress(ValueError, KeyError, msgspec.ValidationError):
            if not isinstance(kind, type):
                if word.lower() == _noun(kind).lower():
                    return kind
            elif kind is NoneType and word.lower() == "none":
                return None
            elif kind is bool:
                return _TRUTHS[word.lower()]
            elif issubclass(kind, Integral):
                return _whole_number(word)
            elif issubclass(kind, Real) and math.isfinite(float(word)):
                return float(word)
            elif _is_textual(kind):
                return Path(text) if issubclass(kind, os.PathLike) else text
    raise ValueError(text)


def _is_textual(kind: Any) -> bool:
    return isinstance(kind, type) and (kind in (str, object) or issubclass(kind, os.PathLike))


def _whole_number(word: str) -> int:
    try:
        number = int(word)
    except ValueError:
        number = msgspec.convert(word, int, strict=False)  # as in 1e6 and 8.0
    if abs(number) > sys.maxsize:
        raise ValueError(word)
    return number


def _checked(value: Any, kinds: list[Any]) -> Any:
    """A value from Python is passed as it is, unless it is none of a parameter's listed choices."""
    if kinds and not any(isinstance(kind, type) or kind == value for kind in kinds):
        raise ValueError(value)
    return value
