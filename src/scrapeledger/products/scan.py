"""A page's JSON-LD, meta tags, title and canonical link, found without the cost of a DOM.

Their JSON is read more loosely than by `formats.json`: numbers stay text, and templates' mistakes are repaired.
"""

import html
import json
import re
from dataclasses import dataclass, field

_ENCLOSING = ("script", "style", "textarea", "title", "iframe", "template")
_ATTRIBUTES = r"""(?:[^>=]++|=\s*+(?:"[^"]*+"|'[^']*+')?+)*+"""
# Looking at the first two letters alone passes over most tags at once.
_OPENING = re.compile(
    r"<(?=[!sStTiImMlLfFhHbB][-cCtTeEiIfFoO1aA])"
    rf"(?:!--|((?ai:{'|'.join(_ENCLOSING)}|meta|link|base|form|h1))(?=[\s/>])({_ATTRIBUTES})>?)",
)
_CLOSING = {name: re.compile(rf"</(?ai:{name})[\s/>]") for name in _ENCLOSING}
_COMMENT_END = re.compile("--!?>")
_ATTRIBUTE = re.compile(r"""([^\s=/]++)(?:\s*+=\s*+(?:"([^"]*)"|'([^']*)'|(\S*)))?""")


@dataclass
class Scan:
    """What `scan` finds. Values are as written, entities included. Of repeated tags, the first counts."""

    json_ld: list[str] = field(default_factory=list)
    script_starts: list[int] = field(default_factory=list)
    meta: dict[str, str] = field(default_factory=dict)
    forms: list[str] = field(default_factory=list)
    """The attributes of each, unparsed."""
    heading_starts: list[int] = field(default_factory=list)
    title: str | None = None
    canonical: str | None = None
    base: str | None = None


def scan(text: str) -> Scan:
    """One pass over the HTML, which skips comments and the insides of scripts as a browser does."""
    found = Scan()
    position = 0
    while tag := _OPENING.search(text, position):
        name = (tag[1] or "").lower()
        position = tag.end()
        if name == "meta":
            _note_meta(found, tag[2])
        elif name == "link":
            _note_link(found, tag[2])
        elif name == "base":
            found.base = found.base or _attributes(tag[2]).get("href")
        elif name == "h1":
            found.heading_starts.append(position)
        elif name == "form":
            found.forms.append(tag[2])
        else:
            end = _end_of(name, text, position)
            if name == "script" and _is_json_ld(tag[2]):
                found.json_ld.append(text[position:end])
            elif name == "script" and end > position:
                found.script_starts.append(position)
            elif name == "title" and found.title is None:
                found.title = text[position:end]
            position = end
    return found


def _end_of(name: str, text: str, position: int) -> int:
    """Where an enclosing element ends; with no name, a comment."""
    if not name:
        closing = _COMMENT_END.search(text, position - 2)
    else:
        # Styles and data seldom hold a "<", and `find` gets there many times faster than a pattern.
        closing = _CLOSING[name].search(text, max(text.find("<", position), position))
    return closing.start() if closing else len(text)


def _attributes(source: str) -> dict[str, str]:
    return {name.lower(): "".join(value) for name, *value in reversed(_ATTRIBUTE.findall(source))}


def _is_json_ld(source: str) -> bool:
    return "/ld" in source.lower() and "ld+json" in html.unescape(_attributes(source).get("type", "")).lower()


def _note_meta(found: Scan, source: str) -> None:
    if "og:" in source or "product:" in source:
        attributes = _attributes(source)
        name = attributes.get("property") or attributes.get("name") or ""
        if name.startswith(("og:", "product:")) and attributes.get("content"):
            found.meta.setdefault(name, attributes["content"])


def _note_link(found: Scan, source: str) -> None:
    if found.canonical is None and "canonical" in source.lower():
        attributes = _attributes(source)
        if "canonical" in attributes.get("rel", "").lower().split():
            found.canonical = attributes.get("href")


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


def well_formed_at(text: str, start: int = 0) -> object:
    """The well-formed value that starts there, or None."""
    found = value_and_end(text, start)
    return found[0] if found else None


def value_and_end(text: str, start: int) -> tuple[object, int] | None:
    """The well-formed value that starts there and where it ends, or None."""
    try:
        return _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None


def values_in(script: str) -> list[object]:
    """The JSON values in a script, repaired if necessary. What cannot be repaired is left out."""
    if '"' not in script:
        script = html.unescape(script)
    values, is_whole = _values(script)
    if is_whole:
        return values
    mended, _ = _values(_TOKEN.sub(_mended, script))
    return max(values, mended, key=len)


def _values(text: str) -> tuple[list[object], bool]:
    """The values up to the first fault, and whether there was none."""
    values = []
    position = 0
    while (start := _START.match(text, position)) and (found := value_and_end(text, start.end())):
        value, position = found
        values.append(value)
    return values, not text[position:].strip()


def _mended(token: re.Match[str]) -> str:
    """The replacement for one match of `_TOKEN`."""
    if token.lastgroup == "string":
        return '"' + _TO_ESCAPE.sub(lambda part: part[1] or part[2] or "\\" + part[0], token["string"]) + '"'
    if token.lastgroup == "decimal":
        return f':"{token["decimal"]}"'
    return {"empty": ":null", "comma": ","}.get(token.lastgroup or "", "")
