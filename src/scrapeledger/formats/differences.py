"""Short, readable differences between two texts or two JSON values."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

# A word with the space after it. Chinese and Japanese have no spaces, and a URL has none, so those come in pieces.
_PIECE = re.compile(r"(?:[\u2e80-\ud7af]|[^\s\u2e80-\ud7af/&]{1,30}|\S)\s*")
_MOST_PIECES_COMPARED = 2000
"""Beyond this, difflib's shortcut for common words is needed for speed."""
_MOST_WORDS_JOINED = 10


class _Edit(NamedTuple):
    """A span of words in the old text, and the span that replaced it in the new."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def differing_passages(old: str, new: str, *, context: int) -> Iterator[tuple[str, str]]:
    """Each passage that differs, as it was and as it is, with `context` words around it and … for the rest."""
    was, now = _PIECE.findall(old), _PIECE.findall(new)
    # Most of a long text is the same at both ends, and finding that first is many times quicker.
    start = _alike_at_start(was, now)
    end = _alike_at_start(was[start:][::-1], now[start:][::-1])
    start, end = max(start - context, 0), max(end - context, 0)
    middles = was[start : len(was) - end], now[start : len(now) - end]
    matcher = SequenceMatcher(None, *middles, autojunk=max(map(len, middles)) > _MOST_PIECES_COMPARED)
    # Edits that are close share a passage, but a page with edits all over must not become one long line.
    edits = [_Edit(*places) for tag, *places in matcher.get_opcodes() if tag != "equal"]
    groups: list[list[_Edit]] = []
    for edit in edits:
        is_close = groups and edit.old_start - groups[-1][-1].old_end <= 2 * context
        if is_close and edit.old_end - groups[-1][0].old_start <= _MOST_WORDS_JOINED:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    for group in groups:
        first, last = group[0], group[-1]
        yield (
            _passage(was, start + first.old_start - context, start + last.old_end + context),
            _passage(now, start + first.new_start - context, start + last.new_end + context),
        )


def _alike_at_start(one: list[str], other: list[str]) -> int:
    differing = (number for number, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(one), len(other)))


def _passage(pieces: list[str], start: int, end: int) -> str:
    return "…" * (start > 0) + "".join(pieces[max(start, 0) : end]).strip() + "…" * (end < len(pieces))


def removed_and_added(old: str, new: str) -> tuple[list[str], list[str]] | None:
    """The members that were removed from a JSON list or object, and those added. None if there are none to list."""
    was, now = json.loads(old, parse_float=str), json.loads(new, parse_float=str)
    if type(was) is not type(now) or not isinstance(was, list | dict):
        return None
    had, has = Counter(_members(was)), Counter(_members(now))
    return (list((had - has).elements()), list((has - had).elements())) if had != has else None


def _members(value: list[object] | dict[str, object]) -> list[str]:
    if isinstance(value, dict):
        return [f"{key}: {_text(member)}" for key, member in value.items()]
    return list(map(_text, value))


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
