"""Microdata and RDFa as nodes of the same shape as JSON-LD's."""

import re
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from scrapeledger.formats.money import SIGN
from scrapeledger.page.markup import visible_text
from scrapeledger.page.page import Page
from scrapeledger.products.graph import CARD_LINK, GraphNode, term, types
from scrapeledger.products.identity import Identity
from scrapeledger.products.regions import (
    ancestors,
    current_text,
    is_among_related,
    is_former_price,
    regions_if_sold_out,
)
from scrapeledger.products.values import ShownText

_SCOPE = re.compile("item[sS]cope")
_SIGN = re.compile(SIGN)
_VALUE_ATTRIBUTES = {
    "a": "href",
    "link": "href",
    "img": "src",
    "data": "value",
    "time": "datetime",
    "meter": "value",
    "input": "value",
}
_LINKS = frozenset({"url", "image", "availability", "itemcondition", "pricetype"})
_UNUSED = frozenset({"reviewbody", "articlebody", "text"})
# Any other property that comes again belongs to something further down, which lacks a scope of its own.
_REPEATED = frozenset(
    {"offers", "price", "pricespecification", "hasvariant", "model", "image", "category", "brand", "itemcondition"}
    | {"mainentity", "about", "object", "itemoffered", "eligiblecustomertype"}
)
_OF_A_SALE = frozenset({"offers", "price", "sku"})


class Syntax(NamedTuple):
    """The attributes that open an item, give its type, and name a property."""

    branch: str
    scope: str
    kind: str
    names: tuple[str, ...]
    selector: str


MICRODATA = Syntax("microdata", "itemscope", "itemtype", ("itemprop",), ":is([itemscope], [itemprop])")
RDFA = Syntax("rdfa", "typeof", "typeof", ("property", "rel"), ":is([typeof], [property], [rel*=':'])")


def may_have_microdata(page: Page) -> bool:
    """A quick test of the text, so that most pages need no DOM."""
    return bool(_SCOPE.search(page.text))


def item_nodes(identity: Identity, syntax: Syntax, card: LexborNode | None = None) -> list[GraphNode]:
    """The items that are no other item's property, on the whole page or on one card."""
    within = card or identity.page.html
    if within.css_first(f"[{syntax.scope}]") is None:
        return []
    elements = within.css(syntax.selector)
    scopes = [element for element in elements if syntax.scope in element.attributes]
    items: dict[int, GraphNode] = {
        scope.mem_id: {"@type": (scope.attributes.get(syntax.kind) or "").split()} for scope in scopes
    }
    referrers = {name: scope.mem_id for scope in scopes for name in (scope.attributes.get("itemref") or "").split()}
    sold_out = None if card else regions_if_sold_out(identity)
    roots = []
    for element in elements:
        item = items.get(element.mem_id)
        names = _names(element, syntax)
        # In RDFa, a wrapper's `rel` names the items inside it.
        if syntax is RDFA and item is None and any(child.mem_id in items for child in element.iter()):
            continue
        if syntax is RDFA and item and not names and element.parent and element.parent.mem_id not in items:
            names = _names(element.parent, syntax)
        is_product = item is not None and "product" in types(item)
        if card and is_product:
            # A card's product is a property of its list, but here it must be a root.
            names -= {"item", "itemlistelement"}
        if not card and (is_product or names & _OF_A_SALE) and is_among_related(element):
            continue
        if sold_out and "price" in names and sold_out.is_alternative(element) and element.tag != "meta":
            continue
        owner = _owner(element, items, referrers) if names else None
        if owner is not None:
            for name in names - _UNUSED:
                _add(owner, name, item or _value(element, name), element)
        elif item:
            roots.append(item)
    return roots


def _names(element: LexborNode, syntax: Syntax) -> set[str]:
    attributes = element.attributes
    return {term(name) for attribute in syntax.names for name in (attributes.get(attribute) or "").split()}


def _owner(element: LexborNode, items: dict[int, GraphNode], referrers: dict[str, int]) -> GraphNode | None:
    """The item around the element, unless one nearer claims it by `itemref`."""
    node = element
    while not (referrers and node.id in referrers):
        parent = node.parent
        if parent is None:
            return None
        if parent.mem_id in items:
            return items[parent.mem_id]
        node = parent
    return items[referrers[node.id or ""]]


def _add(owner: GraphNode, name: str, value: object, element: LexborNode) -> None:
    """Give an item a property. A price that is struck out is kept as a former price."""
    if name == "price" and is_former_price(element):
        name, value = "pricespecification", {"pricetype": "StrikethroughPrice", "price": value}
    if value and (name in _REPEATED or name not in owner):
        owner.setdefault(name, []).append(value)
    if name == "name" and "product" in types(owner) and (link := _card_link(element)):
        owner[CARD_LINK] = link


def _card_link(name: LexborNode) -> str | None:
    """The link on a product's name, if the product is on a card. Cards seldom declare a URL."""
    link = name.parent if name.parent and name.parent.tag == "a" else name.css_first("a[href]")
    scope = next((node for node in ancestors(name) if "itemscope" in node.attributes), None)
    if link and scope and not scope.css_first("h1"):
        return link.attributes.get("href")
    return None


def _value(element: LexborNode, name: str) -> str | None:
    """A property's value: an attribute's where the element has one for it, else the text that it shows."""
    attributes = element.attributes
    content = attributes.get("content") or attributes.get("resource")
    # Where `content` has both the old price and the new, only the element's own markup tells which is which.
    if content and not (name == "price" and len(_SIGN.findall(content)) > 1):
        return content
    holder = _VALUE_ATTRIBUTES.get(element.tag or "")
    if holder and (holder in ("value", "datetime") or name in _LINKS):
        return attributes.get(holder)
    return ShownText(current_text(element) if name == "price" else visible_text(element))
