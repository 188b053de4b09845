"""JSON with exact numbers: fractions are `Decimal`, never `float`."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, TextIO

import msgspec

from scrapeledger.formats.gzip import open_unpacked
from scrapeledger.formats.text import decode_text, is_binary

_STRICT_DECODER = msgspec.json.Decoder(float_hook=Decimal)
# Not strict, because sites put raw line breaks in their strings.
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=Decimal, strict=False)
_SPACE = re.compile(r"\s*")
_LINE_END = re.compile(r"[\r\n]")
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]\ufeff]*")
_START = re.compile(r"\s*(?:(?://|#|```).*\n\s*)*(\{|\[\s*[{\]])")
_BLOCK = 1 << 20
_LONGEST_OBJECT = 64 << 20


class TooDeepError(ValueError):
    """JSON is nested more deeply than Python can follow."""


def is_json_file(path: Path) -> bool:
    """Whether a file, which may be gzipped, `is_meant_as_json`."""
    with open_unpacked(path) as file:
        text = decode_text(file.read(4096))
    return not is_binary(text) and is_meant_as_json(text)


def is_meant_as_json(text: str) -> bool:
    """Whether text starts like JSON objects, perhaps after a comment or code fence. If so, it is not read as CSV."""
    return _START.match(text) is not None


def read_json(text: str) -> Any:
    """One value, or the list of values in JSON Lines."""
    # The strict decoder is twice as fast. The lenient one accepts sites' mistakes, and gives the error messages.
    with suppress(ValueError, ArithmeticError, RecursionError):
        return _STRICT_DECODER.decode(text)
    with suppress(ValueError, ArithmeticError, RecursionError):
        lines = list(map(_STRICT_DECODER.decode, filter(str.strip, text.split("\n"))))
        if len(lines) > 1 and set(map(type, lines)) == {dict}:
            return lines
    values: list[Any] = []
    position = skip(_SPACE, text, 0)
    while position < len(text) or not values:
        value, end = value_at(text, position)
        values.append(value)
        position = skip(_SPACE, text, end)
        if position < len(text) and not (isinstance(value, dict) and _LINE_END.search(text, end, position)):
            raise ValueError(f"not valid JSON: more text follows the value at character {end:,}")
    return values[0] if len(values) == 1 else values


def read_objects(file: TextIO) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object of an array or of JSON Lines, with its line number. The file may be larger than memory."""
    text = ""
    at = 0
    line = 1
    open_arrays = 0
    while True:
        gap = text[at : skip(_BETWEEN_OBJECTS, text, at)]
        at += len(gap)
        line += gap.count("\n")
        open_arrays += gap.count("[") - gap.count("]")
        try:
            value, end = value_at(text, at)
        except ValueError as error:
            # The object may only be cut by the end of the block.
            rest = text[at:]
            more = file.read(max(_BLOCK, len(rest))) if len(rest) < _LONGEST_OBJECT else ""
            if more:
                text = rest + more
                at = 0
                continue
            if rest:
                raise _invalid_row(line, rest, getattr(error.__cause__, "msg", "out of range")) from None
            if open_arrays:
                raise ValueError("the array has no closing ]. If no row is missing, add it") from None
            return
        if not isinstance(value, dict):
            raise _invalid_row(line, text[at:], "not an object")
        yield line, value
        line += text.count("\n", at, end)
        at = end


def write_json(value: object) -> str:
    """The value as compact JSON with sorted keys, so that equal values are equal text. Raises ValueError."""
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


def value_at(text: str, position: int) -> tuple[Any, int]:
    """The value that starts at `position`, and where it ends."""
    try:
        return _DECODER.raw_decode(text, position)
    except RecursionError:
        raise TooDeepError("its JSON is nested too deeply") from None
    except ArithmeticError:
        raise ValueError("not valid JSON: a number is out of range") from None
    except ValueError as error:
        raise ValueError(f"not valid JSON: {error}") from error


def skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    """The position after what `pattern` matches at `position`."""
    skipped = pattern.match(text, position)
    return skipped.end() if skipped else position


def _number_text(number: Decimal) -> str:
    if not number.is_finite() or abs(number.adjusted()) > 400:
        raise ValueError(f"JSON has no number {number}")
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _invalid_row(line: int, rest: str, problem: str) -> ValueError:
    start = rest[:60].splitlines()[0]
    return ValueError(
        f"line {line}: the row that starts {start!r} is not valid JSON ({problem}). Correct it or remove it"
    )
