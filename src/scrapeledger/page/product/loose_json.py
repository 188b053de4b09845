"""JSON as templates write it into pages. Numbers stay text, so that 19.90 and the SKU 0.10 keep every digit."""

import html
import json
import re

_DECODER = json.JSONDecoder(strict=False, parse_float=str, parse_int=str, parse_constant=lambda _: None)
_START = re.compile(r"[\s,;]*+(?=[\[{])")
# A quote ends a string only before punctuation, which lets 24" desk through.
_TOKEN = re.compile(
    r"""  "(?P<string>(?:[^"\\]++|\\.|"(?!\s*+(?:[:}\]]|//|/\*|,\s*+(?:["{\[\]},/\d]|null|true|false))))*+)"?
        | (?P<noise>/\*(?:.*?\*/|.*)|//[^\n]*|<!--|-->|<!\[CDATA\[|\]\]>|,(?=\s*+[,}\]]))
        | (?P<empty>:(?=\s*+[,}]))""",
    re.VERBOSE | re.DOTALL,
)
_TO_ESCAPE = re.compile(r"""(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\(')|["\\]""")


def value_at(text: str, start: int = 0) -> object:
    """The well-formed value that starts there, or None."""
    try:
        return _DECODER.raw_decode(text, start)[0]
    except (ValueError, RecursionError):
        return None


def values_in(script: str) -> list[object]:
    """The values of a script, mended if need be. What is past mending gives none."""
    if '"' not in script:
        script = html.unescape(script)
    return _values(script) or _values(_TOKEN.sub(_mended, script))


def _values(text: str) -> list[object]:
    values, position = [], 0
    while start := _START.match(text, position):
        try:
            value, position = _DECODER.raw_decode(text, start.end())
        except (ValueError, RecursionError):
            break
        values.append(value)
    return values


def _mended(token: re.Match[str]) -> str:
    if token.lastgroup == "string":
        return '"' + _TO_ESCAPE.sub(lambda part: part[1] or part[2] or "\\" + part[0], token["string"]) + '"'
    return ":null" if token.lastgroup == "empty" else ""
