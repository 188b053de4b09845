"""JSON as templates write it into pages. Numbers stay text, so that 19.90 and the SKU 0.10 keep every digit."""

import html
import json
import re

_DECODER = json.JSONDecoder(strict=False, parse_float=str, parse_int=str, parse_constant=lambda _: None)
_START = re.compile(r"[\s,;]*+(?=[\[{])")
# A quote ends a string only before punctuation or a key, which lets 24" desk through.
_TOKEN = re.compile(
    r"""  "(?P<string>(?:[^"\\]++|\\.|"(?!\s*+(?:[:}\]]|//|/\*|"[\w@]+"\s*:
            |,\s*+(?:["{\[\]},/\d]|null|true|false))))*+)"?
        | (?P<noise>/\*(?:.*?\*/|.*)|//[^\n]*|<!--|-->|<!\[CDATA\[|\]\]>|[\ufeff\xa0\0-\x08\x0b\x0c]|,(?=\s*+[,}\]]))
        | (?P<comma>(?<=["\d}\]])(?=\s*+"[\w@]+"\s*:))
        | :[ ]?(?P<decimal>\d+,\d\d)(?=\s*+[,}])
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
    values, is_whole = _values(script)
    return values if is_whole else max(values, _values(_TOKEN.sub(_mended, script))[0], key=len)


def _values(text: str) -> tuple[list[object], bool]:
    """The values up to the first fault, and whether there was none."""
    values, position = [], 0
    while start := _START.match(text, position):
        try:
            value, position = _DECODER.raw_decode(text, start.end())
        except (ValueError, RecursionError):
            break
        values.append(value)
    return values, not text[position:].strip()


def _mended(token: re.Match[str]) -> str:
    if token.lastgroup == "string":
        return '"' + _TO_ESCAPE.sub(lambda part: part[1] or part[2] or "\\" + part[0], token["string"]) + '"'
    if token.lastgroup == "decimal":
        return f':"{token["decimal"]}"'
    return {"empty": ":null", "comma": ","}.get(token.lastgroup or "", "")
