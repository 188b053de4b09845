"""The product at a place on a page: that of a card, or the page's own."""

import re
from functools import lru_cache

from selectolax.lexbor import LexborNode

from scrapeledger.page.page import Page
from scrapeledger.page.rules import Place
from scrapeledger.products.reader import ProductValues, read_card, read_product

_OPTION = re.compile(r"[^=]*(variant|variation|option|attribute|size|colou?r)", re.IGNORECASE)


def product_at(place: Place, locale: str | None) -> ProductValues:
    """What `product` rules read: the card that they stand in, else the page's own product.

    An item with neither a link nor a SKU, on a product's page, is a part of that product, such as one of its sizes.
    """
    known = _products_on(place.page, locale)
    if place not in known:
        known[place] = _product_at(place, locale)
    return known[place]


@lru_cache(maxsize=1)
def _products_on(page: Page, locale: str | None) -> dict[Place, ProductValues]:
    """Those that have been read on the page in hand, since each field asks for all of them again."""
    return {}


def _product_at(place: Place, locale: str | None) -> ProductValues:
    card = card_at(place, locale)
    if "source_id" in card and not _leads_here(str(card["source_id"].value), place.page.url):
        return card
    return own_product(place.page, locale) or card


def _leads_here(link: str, url: str) -> bool:
    """Whether a link is to the page at `url`, or to one of its options. In `index.php?id=4`, the query is the page."""
    (path, _, query), (own_path, _, own_query) = link.partition("?"), url.partition("?")
    further = set(query.split("&")) - {"", *own_query.split("&")}
    return path == own_path and all(map(_OPTION.match, further))


def card_at(place: Place, locale: str | None) -> ProductValues:
    """The product that an item of a list shows."""
    if place.parent is None:
        return {}
    if place.own_node is None:
        return read_card(place.page, place.own_data, locale=locale) or card_at(place.parent, locale)
    if isinstance(place.own_node, LexborNode):
        return read_card(place.page, place.own_node, locale=locale)
    return {}


@lru_cache(maxsize=1)
def own_product(page: Page, locale: str | None) -> ProductValues:
    """The product that a page is about."""
    return read_product(page, locale=locale)
