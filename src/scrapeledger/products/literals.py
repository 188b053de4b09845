"""Parsing the objects in JSON or JavaScript, without running the script. Numbers stay text."""

import re
from collections.abc import Iterator
from typing import Any

from scrapeledger.products.scan import value_and_end, well_formed_at

_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')|//[^\n]*+|/\*.*?(?:\*/|$)"""
    r"|(?P<word>![01]|[\w$.]++)|(?P<mark>\S)",
    re.DOTALL,
)
_NUMBER = re.compile(r"\d*\.?\d+")
_CONSTANTS = {"true": True, "!0": True, "false": False, "!1": False}
_MOST_TOKENS = 60_000
_MOST_FAILURES = 50
_MOST_VALUES = 100_000
_SHORTEST_DATA = 30


def objects_in(script: str) -> Iterator[dict[str, Any]]:
    """Each object at any depth, and those of the JSON that strings hold."""
    waiting = _values(script)
    for _ in range(_MOST_VALUES):
        if not waiting:
            return
        value = waiting.pop()
        if isinstance(value, dict):
            yield value
            waiting += (each for each in value.values() if _may_hold_objects(each))
        elif isinstance(value, list):
            waiting += filter(_may_hold_objects, value)
        elif isinstance(value, str) and _may_hold_objects(value):
            waiting += _values(value)


def _may_hold_objects(value: object) -> bool:
    if isinstance(value, str):
        return len(value) > _SHORTEST_DATA and '{"' in value and "rice" in value
    return isinstance(value, dict | list)


def _values(script: str) -> list[Any]:
    """The outermost literals. A computed member, such as `a * 2`, is None."""
    top: list[Any] = []
    # For each open bracket, the pieces of each of its members so far.
    frames: list[tuple[str, list[list[Any]]]] = []
    position = failures = 0
    for _ in range(_MOST_TOKENS):
        token = _TOKEN.search(script, position)
        if token is None:
            break
        position = token.end()
        mark = token["mark"]
        piece: object = _Code(token["word"] or mark or "")
        if token.lastgroup is None:
            continue
        if token["string"]:
            piece = _string(token["string"])
        elif mark in ("{", "[", "("):
            piece = None
            if failures < _MOST_FAILURES and script.startswith(('{"', "[{", '[["'), token.start()):
                piece, position = value_and_end(script, token.start()) or (None, position)
                failures += piece is None
            if piece is None:
                frames.append((mark, [[]]))
                continue
        elif mark in ("}", "]", ")") and frames:
            piece = _closed(*frames.pop(), top)
        elif mark in (",", ";") and frames:
            frames[-1][1].append([])
            continue
        if frames:
            frames[-1][1][-1].append(piece)
        else:
            top.append(piece)
    return top + [members for _, members in frames]


class _Code(str):
    """A token of the script's code, as opposed to the content of one of its strings."""


def _closed(bracket: str, members: list[list[Any]], loose: list[Any]) -> object:
    """The object or list that a bracket held. Literals that were only part of an expression are added to `loose`."""
    entries = {}
    items = []
    for pieces in filter(None, members):
        if bracket == "{" and len(pieces) == 3 and isinstance(pieces[0], str) and pieces[1] == ":":
            entries[str(pieces[0])] = _resolved(pieces[2])
        elif bracket != "{" and len(pieces) == 1:
            items.append(_resolved(pieces[0]))
        else:
            items.append(None)
            loose += pieces
    return entries if bracket == "{" else items


def _resolved(piece: object) -> object:
    if not isinstance(piece, _Code):
        return piece
    if _NUMBER.fullmatch(piece):
        return str(piece)
    return _CONSTANTS.get(piece)


def _string(literal: str) -> object:
    if "\\" not in literal:
        return literal[1:-1]
    if literal[0] == "'":
        literal = '"' + re.sub(r'(?<!\\)"', r'\\"', literal[1:-1]).replace("\\'", "'") + '"'
    return well_formed_at(literal)
