"""How deeply HTML is nested. Building a tree takes time quadratic in its depth, so pages are measured first."""

import re
from collections import defaultdict

_LONGEST_STRIDE = 4099
_SAMPLING = 8
_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style|textarea|title)\b.*?(?:</\1|\Z)|<(/?)([a-z][^\s/<>]*+)[^<>]*?(/?)>", re.I | re.S
)
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "track", "wbr"}
_ENDED_BY_THE_NEXT = {"a", "button", "dd", "dt", "form", "li", "option", "optgroup", "p", "tbody", "td", "th", "tr"}
_CONTAINERS = ("dl", "ol", "table", "ul")


def is_nested_deeper(html: bytes, limit: int) -> bool:
    """Whether more than `limit` elements are ever open at once."""
    return _may_be_deeper(html, limit) and _is_deeper(html.decode("latin-1"), limit)


def _may_be_deeper(html: bytes, limit: int) -> bool:
    """A quick test that rules out most pages. A large page is sampled, since deep nesting takes up much text."""
    if len(html) < 32 * limit:
        return html.count(b"<") > limit
    stride = min(limit | 1, _LONGEST_STRIDE)
    size = stride // _SAMPLING + 2
    tags = unclosed = 0
    for start in range(0, len(html), stride):
        in_sample = html.count(b"<", start, start + size)
        if not in_sample:
            continue
        tags += in_sample
        unclosed = max(unclosed + in_sample - 2 * html.count(b"</", start, start + size), 0)
        # Stray end tags can hide open ones from this count, so a page with very many tags gets the full check.
        if unclosed * _SAMPLING > limit / 2 or tags * _SAMPLING > 8 * limit:
            return True
    return False


def _is_deeper(html: str, limit: int) -> bool:
    """Follows every tag, closing those that HTML lets a page leave open."""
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
