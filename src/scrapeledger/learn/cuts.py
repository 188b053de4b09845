"""Regular expressions that cut a value out of a longer text, each with a cost as selectors have."""

import re

from scrapeledger.learn.selectors import Costs

_TOKEN = re.compile(r"\d+|[^\W\d]+|\S")
NUMERAL = re.compile(r"\d(?:[\d.,]*\d)?")
_MOST_TOKENS = 3


def cuts_for(text: str, start: int, end: int) -> Costs:
    """Patterns whose first match in `text` gives `text[start:end]`."""
    value = text[start:end]
    costs: Costs = {}
    for body, body_cost in _value_patterns(value).items():
        is_open = body == ".+?"
        for left, left_cost in _patterns_before(text[:start]).items():
            for right, right_cost in _patterns_after(text[end:]).items():
                if is_open and not (left and right):
                    continue
                pattern = f"{left}({body}){right}" if left or right else body
                if is_open and right == "$":
                    pattern = f"{left}(.+)"
                found = re.search(pattern, text)
                if found and found[found.lastindex or 0].strip() == value:
                    costs[pattern] = 1.2 + body_cost + left_cost + right_cost
    return costs


def _value_patterns(value: str) -> Costs:
    bodies = {".+?": 0.0}
    if NUMERAL.fullmatch(value):
        bodies[NUMERAL.pattern] = 0.0
        bodies[r"\d+"] = 0.05
    elif re.fullmatch(r"[\w-]+", value):
        bodies[r"[\w-]+"] = 0.4
    elif re.search(r"\d", value) and len(_TOKEN.findall(value)) <= 8:
        shape = _generalised(NUMERAL.sub("0", value), words=True).replace(r"\d+", r"\d[\d.,]*")
        bodies[shape if re.search(r"\d[.,]\d", value) else _generalised(value, words=True)] = 0.3
    elif " " not in value:
        bodies[r"\S+"] = 0.5
    return bodies


def _patterns_before(before: str) -> Costs:
    """Patterns for the text before the value. A caption is best."""
    if not before.strip():
        return {"^": 0.0, "": 0.1}
    lefts = {"": 0.6}
    tokens = list(_TOKEN.finditer(before[-80:]))
    for count, token in enumerate(reversed(tokens[-_MOST_TOKENS:]), 1):
        context = token.string[token.start() :]
        has_word = any(map(str.isalpha, context))
        lefts[_generalised(context)] = 0.05 * count + (0.0 if has_word else 0.4)
        if not has_word and count == 1:
            lefts["^.*" + _generalised(context)] = 0.7
    return lefts


def _patterns_after(after: str) -> Costs:
    if not after.strip():
        return {"$": 0.0, "": 0.1}
    rights = {"": 0.2}
    tokens = list(_TOKEN.finditer(after[:80]))
    for count, token in enumerate(tokens[:_MOST_TOKENS], 1):
        context = after[: token.end()]
        rights[_generalised(context)] = 0.1 * count
        if re.search(r"[^\W\d] ?\d", context):
            # The word may be a month, or another that differs from page to page.
            rights[_generalised(context, words=True)] = 0.1 * count + 0.1
        if count == 1:
            # What follows the value on one page may be missing on the next.
            rights[f"(?:{_generalised(context)}|$)"] = 0.3
    return rights


def _generalised(text: str, *, words: bool = False) -> str:
    """A pattern for the text with any digits in place of its own, and with `words` any words."""

    def pattern(part: re.Match[str]) -> str:
        if part[0].isdecimal():
            return r"\d+"
        if part[0].isspace():
            return " " if part[0] == " " else r"\s*"
        if words and re.match(r"\w", part[0]):
            return r"\w+"
        return f"\\{part[0]}" if part[0] in r"\.^$*+?{}[]|()" else part[0]

    # Two repeats in a row that take the same characters make a pattern slow.
    return re.sub(r"\w+|\s+|." if words else r"\d+|[^\W\d]+|\s+|.", pattern, text)
