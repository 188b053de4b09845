"""Refusing a page before it costs too much."""

import gzip
import io
import re
import zlib
from collections import defaultdict

_STRETCH = 4096
_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style|textarea|title)\b.*?(?:</\1|\Z)|<(/?)([a-z][^\s/<>]*+)[^<>]*?(/?)>", re.I | re.S
)
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "track", "wbr"}
_ENDED_BY_THE_NEXT = {"a", "button", "dd", "dt", "form", "li", "option", "optgroup", "p", "tbody", "td", "th", "tr"}
_CONTAINERS = ("dl", "ol", "table", "ul")


class PageLimitError(Exception):
    """The page is past one of the source's `[limits]`."""


def gunzip(body: bytes, limit_mb: int) -> bytes:
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit_mb * 10**6 + 1)
    except (OSError, EOFError, zlib.error):
        raise ValueError("the body is a gzip file that is cut short or corrupt") from None
    if len(unpacked) > limit_mb * 10**6:
        raise PageLimitError(f"it unpacks to more than {limit_mb:,} MB (limits.body_mb)")
    return unpacked


def check_nesting(html: str, limit: int) -> None:
    """Building a tree takes time quadratic in its depth, so look first. Most pages are cleared by counting alone."""
    tags = html.count("<")
    if tags <= limit:
        return
    # Stray end tags can fool the rough count, so it clears only pages that are small enough to parse anyway.
    if tags <= 8 * limit and not _may_be_deeper(html, limit):
        return
    if _is_deeper(html, limit):
        raise PageLimitError(f"its elements are nested more than {limit:,} deep (limits.nesting)")


def _may_be_deeper(html: str, limit: int) -> bool:
    unclosed = 0
    for start in range(0, len(html), _STRETCH):
        ends = html.count("</", start, start + _STRETCH + 1)
        unclosed += html.count("<", start, start + _STRETCH) - ends
        if unclosed > limit:
            return True
        unclosed = max(unclosed - ends, 0)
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
