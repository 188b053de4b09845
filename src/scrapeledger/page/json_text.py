"""JSON with exact numbers: a whole body, or a value somewhere in a script."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from typing import Any

from scrapeledger.page.limits import PageLimitError

# Not strict, because sites put raw line breaks in their strings.
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=Decimal, strict=False)
_SPACE = re.compile(r"\s*")
_WRAPPING = re.compile(r"(?:\s|<!--|//|/\*|\*/|<!\[CDATA\[)*")


class StructuredText(str):
    """Text that is written for machines, as in JSON-LD, so that its numbers follow no locale."""

    __slots__ = ()


def read_json(text: str) -> Any:
    """One value, or the list of values in JSON Lines. Raises ValueError."""
    values: list[Any] = []
    position = _skip(_SPACE, text, 0)
    while position < len(text) or not values:
        value, end = _value_at(text, position)
        values.append(value)
        position = _skip(_SPACE, text, end)
        if position < len(text) and not (isinstance(value, dict) and "\n" in text[end:position]):
            raise ValueError(f"not valid JSON: more text follows the value at character {end:,}")
    return values[0] if len(values) == 1 else values


def embedded_json(script: str, after: str | None) -> Iterator[Any]:
    """The value that starts the script, or the one after each `after`. Broken JSON yields its ValueError."""
    starts = [marker.end() for marker in _marker(after).finditer(script)] if after else [_skip(_WRAPPING, script, 0)]
    for start in starts:
        if not after and not script.startswith(("{", "["), start):
            return
        try:
            value = _value_at(script, start)[0]
        except ValueError as error:
            yield error
        else:
            yield _unquoted(value)


def as_structured(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: as_structured(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(as_structured, value))
    return StructuredText(value.strip()) if isinstance(value, str) else value


def write_json(value: object) -> str:
    """Compact and with sorted keys, so that equal values are equal text. Raises ValueError."""
    if isinstance(value, dict):
        pairs = sorted((str(key), write_json(member)) for key, member in value.items())
        return "{" + ",".join(f"{write_json(key)}:{member}" for key, member in pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(write_json, value)) + "]"
    if isinstance(value, float | Decimal):
        return _number_text(Decimal(str(value)))
    if value is None or isinstance(value, str | int):
        return json.dumps(value, ensure_ascii=False)
    raise ValueError(f"JSON has no {type(value).__name__}")


def _number_text(number: Decimal) -> str:
    if not number.is_finite() or abs(number.adjusted()) > 400:
        raise ValueError(f"JSON has no number {number}")
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _unquoted(value: Any) -> Any:
    """The JSON inside a string, as in `JSON.parse("{…}")`."""
    try:
        return read_json(value) if isinstance(value, str) and value.startswith(("{", "[")) else value
    except ValueError:
        return value


def _value_at(text: str, position: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, position)
    except RecursionError:
        raise PageLimitError("its JSON is nested too deeply") from None
    except ArithmeticError:
        raise ValueError("not valid JSON: a number is out of range") from None
    except ValueError as error:
        raise ValueError(f"not valid JSON: {error}") from None


@cache
def _marker(after: str) -> re.Pattern[str]:
    """Spaces around punctuation don't count, so that a rule survives the site's minifier."""
    first, *rest = re.findall(r"\w+|\S", after) or [after]
    # `data =` is in neither `metadata =` nor `data ==`. Looking behind comes second, which keeps the search fast.
    start = re.escape(first) + (rf"(?<!\w{first})" if first.isidentifier() else "")
    return re.compile(r"\s*".join([start, *map(re.escape, rest)]) + r"(?!(?<==)=)\s*")


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    skipped = pattern.match(text, position)
    return skipped.end() if skipped else position
