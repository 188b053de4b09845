"""The objects in a script, whether it is JSON or JavaScript, read without running it. Numbers stay text."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from scrapeledger.products.scan import value_and_end, well_formed_at

_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')|//[^\n]*+|/\*.*?(?:\*/|$)"""
    r"|(?P<word>![01]|[\w$.]++)|(?P<mark>\S)",
    re.DOTALL,
)
_NUMBER = re.compile(r"\d*\.?\d+")
_CONSTANTS = {"true": True, "!0": True, "false": False, "!1": False}
_NUXT_PARAMETERS = re.compile(r"__NUXT__ ?= ?\(function ?\(([\w$, ]*)\)")
_NUXT_CALL = re.compile(r"[};]\}\)?\(")
_MOST_TOKENS = 60_000
_MOST_FAILURES = 50
_MOST_OBJECTS = 100_000
_SHORTEST_DATA = 30


def objects_in(script: str) -> Iterator[dict[str, Any]]:
    """Each object at any depth, and those of the JSON that strings hold."""
    waiting = _values(script, _nuxt_arguments(script))
    # Each is kept, since an id is only its object's own while that is alive.
    seen: dict[int, object] = {}
    while waiting and len(seen) < _MOST_OBJECTS:
        value = waiting.pop()
        if isinstance(value, str):
            if len(value) > _SHORTEST_DATA and '{"' in value and "rice" in value:
                waiting += _values(value, {})
        elif isinstance(value, dict | list) and id(value) not in seen:
            if _is_flattened(value):
                value = _unflattened(list(value))
            seen[id(value)] = value
            if isinstance(value, dict):
                yield value
                waiting += value.values()
            else:
                waiting += value


def _values(script: str, variables: dict[str, object]) -> list[Any]:
    """The outermost literals. A member that is worked out, such as `a * 2`, is None."""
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
            piece = _closed(*frames.pop(), variables, top)
        elif mark in (",", ";") and frames:
            frames[-1][1].append([])
            continue
        if frames:
            frames[-1][1][-1].append(piece)
        else:
            top.append(piece)
    return top + [members for _, members in frames]


class _Code(str):
    """A word or a mark of the script itself, as opposed to the text of one of its strings."""


def _closed(bracket: str, members: list[list[Any]], variables: dict[str, object], loose: list[Any]) -> object:
    """The object or list that a bracket held. Literals that were only part of an expression are added to `loose`."""
    entries = {}
    items = []
    for pieces in filter(None, members):
        if bracket == "{" and len(pieces) == 3 and isinstance(pieces[0], str) and pieces[1] == ":":
            entries[str(pieces[0])] = _resolved(pieces[2], variables)
        elif bracket != "{" and len(pieces) == 1:
            items.append(_resolved(pieces[0], variables))
        else:
            items.append(None)
            loose += pieces
    return entries if bracket == "{" else items


def _resolved(piece: object, variables: dict[str, object]) -> object:
    if not isinstance(piece, _Code):
        return piece
    if _NUMBER.fullmatch(piece):
        return str(piece)
    return _CONSTANTS.get(piece, variables.get(piece))


def _string(literal: str) -> object:
    if "\\" not in literal:
        return literal[1:-1]
    if literal[0] == "'":
        literal = '"' + re.sub(r'(?<!\\)"', r'\\"', literal[1:-1]).replace("\\'", "'") + '"'
    return well_formed_at(literal)


def _nuxt_arguments(script: str) -> dict[str, object]:
    """Nuxt 2 writes its data as a function, with each value that repeats as an argument."""
    parameters = _NUXT_PARAMETERS.search(script, 0, 20_000)
    if parameters is None:
        return {}
    names = parameters[1].replace(" ", "").split(",")
    for call in islice(reversed(list(_NUXT_CALL.finditer(script))), 3):
        for value in _values(script[call.end() - 1 :], {}):
            if isinstance(value, list) and len(value) == len(names):
                return dict(zip(names, value, strict=True))
    return {}


def _is_flattened(value: object) -> bool:
    """Nuxt 3 writes one list of all values, in which objects and lists give their members' positions."""
    return isinstance(value, list) and bool(value) and value[0] in (["Reactive", "1"], ["ShallowReactive", "1"])


def _unflattened(values: list[Any]) -> list[Any]:
    whole: list[Any] = [type(value)() if isinstance(value, dict | list) else value for value in values]

    def at(position: object) -> object:
        if isinstance(position, str) and position.isdecimal() and len(position) < 9 and int(position) < len(whole):
            return whole[int(position)]
        return None

    for value, target in zip(values, whole, strict=True):
        if isinstance(value, dict):
            target.update({name: at(position) for name, position in value.items()})
        elif isinstance(value, list):
            target.extend(map(at, value))
    return whole
