"""CSS selectors, and the text of what they match, alike for HTML and XML. lxml loads only when XML turns up."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

Node = Any
"""A Lexbor node, or an lxml element."""

_UNSEEN = frozenset({"script", "style", "template"})
_BLOCK_NAMES = (
    "address article aside blockquote br caption dd details div dl dt fieldset figcaption figure footer form "
    "h1 h2 h3 h4 h5 h6 header hr legend li main nav ol option p pre section summary table td th title tr ul"
)
_BLOCKS = frozenset(_BLOCK_NAMES.split())
RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")

_PREFIXED_TAG = re.compile(r"""\[(?:"[^"]*"|'[^']*'|[^\]])*\]|(?<![^\s>+~,(])(\w+)[:|]([A-Za-z_][\w-]*+)(?!\()""")
_PSEUDO_CLASS = re.compile(r"(first|last|only)-(child|of-type)|empty|root")
_HTML_TAG = re.compile(r"[abipsu]|h[1-6]|[ou]l|li|t[dhr]|d[dlt]|div|span|img|input|button|option|table|section|article")


class Selector:
    """A CSS selector that works on HTML and on XML, where `g:price` names a tag."""

    def __init__(self, css: str) -> None:
        """Raises ValueError for a mistaken selector."""
        self._for_xml = _PREFIXED_TAG.sub(_escape_prefix, css)
        self._for_html = css if _is_css(css) else self._for_xml
        if not _is_css(self._for_html):
            advice = "Text is the default, and `attr` reads an attribute" if "::" in css else "Correct it"
            raise ValueError(f"{css!r} is not a CSS selector that can be used here. {advice}")

    @staticmethod
    @lru_cache(maxsize=1024)
    def of(css: str) -> "Selector":
        """The selector for `css`, compiled once."""
        return Selector(css)

    def select(self, root: Node) -> Iterator[Node]:
        """The matches in `root`, which may itself be one. Few callers need more than the first."""
        if not isinstance(root, LexborNode):
            from scrapeledger.page import xml

            yield from xml.select(root, self._for_xml)
        elif (first := root.css_first(self._for_html)) is not None:
            yield first
            # Lexbor gives a node once for each part of a comma list that it matches.
            yield from list({node.mem_id: node for node in root.css(self._for_html)}.values())[1:]


def is_same(node: Node, other: Node) -> bool:
    """Whether two nodes are one element. Lexbor makes a new object each time that it gives one out."""
    return node.mem_id == other.mem_id if isinstance(node, LexborNode) else node is other


def attribute(node: Node, name: str) -> str | None:
    """An attribute's value: empty if it has none, and None if the element lacks it."""
    if isinstance(node, LexborNode):
        attributes = node.attributes
        for spelling in (name, name.lower()):
            if spelling in attributes:
                return attributes[spelling] or ""
        return None
    from scrapeledger.page import xml

    return xml.attribute(node, name)


def source_text(node: Node) -> str:
    """The text as it is written, for scripts."""
    if isinstance(node, LexborNode):
        return node.text()
    from scrapeledger.page import xml

    return xml.text_of(node)


def folded_text(node: Node, *, mark_raised: bool) -> str:
    """An element's text on one line, as a `css` rule gives it. `mark_raised` is as for `visible_text`."""
    if isinstance(node, LexborNode) and node.tag not in ("script", "style", "title"):
        return visible_text(node, mark_raised=mark_raised)
    return " ".join(source_text(node).split())


def visible_text(node: LexborNode, *, mark_raised: bool = False) -> str:
    """Text with white space folded. `mark_raised` turns digits in a <sup> into superscripts: $19⁹⁹, not $1999."""
    child = node.first_child
    if child is None:
        return ""
    if child.next is None and child.is_text_node:
        return " ".join((child.text_content or "").split())
    return " ".join("".join(_pieces(child, mark_raised)).split())


def _pieces(first: LexborNode, mark_raised: bool) -> list[str]:
    pieces = []
    # A stack, because pages nest deeper than Python recurses: where to go on, whether raised, and what to write first.
    resume: list[tuple[LexborNode | None, bool, str]] = [(first, False, "")]
    while resume:
        node, raised, gap = resume.pop()
        pieces.append(gap)
        while node is not None:
            tag = node.tag
            if tag == "-text":
                text = node.text_content or ""
                pieces.append(text.translate(RAISED) if raised else text)
                node = node.next
            elif tag in _UNSEEN:
                node = node.next
            else:
                gap = " " if tag in _BLOCKS else ""
                pieces.append(gap)
                resume.append((node.next, raised, gap))
                raised = raised or (mark_raised and tag == "sup")
                node = node.first_child
    return pieces


def _escape_prefix(found: re.Match[str]) -> str:
    prefix, name = found.groups()
    if not prefix or _PSEUDO_CLASS.fullmatch(name) or _HTML_TAG.fullmatch(prefix):
        return found[0]
    return rf"{prefix}\3a {name}"


def _is_css(css: str) -> bool:
    try:
        LexborHTMLParser("").css(css)
    except SelectolaxError:
        return False
    return True
