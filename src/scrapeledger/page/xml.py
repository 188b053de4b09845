"""XML feeds, read by CSS selectors with names as the feed writes them: case counts, and `g:price` is a tag."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from cssselect import GenericTranslator, SelectorError
from cssselect.parser import Attrib, Element
from cssselect.xpath import XPathExpr
from lxml import etree

from scrapeledger.page.nodes import CssChoice, Found, Node
from scrapeledger.page.xpath import as_found


def read_xml(text: str) -> Node:
    """The root element. Raises ValueError: a cut or broken feed is not half read. Entities are never expanded."""
    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, no_network=True, huge_tree=True)
    try:
        return etree.fromstring(text.lstrip().encode(), parser)
    except etree.XMLSyntaxError as error:
        raise ValueError(f"not well-formed XML: {error.msg}") from None


def find(node: Node, choices: tuple[CssChoice, ...]) -> Iterator[Found]:
    """What a comma list matches. Raises ValueError for a selector that works only on HTML."""
    return as_found(_xpath(choices)(node), {})


def text_of(node: Node) -> str:
    """All the text in an element, as written."""
    return "".join(node.itertext()) if len(node) else node.text or ""


def attribute(node: Node, name: str) -> str | None:
    """An attribute's value, by its name as written, prefix included."""
    if ":" not in name:
        return node.get(name)  # type: ignore[no-any-return]
    values = node.xpath("@*[name() = $name]", name=name, smart_strings=False)
    return values[0] if values else None


class _Step(XPathExpr):
    """A step whose `element` tests the written name. `:nth-of-type()` counts the siblings that pass that test."""

    def add_name_test(self) -> None:
        self.add_condition(f"self::{self.element}")
        self.element = "*"


class _ByWrittenName(GenericTranslator):
    def xpath_element(self, selector: Element) -> XPathExpr:
        if not selector.element:
            return _Step()
        name = ":".join(filter(None, (selector.namespace, selector.element)))
        return _Step(element=f"*[name() = {self.xpath_literal(name)}]")

    def xpath_attrib(self, selector: Attrib) -> XPathExpr:
        if selector.namespace not in (None, "*"):
            selector.attrib = f"{selector.namespace}:{selector.attrib}"
            selector.namespace = None
        return super().xpath_attrib(selector)


@cache
def _xpath(choices: tuple[CssChoice, ...]) -> Any:
    try:
        return etree.XPath(" | ".join(map(_path, choices)))
    except (SelectorError, etree.XPathError) as error:
        css = ",".join(choice.css for choice in choices)
        raise ValueError(f"XML, on which the selector {css!r} does not work: {error}") from None


def _path(choice: CssChoice) -> str:
    translator = _ByWrittenName()
    path = translator.css_to_xpath(choice.css)
    step = "//" if choice.is_deep else "/"
    if choice.attribute:
        return f"{path}{step}@*[name() = {translator.xpath_literal(choice.attribute)}]"
    return f"{path}{step}text()" if choice.takes_text else path
