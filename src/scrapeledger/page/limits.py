"""Refusing a page before it costs too much."""

import re
from collections import defaultdict

from scrapeledger.formats.gzip import GzipError, gunzip
from scrapeledger.workspace.settings import Limits

_LONGEST_STRIDE = 4099
_SAMPLING = 8
_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style|textarea|title)\b.*?(?:</\1|\Z)|<(/?)([a-z][^\s/<>]*+)[^<>]*?(/?)>", re.I | re.S
)
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "track", "wbr"}
_ENDED_BY_THE_NEXT = {"a", "button", "dd", "dt", "form", "li", "option", "optgroup", "p", "tbody", "td", "th", "tr"}
_CONTAINERS = ("dl", "ol", "table", "ul")


class PageLimitError(Exception):
    """The page is past one of the source's `[limits]`."""


def unpack(body: bytes, limits: Limits) -> bytes:
    """The content of a body that is a gzip file, as large feeds often are."""
    try:
        unpacked = gunzip(body, limits.body_bytes)
    except GzipError:
        raise ValueError("the body is a gzip file that is cut short or corrupt") from None
    if len(unpacked) > limits.body_bytes:
        raise PageLimitError(f"it unpacks to more than {limits.body_mb:,} MB (limits.body_mb)")
    return unpacked


def check_nesting(html: str, limit: int) -> None:
    """Building a tree takes time quadratic in its depth, so look first."""
    if _may_be_deeper(html, limit) and _is_deeper(html, limit):
        raise PageLimitError(f"its elements are nested more than {limit:,} deep (limits.nesting)")


def _may_be_deeper(html: str, limit: int) -> bool:
    """Clears most pages at a glance. Of a large one, evenly spread samples are enough: deep nesting is long."""
    if len(html) < 32 * limit:
        return html.count("<") > limit
    stride = min(limit | 1, _LONGEST_STRIDE)
    size, tags, unclosed = stride // _SAMPLING + 2, 0, 0
    for start in range(0, len(html), stride):
        if not (in_sample := html.count("<", start, start + size)):
            continue
        tags += in_sample
        unclosed = max(unclosed + in_sample - 2 * html.count("</", start, start + size), 0)
        # Stray end tags hide open ones from this count, so it clears no page that has very many tags.
        if unclosed * _SAMPLING > limit / 2 or tags * _SAMPLING > 8 * limit:
            return True
    return False


def _is_deeper(html: str, limit: int) -> bool:
    stack: list[str] = []
    depths: defaultdict[str, list[int]] = defaultdict(list)

    def innermost(name: str) -> int:
        return depths[name][-1] if depths[name] else -1

    def close(name: str) -> None:
        depth = innermost(name)
        while 0 <= depth < len(stack):
            depths[stack.pop()].pop()

    for tag in _MARKUP.finditer(html):
        _, is_end, name, closes_itself = tag.groups("")
        name = name.lower()
        if is_end:
            close(name)
        elif name and name not in _VOID and not (closes_itself and (depths["svg"] or depths["math"])):
            if name in _ENDED_BY_THE_NEXT and innermost(name) > max(map(innermost, _CONTAINERS)):
                close(name)
            depths[name].append(len(stack))
            stack.append(name)
            if len(stack) > limit:
                return True
    return False
