"""XPath 1.0 with Scrapy's functions, on XML and on HTML. It is apart because lxml is slow to load.

HTML is never parsed a second time, since libxml2 would repair it in another way. An expression runs on a mirror of
Lexbor's tree, and each element that it finds leads back to Lexbor's own, so XPath and CSS always see one page.
"""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from lxml import etree
from lxml.html import HtmlElement
from selectolax.lexbor import LexborHTMLParser, LexborNode

from scrapeledger.page.nodes import CONTAINS_MARK, RAISED, Found, Fragment, Node
from scrapeledger.page.numbers import LOWERED

_NAMESPACES = {"re": "http://exslt.org/regular-expressions", "set": "http://exslt.org/sets"}
_NAME = r"[^\W\d][\w.-]*"
_TOKEN = re.compile(rf""""[^"]*"|'[^']*'|\d+\.?\d*|\.\d+|{_NAME}(?::(?:{_NAME}|\*))?|::|//|\.\.|[!<>]=|\S""")
_BEFORE_AN_OPERAND = frozenset({"@", "::", "(", "[", ",", "/", "//", "|", "+", "-", "=", "!=", "<", "<=", ">", ">="})
_OUTWARD = ("..", "parent", "ancestor", "preceding", "preceding-sibling", "following", "following-sibling")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_HTML_NAME = re.compile(r"[\w:@.-]+")

# A browser puts a <tbody> between a table and its rows, and Scrapy does not. These steps pass through one.
_CHILD_ROW = "*[self::tr or self::tbody]/ancestor-or-self::*[not(self::tr)][1]/tr"
_PARENT_TABLE = "ancestor::*[not(self::tbody)][1][self::table]"


class XPath:
    """An expression that works on HTML and on XML, with names as the page writes them."""

    def __init__(self, expression: str) -> None:
        """Raises ValueError for a mistaken expression."""
        self._expression = expression
        tokens = list(_tokens(expression))
        try:
            etree.XPath(expression)
            self._for_html = _compile(_rewritten(tokens, is_html=True))
            self._for_xml = _compile(_rewritten(tokens, is_html=False))
            _try_calls(tokens)
            self._for_xml(etree.Element("empty"))
        except (etree.XPathError, re.error, TypeError, ValueError) as error:
            raise ValueError(f"{expression!r} is not an XPath 1.0 expression: {error}. Correct it") from None
        first_steps = set(_first_steps(tokens))
        self.leaves_its_start = not first_steps.isdisjoint(_OUTWARD)
        """Whether a path in it goes straight to what is around the element that it starts from."""
        self.searches_the_page = "//" in first_steps
        """Whether a path in it starts with `//`, and so finds the same from every item."""

    @staticmethod
    @lru_cache(maxsize=1024)
    def of(expression: str) -> "XPath":
        """The XPath for `expression`, compiled once."""
        return XPath(expression)

    def evaluate(self, start: Node) -> Any:
        """The result as lxml gives it: a list of its elements and strings, or one string, float or bool."""
        if isinstance(start, LexborNode):
            start = _mirror(start.parser).elements[start.mem_id]
        compiled = self._for_html if isinstance(start, HtmlElement) else self._for_xml
        try:
            return compiled(start)
        except (etree.XPathError, re.error) as error:
            raise ValueError(f"the XPath {self._expression!r} fails on this page: {error}") from None

    def find(self, start: Node, *, mark_raised: bool = False) -> Iterator[Found]:
        """Each result, with elements from the tree of `start`. `mark_raised` is as for `visible_text`."""
        result = self.evaluate(start)
        if isinstance(result, list):
            nodes = _mirror(start.parser).nodes if isinstance(start, LexborNode) else {}
            yield from as_found(result, nodes)
        elif isinstance(result, bool):
            yield result
        elif isinstance(result, str):
            yield Fragment(self._with_raised(start, str(result)) if mark_raised else str(result))
        elif math.isfinite(result):
            # A float holds 15 digits for sure. The rest is noise, as in 19.99 * 100.
            yield int(result) if result.is_integer() else Decimal(f"{result:.15g}")

    def _with_raised(self, start: Node, text: str) -> str:
        """A function such as `string()` makes $1999 of $19<sup>99</sup>, so it is asked again with the 99 raised."""
        if not isinstance(start, LexborNode) or not _mirror(start.parser).has_sup:
            return text
        raised = str(self.evaluate(_mirror(start.parser, mark_raised=True).elements[start.mem_id]))
        return raised if raised.translate(LOWERED) == text.translate(LOWERED) else text


def mirrored_node(document: LexborHTMLParser, element: Any) -> LexborNode:
    """The page's own node, for an element that `XPath.evaluate` gave."""
    return _mirror(document).nodes[element]


def as_found(results: list[Any], nodes: dict[Any, LexborNode]) -> Iterator[Found]:
    """lxml's results as rules take them. `nodes` leads from a mirror's elements to the page's."""
    for result in results:
        if isinstance(result, tuple):
            yield Fragment(result[1])  # A namespace, as its prefix and its URI.
        elif not isinstance(result, str):
            yield nodes.get(result, result) if isinstance(result.tag, str) else Fragment(result.text or "")
        elif getattr(result, "is_attribute", False):
            owner = result.getparent()  # type: ignore[attr-defined]
            yield Fragment(str(result), nodes.get(owner, owner), attribute=result.attrname)  # type: ignore[attr-defined]
        else:
            owner, following = _around(result)
            yield Fragment(str(result), nodes.get(owner, owner), following=nodes.get(following))


def _around(text: Any) -> tuple[Any, Any]:
    """The element that holds a text node, and the one that comes straight after it."""
    if getattr(text, "is_tail", False):
        return text.getparent().getparent(), text.getparent().getnext()
    if getattr(text, "is_text", False):
        return text.getparent(), next(iter(text.getparent()), None)
    return None, None


class _Token(NamedTuple):
    text: str
    kind: str = ""
    """`name` for a test of a node's name, `function`, or `root` for the slashes that start an absolute path."""


def _tokens(expression: str) -> Iterator[_Token]:
    """What came before tells a name from an operator: `div div div` divides one <div> by another."""
    texts = _TOKEN.findall(expression)
    wants_operand = True
    for text, following in zip(texts, [*texts[1:], ""], strict=False):
        is_word = text == "*" or re.match(_NAME, text) is not None
        kind = ""
        if wants_operand and text in ("/", "//"):
            kind = "root"
        elif wants_operand and is_word and following == "(":
            kind = "function"
        elif wants_operand and is_word and following != "::" and text != "*":
            kind = "name"
        yield _Token(text, kind)
        wants_operand = text in _BEFORE_AN_OPERAND or (is_word and not wants_operand)


def _rewritten(tokens: list[_Token], *, is_html: bool) -> str:
    """The expression as libxml2 needs it, which would otherwise want a URI for each namespace."""
    written: list[str] = []
    for text, kind in tokens:
        if text == "(" and written[-1:] == ["has-class"]:
            # lxml cannot show a function the current node if that is text.
            written.append("(string(@class),")
            continue
        if kind != "name":
            written.append(text)
            continue
        name = text.lower() if is_html else text
        axis = "child"
        if written[-1:] == ["::"]:
            axis = written[-2]
            del written[-2:]
        elif written[-1:] == ["@"]:
            axis = "attribute"
            del written[-1]
        if name.endswith(":*"):
            step = f"{axis}::*[starts-with(name(), '{name[:-1]}')]"
        elif ":" in name or not is_html:
            step = f"{axis}::*[name() = '{name}']"
        elif (axis, name) == ("child", "tr") and written[-1:] != ["//"]:
            step = _CHILD_ROW
        elif (axis, name) == ("parent", "table"):
            step = _PARENT_TABLE
        else:
            step = f"{axis}::{name}"
        written.append(step)
    return " ".join(written)


def _first_steps(tokens: list[_Token]) -> Iterator[str]:
    """What each path outside the predicates starts with, after any `./`. Other tokens come too."""
    depth = 0
    before = ["", ""]
    for text, kind in tokens:
        depth += {"[": 1, "]": -1}.get(text, 0)
        goes_on = text == "//" or (before[-1] in ("/", "//") and before[-2:] != [".", "/"])
        if depth == 0 and (kind == "root" or not (goes_on or kind == "name")):
            yield text
        before.append(text)


def _try_calls(tokens: list[_Token]) -> None:
    """libxml2 finds a wrong call only when it makes it, which in a predicate may be on some later page."""
    if _Token("$") in tokens:
        raise ValueError("it has a variable, and nothing defines one")
    for start, token in enumerate(tokens):
        if token.kind != "function":
            continue
        depth = 1
        end = start + 2
        while depth and end < len(tokens):
            depth += {"(": 1, ")": -1}.get(tokens[end].text, 0)
            end += 1
        try:
            _compile(f"self::*[{_rewritten(tokens[start:end], is_html=False)}]")(etree.Element("empty"))
        except (etree.XPathError, TypeError) as error:
            raise ValueError(f"in {token.text}(): {error}") from None


def _compile(expression: str) -> Any:
    return etree.XPath(expression, namespaces=_NAMESPACES, extensions={(None, "has-class"): _has_class})


def _has_class(context: Any, classes: str, *wanted: object) -> bool:
    present = classes.split()
    return all(name in present for name in wanted)


class _Mirror:
    """An HTML tree as lxml elements, node for node, with names in lower case."""

    def __init__(self, document: LexborHTMLParser, mark_raised: bool) -> None:
        # Under an HTML parser, lxml takes names that XML forbids, such as `@click`.
        parser = etree.HTMLParser()
        parser.set_element_class_lookup(etree.ElementDefaultClassLookup(element=HtmlElement))
        top: Node = document.root
        root = parser.makeelement("html", _safe_attributes(top))
        self.nodes: dict[Any, LexborNode] = {root: top}
        waiting = [root]
        while waiting:
            waiting += self._copy_children(waiting.pop())
        self.elements = {node.mem_id: element for element, node in self.nodes.items()}
        self.has_sup = document.css_first("sup") is not None
        if mark_raised:
            for text in root.xpath("//sup//text()"):
                setattr(text.getparent(), "tail" if text.is_tail else "text", text.translate(RAISED))

    def _copy_children(self, parent: Any) -> list[Any]:
        elements = []
        last = None
        node = self.nodes[parent].first_child
        while node is not None:
            if node.is_text_node:
                _add_text(parent, last, node.text_content or "")
            elif node.is_element_node:
                last = _add_element(parent, node)
                self.nodes[last] = node
                elements.append(last)
            elif node.is_comment_node:
                last = etree.Comment()
                last.text = _NOT_XML.sub(" ", node.comment_content or "")
                parent.append(last)
            node = node.next
        return elements


@lru_cache(maxsize=4)
def _mirror(document: LexborHTMLParser, *, mark_raised: bool = False) -> _Mirror:
    """A few are kept, since the rules of one row may go back and forth between its page and its card's."""
    return _Mirror(document, mark_raised)


def _add_text(parent: Any, last: Any, text: str) -> None:
    text = _NOT_XML.sub(" ", text)
    if last is None:
        parent.text = (parent.text or "") + text
    else:
        last.tail = (last.tail or "") + text


def _add_element(parent: Any, node: LexborNode) -> Any:
    tag = (node.tag or "").lower()
    return etree.SubElement(parent, tag if _HTML_NAME.fullmatch(tag) else "_", _safe_attributes(node))


def _safe_attributes(node: LexborNode) -> dict[str, str]:
    """Those that lxml can hold. Broken markup gives names such as `"` and `{{a}}`, which no XPath can spell."""
    return {
        name.lower(): _NOT_XML.sub(" ", value or "")
        for name, value in node.attributes.items()
        if _HTML_NAME.fullmatch(name) and not name.startswith(CONTAINS_MARK)
    }
