"""What `json` rules do: find a JSON value in a script, and query it with JMESPath over exact numbers."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from operator import itemgetter
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions, signature
from jmespath.visitor import Options, TreeInterpreter

from scrapeledger.errors import suggest
from scrapeledger.formats.json import TooDeepError, read_json, skip, value_at, write_json
from scrapeledger.page.page import PageLimitError

_OUR_TYPES = {"Decimal": "float", "StructuredText": "str", "CsvRow": "dict", "LongRow": "dict", "CutRow": "dict"}

_WRAPPING = re.compile(r"(?:\s|<!--|//|/\*|\*/|<!\[CDATA\[)*")


class PlainPath:
    """A query of keys and indexes alone, such as `offers[0].price`. Most are, and they need no interpreter."""

    def __init__(self, steps: list[str | int]) -> None:
        self._steps = steps

    def __call__(self, value: Any) -> Any:
        return self.column([value])[0]

    def column(self, values: list[Any]) -> list[Any]:
        """What it finds in each value, or None."""
        for step in self._steps:
            values = _members(values, step) if isinstance(step, str) else _elements(values, step)
        return values


@cache
def compile_query(expression: str) -> Callable[[Any], Any]:
    """An expression as a function of the JSON. A mistaken one raises ValueError, as does JSON of the wrong type."""
    try:
        tree = jmespath.compile(expression).parsed
    except JMESPathError as error:
        problem = str(error).splitlines()[0].removesuffix(", for expression:").rstrip(":")
        raise ValueError(
            f"{expression!r} is not JMESPath ({problem}). A key with spaces or signs needs quotes: '\"@type\"'"
        ) from None
    for name in _function_names(tree):
        if name not in _ExactFunctions.FUNCTION_TABLE:
            raise ValueError(f"JMESPath has no function {name!r}. {suggest(name, _ExactFunctions.FUNCTION_TABLE)}")
    steps = _plain_steps(tree)
    if steps is not None:
        return PlainPath(steps)
    return partial(_search, tree)


def compile_list_query(expression: str) -> Callable[[Any], Any]:
    """The query for the list itself: `rows` for `rows[].node`, which is also empty when the site renames `node`."""
    return partial(_search, _without_projection(jmespath.compile(expression).parsed))


def embedded_json(script: str, after: str | None) -> Iterator[Any]:
    """The value that starts the script, or the one after each `after`. Broken JSON yields its ValueError."""
    if after:
        starts = [marker.end() for marker in _marker(after).finditer(script)]
    else:
        starts = [skip(_WRAPPING, script, 0)]
        if not script.startswith(("{", "["), starts[0]):
            return
    for start in starts:
        try:
            value = value_at(script, start)[0]
        except TooDeepError as error:
            raise PageLimitError(str(error)) from None
        except ValueError as error:
            yield error
        else:
            yield _unquoted(value)


def _unquoted(value: Any) -> Any:
    """The JSON inside a string, as in `JSON.parse("{…}")`."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            return read_json(value)
    return value


@cache
def _marker(after: str) -> re.Pattern[str]:
    """A pattern for `after`. Spaces around punctuation don't count, so that a rule survives the site's minifier."""
    first, *rest = re.findall(r"\w+|\S", after) or [after]
    # `data =` is in neither `metadata =` nor `data ==`. Looking behind comes second, which keeps the search fast.
    start = re.escape(first)
    if first.isidentifier():
        start += rf"(?<!\w{first})"
    return re.compile(r"\s*".join([start, *map(re.escape, rest)]) + r"(?!(?<==)=)\s*")


def _without_projection(tree: dict[str, Any]) -> dict[str, Any]:
    match tree["type"], tree["children"]:
        case "projection" | "flatten", [whole, *_]:
            return _without_projection(whole)
        case "filter_projection" | "value_projection", [whole, _, *condition]:
            return tree | {"children": [whole, {"type": "identity", "children": []}, *condition]}
        case "subexpression" | "pipe", steps:
            return tree | {"children": list(map(_without_projection, steps))}
    return tree


def _plain_steps(tree: dict[str, Any]) -> list[str | int] | None:
    """The keys and indexes of an expression that has nothing else."""
    if tree["type"] in ("field", "index"):
        return [tree["value"]]
    if tree["type"] not in ("subexpression", "index_expression", "identity", "current"):
        return None
    steps: list[str | int] = []
    for child in tree["children"]:
        more = _plain_steps(child)
        if more is None:
            return None
        steps += more
    return steps


def _members(values: list[Any], key: str) -> list[Any]:
    try:
        return list(map(itemgetter(key), values))
    except (KeyError, TypeError):
        return [value.get(key) if isinstance(value, dict) else None for value in values]


def _elements(values: list[Any], at: int) -> list[Any]:
    return [value[at] if isinstance(value, list) and -len(value) <= at < len(value) else None for value in values]


def _search(tree: dict[str, Any], value: Any) -> Any:
    try:
        return _INTERPRETER.visit(tree, value)
    except (JMESPathError, TypeError, ArithmeticError) as error:
        raise ValueError(f"the JSON does not have the shape that the rule expects: {str(error)[:200]}") from None


def _function_names(tree: dict[str, Any]) -> Iterator[str]:
    if tree["type"] == "function_expression":
        yield tree["value"]
    for child in tree["children"]:
        if isinstance(child, dict):
            yield from _function_names(child)


class _ExactFunctions(Functions):  # type: ignore[misc]
    """JMESPath's functions, taught `Decimal` and our other types. The library knows only floats."""

    def _get_allowed_pytypes(self, types: list[str]) -> tuple[list[str], list[list[str]]]:
        def widened(names: list[str]) -> list[str]:
            return [*names, *(ours for ours, theirs in _OUR_TYPES.items() if theirs in names)]

        allowed, allowed_in_arrays = super()._get_allowed_pytypes(types)
        return widened(allowed), [widened(names) for names in allowed_in_arrays]

    def _convert_to_jmespath_type(self, name: str) -> Any:
        return super()._convert_to_jmespath_type(_OUR_TYPES.get(name, name))

    @signature({"types": []})  # type: ignore[untyped-decorator]
    def _func_type(self, value: Any) -> Any:
        return self._convert_to_jmespath_type(type(value).__name__)

    @signature({"types": []})  # type: ignore[untyped-decorator]
    def _func_to_string(self, value: Any) -> str:
        return value if isinstance(value, str) else write_json(value)

    @signature({"types": []})  # type: ignore[untyped-decorator]
    def _func_to_number(self, value: Any) -> Any:
        if isinstance(value, str):
            number = super()._func_to_number(value)
            return Decimal(value) if isinstance(number, float) else number
        return value if type(value) in (int, Decimal) else None

    @signature({"types": ["array-number"]})  # type: ignore[untyped-decorator]
    def _func_avg(self, numbers: list[Any]) -> Decimal | None:
        return sum(numbers, Decimal(0)) / len(numbers) if numbers else None

    @signature({"types": ["array-string", "null"]}, {"types": ["array-array", "null"]})  # type: ignore[untyped-decorator]
    def _func_to_objects(self, columns: list[str] | None, rows: list[list[Any]] | None) -> list[dict[str, Any]] | None:
        """Our own function, which names cells by their columns. Positions would shift when a column is added."""
        if columns is None or rows is None:
            return None
        if any(len(row) != len(columns) for row in rows):
            raise TypeError("a row has more or fewer cells than there are columns")
        return [dict(zip(columns, row, strict=True)) for row in rows]


class _ExactInterpreter(TreeInterpreter):  # type: ignore[misc]
    """Reads the numbers in an expression exactly too."""

    def visit_literal(self, node: dict[str, Any], value: Any) -> Any:
        literal = node["value"]
        return read_json(write_json(literal)) if isinstance(literal, float | list | dict) else literal

    def visit_comparator(self, node: dict[str, Any], value: Any) -> Any:
        try:
            return super().visit_comparator(node, value)
        except (TypeError, ArithmeticError):
            # Text has no order against a number, and the specification makes that null.
            return None


_INTERPRETER = _ExactInterpreter(Options(custom_functions=_ExactFunctions()))
