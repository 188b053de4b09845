"""Checking a caller's arguments against the annotations of `Workspace`, before any work begins."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import wraps
from os import PathLike
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from scrapeledger.errors import UsageError

_Class = TypeVar("_Class", bound=type)

_WORDS: dict[object, str] = {
    str: "text",
    bytes: "bytes",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    PathLike: "a path",
    Iterable: "a list of such",
    Mapping: "a dict of texts",
    Callable: "a function",
    type(None): "None",
}


def checking_arguments(cls: _Class) -> _Class:
    """Make the constructor and each public method raise UsageError for an argument of the wrong type."""
    names = vars(sys.modules[cls.__module__])
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, _checked(method, names))
    return cls


def _checked(method: Callable[..., Any], names: dict[str, Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        signature = inspect.signature(method)
        _self, *given = signature.bind(*args, **kwargs).arguments.items()
        for name, argument in given:
            parameter = signature.parameters[name]
            # `get_type_hints` would need the result's type too, which is not imported until the method runs.
            kind = eval(parameter.annotation, names)
            is_many = parameter.kind is parameter.VAR_POSITIONAL
            for value in argument if is_many else [argument]:
                if not _fits(value, kind):
                    subject = f"Each of `*{name}`" if is_many else f"`{name}`"
                    # The value is not shown, since it may hold a credential.
                    raise UsageError(f"{subject} must be {_in_words(kind)}. This {type(value).__name__} is not.")
        return method(*args, **kwargs)

    return call


def _fits(value: object, kind: Any) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is Mapping:
        return isinstance(value, Mapping) and all(_fits(k, parts[0]) and _fits(v, parts[1]) for k, v in value.items())
    if origin in (Iterable, Sequence) and isinstance(value, Collection):  # Looking into an iterator would use it up.
        return isinstance(value, origin) and all(_fits(each, parts[0]) for each in value)
    if kind is float:
        return isinstance(value, int | float)
    return isinstance(value, origin or kind)


def _in_words(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(map(_in_words, parts))
    if origin is Literal:
        return " or ".join(map(repr, parts))
    return _WORDS.get(origin or kind) or f"a {kind.__name__}"
