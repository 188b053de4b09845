"""Microdata as nodes of the same shape as JSON-LD's."""

import re

from selectolax.lexbor import LexborNode

from scrapeledger.page.page import Page
from scrapeledger.page.product.fields import Shown
from scrapeledger.page.product.graph import Node, term
from scrapeledger.page.product.price_tags import current_text, is_former_price
from scrapeledger.page.visible import visible_text

_SCOPE = re.compile("item[sS]cope")
_VALUE_ATTRIBUTES = {"a": "href", "link": "href", "img": "src", "data": "value", "meter": "value"}
_LINKS = frozenset({"url", "image", "availability", "itemcondition"})
_UNUSED = frozenset({"reviewbody", "articlebody", "text"})


def microdata_nodes(page: Page) -> list[Node]:
    """The items that are no other item's property."""
    if not _SCOPE.search(page.text):
        return []
    roots: list[Node] = []
    items: dict[int, Node] = {}
    for element in page.html.css(":is([itemscope], [itemprop])"):
        attributes = element.attributes
        names = [term(name) for name in (attributes.get("itemprop") or "").split()]
        owner = _owner(element, items) if names else None
        item = None
        if "itemscope" in attributes:
            item = items[element.mem_id] = {"@type": (attributes.get("itemtype") or "").split()}
            if owner is None:
                roots.append(item)
        if owner is not None:
            for name in set(names) - _UNUSED:
                _add(owner, name, item or _value(element, name), element)
    return roots


def _owner(element: LexborNode, items: dict[int, Node]) -> Node | None:
    parent = element.parent
    while parent is not None and parent.mem_id not in items:
        parent = parent.parent
    return None if parent is None else items[parent.mem_id]


def _add(owner: Node, name: str, value: object, element: LexborNode) -> None:
    if name == "price" and is_former_price(element):
        name, value = "pricespecification", {"pricetype": "StrikethroughPrice", "price": value}
    if value:
        owner.setdefault(name, []).append(value)


def _value(element: LexborNode, name: str) -> str | None:
    attributes = element.attributes
    content = attributes.get("content")
    # Some templates copy all of the element's text into `content`, old price included.
    if content and not (name == "price" and len(content.split()) > 2 and content.split() == element.text().split()):
        return content
    holder = _VALUE_ATTRIBUTES.get(element.tag or "")
    if holder and (holder == "value" or name in _LINKS):
        return attributes.get(holder)
    return Shown(current_text(element) if name == "price" else visible_text(element))
