"""CSS selectors, and the text of what they match, alike for HTML and XML. lxml loads only when XML turns up."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from scrapeledger.formats.money import SIGN
from scrapeledger.page.nodes import CONTAINS_MARK, RAISED, CssChoice, Found, Fragment, Node

_UNSEEN = frozenset({"script", "style", "template"})
_BLOCK_NAMES = (
    "address article aside blockquote br caption dd details div dl dt fieldset figcaption figure footer form "
    "h1 h2 h3 h4 h5 h6 header hr legend li main nav ol option p pre section summary table td th title tr ul"
)
_BLOCKS = frozenset(_BLOCK_NAMES.split())
_QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_LITERAL = rf"\\.|{_QUOTED}|\[(?:{_QUOTED}|[^\]])*\]"
_PREFIXED_TAG = re.compile(rf"{_LITERAL}|(?<![^\s>+~,(])([\w-]+)[:|]([A-Za-z_][\w-]*+)(?!\()")
_CONTAINS = re.compile(rf"{_LITERAL}|:contains\(\s*({_QUOTED}|[\w-]+)\s*\)")
_ROW_OF_A_TABLE = re.compile(rf"{_LITERAL}|(?<![^\s>+~,(])(table(?:[.#][\w-]+|\[[^\]]*\])*\s*>)(?=\s*tr(?![\w-]))")
_PUNCTUATION = re.compile(rf"{_LITERAL}|[(),]")
_ENDING = re.compile(r"""(.*)::(?:text|attr\(\s*["']?([^\s"'()]+)["']?\s*\))""", re.S)
_LACKS_CENTS = re.compile(r"\d(?<![.,]\d\d)[.,]?$")
_CENTS = re.compile(r"[.,]?\d\d")
_ONE_AMOUNT = re.compile(rf"(?i:now:? ?)?(?:{SIGN})? ?\d[\d.,' ⁰¹²³⁴-⁹]*(?:{SIGN})?")
_PSEUDO_CLASS = re.compile(r"(first|last|only)-(child|of-type)|empty|root")
# Before a colon, these mean a mistyped pseudo-class. `s` is left out, since it is the prefix in Shopify's feeds.
_HTML_TAG = re.compile(r"[abipu]|h[1-6]|[ou]l|li|t[dhr]|d[dlt]|div|span|img|input|button|option|table|section|article")


class Selector:
    """A CSS selector with Scrapy's additions. It works on HTML and on XML, where `g:price` names a tag."""

    def __init__(self, css: str) -> None:
        """Raises ValueError for a mistaken selector."""
        self._needles: dict[str, str] = {}
        choices = list(map(_choice, _comma_list(css)))
        self._for_xml = tuple(each._replace(css=_PREFIXED_TAG.sub(_escape_prefix, each.css)) for each in choices)
        self._for_html = [each._replace(css=self._for_lexbor(each.css)) for each in choices]
        self._any_choice = ", ".join(each.css for each in self._for_html)
        self._gives_elements = not any(each.takes_text or each.attribute for each in choices)
        self.is_standard = self._gives_elements and not self._needles
        """Whether it uses none of Scrapy's additions, and so works in a browser."""
        if not all(each.css and _is_css(each.css) for each in self._for_html):
            advice = "Correct it"
            if css.lstrip("(. ").startswith(("/", "@")):
                advice = "It looks like XPath, which goes under `xpath`"
            elif "::" in css:
                advice = "It may end with ::text or ::attr(name)"
            raise ValueError(f"{css!r} is not a CSS selector that can be used here. {advice}")

    @staticmethod
    @lru_cache(maxsize=1024)
    def of(css: str) -> "Selector":
        """The selector for `css`, compiled once."""
        return Selector(css)

    def select(self, root: Node) -> Iterator[Node]:
        """The elements that match in `root`, which may itself be one."""
        return filter(is_element, self.find(root))

    def find(self, root: Node) -> Iterator[Found]:
        """The elements, texts and attributes that match, in the page's order. Few callers need more than the first."""
        if not isinstance(root, LexborNode):
            from scrapeledger.page import xml

            yield from xml.find(root, self._for_xml)
            return
        for mark, needle in self._needles.items():
            _mark_holders(root.parser.root, needle, mark)
        if not self._gives_elements:
            yield from self._fragments(root)
        elif (first := root.css_first(self._any_choice)) is not None:
            yield first
            # Lexbor gives a node once for each part of a comma list that it matches.
            yield from list({node.mem_id: node for node in root.css(self._any_choice)}.values())[1:]

    def _fragments(self, root: LexborNode) -> Iterator[Found]:
        """Walks each outermost match, since the texts of a match within it come between its own."""
        matched = [(choice, {node.mem_id for node in root.css(choice.css)}) for choice in self._for_html]
        walked: set[int] = set()
        for top in root.css(self._any_choice):
            # Each node comes with the choices that hold for its parent.
            waiting: list[tuple[LexborNode, list[CssChoice]]] = [(top, [])]
            while waiting:
                node, outer = waiting.pop()
                if node.is_text_node and any(choice.takes_text for choice in outer):
                    yield Fragment(node.text_content or "", node.parent, following=node.next)
                elif node.is_element_node and node.mem_id not in walked:
                    walked.add(node.mem_id)
                    own = [each for each, ids in matched if node.mem_id in ids or (each.is_deep and each in outer)]
                    yield from _taken(node, own)
                    waiting += [(child, own) for child in reversed(list(node.iter(include_text=True)))]

    def _for_lexbor(self, css: str) -> str:
        css = _ROW_OF_A_TABLE.sub(_through_tbody, _CONTAINS.sub(self._as_mark, css))
        return css if _is_css(css) else _PREFIXED_TAG.sub(_escape_prefix, css)

    def _as_mark(self, found: re.Match[str]) -> str:
        needle = found[1]
        if needle is None:
            return found[0]
        if needle[0] in "\"'":
            needle = re.sub(r"\\(.)", r"\1", needle[1:-1])
        mark = CONTAINS_MARK + needle.encode().hex()
        self._needles[mark] = needle
        return f"[{mark}]"


def is_element(found: Found) -> bool:
    return not isinstance(found, Fragment | int | Decimal)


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


def without_struck(node: Node, text: str) -> str:
    """The one amount that an element shows beside a price that is struck out. Otherwise its whole text."""
    struck = node.css("del, s, strike") if isinstance(node, LexborNode) else []
    if len(struck) != 1:
        return text
    rest = text.replace(visible_text(struck[0], mark_raised=True), "", 1).strip()
    if (inserted := node.css_first("ins")) is not None:
        rest = visible_text(inserted, mark_raised=True)
    return rest if _ONE_AMOUNT.fullmatch(rest) else text


def folded_fragment(fragment: Fragment, *, mark_raised: bool) -> str:
    """A fragment's text on one line. With `mark_raised`, an amount takes along the cents in a <sup> that follows it."""
    text, following = " ".join(fragment.text.split()), fragment.following
    if mark_raised and following is not None and following.tag == "sup" and _LACKS_CENTS.search(text):
        cents = visible_text(following)
        if _CENTS.fullmatch(cents):
            return text + cents.translate(RAISED)
    return text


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
    # Pages nest too deeply for recursion. An entry is the next node, whether it is raised, and the gap before it.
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


def _comma_list(css: str) -> Iterator[str]:
    depth = start = 0
    for sign in _PUNCTUATION.finditer(css):
        depth += {"(": 1, ")": -1}.get(sign[0], 0)
        if sign[0] == "," and depth == 0:
            yield css[start : sign.start()]
            start = sign.end()
    yield css[start:]


def _choice(written: str) -> CssChoice:
    ending = _ENDING.fullmatch(written.strip())
    if ending is None:
        return CssChoice(written)
    before, name = ending.groups()
    # As in Scrapy, `a ::text` and `a *::text` are all the text in an <a>, its own included.
    before = before.removesuffix("*")
    css = before.rstrip()
    if not css or css[-1] in ">+~":
        return CssChoice(css + " *", name is None, name)
    return CssChoice(css, name is None, name, is_deep=css != before)


def _taken(element: LexborNode, choices: list[CssChoice]) -> Iterator[Found]:
    """What the choices that match an element take from it, apart from its text."""
    if any(not choice.takes_text and not choice.attribute for choice in choices):
        yield element
    for name in dict.fromkeys(choice.attribute for choice in choices if choice.attribute):
        value = attribute(element, name)
        if value is not None:
            yield Fragment(value, element, name)


def _mark_holders(root: Node, needle: str, mark: str) -> None:
    """Gives the attribute `mark` to each element whose text has `needle`, once for a page."""
    searched = f"{mark}-searched"
    if searched in root.attrs:
        return
    root.attrs[searched] = ""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node.is_element_node and needle in node.text():
            node.attrs[mark] = ""
            waiting += node.iter()


def _through_tbody(found: re.Match[str]) -> str:
    """Scrapy's `table > tr` could never match, since a browser puts a <tbody> between the two."""
    return f"{found[1]} tbody >" if found[1] else found[0]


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
