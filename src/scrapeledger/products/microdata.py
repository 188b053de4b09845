"""Microdata and RDFa as nodes of the same shape as JSON-LD's."""

import re
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from scrapeledger.formats.money import SIGN
from scrapeledger.page.markup import visible_text
from scrapeledger.page.page import Page
from scrapeledger.products.graph import CARD_LINK, Node, term, types
from scrapeledger.products.identity import Identity
from scrapeledger.products.regions import ancestors, current_text, is_among_related, is_former_price
from scrapeledger.products.values import Fields, ProductValues, Shown, is_priced, row_of, sku_of


def opengraph_row(page: Identity) -> ProductValues:
    meta, read = page.scan.meta, Fields("opengraph")

    def tag(name: str) -> str | None:
        return meta.get(f"product:{name}") or meta.get(f"og:{name}") or meta.get(f"og:product:{name}")

    price, currency = tag("price:amount"), tag("price:currency")
    prices = read.prices(tag("sale_price:amount"), price, currency)
    if not is_priced(prices):
        prices = read.prices(price, tag("original_price:amount") or tag("price:standard_amount"), currency)
    details = row_of(
        title=read.text(tag("title")),
        sku=read.text(sku_of(tag("retailer_item_id") or tag("sku"))),
        gtin=read.gtin(*map(tag, ("ean", "upc", "isbn", "gtin"))),
        brand=read.text(tag("brand")),
        category=read.text(tag("category")),
        description=read.text(tag("description")),
        image_url=read.text(page.link(tag("image"))),
    )
    return details | prices | read.stock(tag("availability"))


_SCOPE = re.compile("item[sS]cope")
_SIGN = re.compile(SIGN)
_VALUE_ATTRIBUTES = {"a": "href", "link": "href", "img": "src", "data": "value", "meter": "value", "input": "value"}
_LINKS = frozenset({"url", "image", "availability", "itemcondition", "pricetype"})
_UNUSED = frozenset({"reviewbody", "articlebody", "text"})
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
    return bool(_SCOPE.search(page.text))


def item_nodes(page: Page, syntax: Syntax) -> list[Node]:
    """The items that are no other item's property."""
    if page.html.css_first(f"[{syntax.scope}]") is None:
        return []
    elements = page.html.css(syntax.selector)
    scopes = [element for element in elements if syntax.scope in element.attributes]
    items: dict[int, Node] = {
        scope.mem_id: {"@type": (scope.attributes.get(syntax.kind) or "").split()} for scope in scopes
    }
    referrers = {name: scope.mem_id for scope in scopes for name in (scope.attributes.get("itemref") or "").split()}
    roots = []
    for element in elements:
        item = items.get(element.mem_id)
        names = _names(element, syntax)
        # In RDFa, a wrapper's `rel` names the items inside it.
        if syntax is RDFA and item is None and any(child.mem_id in items for child in element.iter()):
            continue
        if syntax is RDFA and item and not names and element.parent and element.parent.mem_id not in items:
            names = _names(element.parent, syntax)
        if (names & _OF_A_SALE or (item and "product" in types(item))) and is_among_related(element):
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


def _owner(element: LexborNode, items: dict[int, Node], referrers: dict[str, int]) -> Node | None:
    """The item around the element, unless one nearer claims it by `itemref`."""
    node = element
    while not (referrers and node.id in referrers):
        if (parent := node.parent) is None:
            return None
        if parent.mem_id in items:
            return items[parent.mem_id]
        node = parent
    return items[referrers[node.id or ""]]


def _add(owner: Node, name: str, value: object, element: LexborNode) -> None:
    if name == "price" and is_former_price(element):
        name, value = "pricespecification", {"pricetype": "StrikethroughPrice", "price": value}
    if value:
        owner.setdefault(name, []).append(value)
    if name == "name" and "product" in types(owner) and (link := _card_link(element)):
        owner[CARD_LINK] = link


def _card_link(name: LexborNode) -> str | None:
    """A product's card seldom declares a URL, but its name is a link, and it is not around the page's heading."""
    link = name.parent if name.parent and name.parent.tag == "a" else name.css_first("a[href]")
    scope = next((node for node in ancestors(name) if "itemscope" in node.attributes), None)
    return link.attributes.get("href") if link and scope and not scope.css_first("h1") else None


def _value(element: LexborNode, name: str) -> str | None:
    attributes = element.attributes
    content = attributes.get("content") or attributes.get("resource")
    # Where `content` has both the old price and the new, only the element's own markup tells which is which.
    if content and not (name == "price" and len(_SIGN.findall(content)) > 1):
        return content
    holder = _VALUE_ATTRIBUTES.get(element.tag or "")
    if holder and (holder == "value" or name in _LINKS):
        return attributes.get(holder)
    return Shown(current_text(element) if name == "price" else visible_text(element))
