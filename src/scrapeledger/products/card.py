"""Reading the product on one card of a list: from its markup, and then from its link, title and price."""

import re
from collections import Counter
from decimal import Decimal

from selectolax.lexbor import LexborNode

from scrapeledger.formats.json import write_json
from scrapeledger.formats.money import SIGN
from scrapeledger.page.markup import visible_text
from scrapeledger.products.graph import Graph
from scrapeledger.products.identity import Identity
from scrapeledger.products.microdata import MICRODATA, item_nodes
from scrapeledger.products.platforms import page_currency
from scrapeledger.products.regions import CardRegions, ancestors
from scrapeledger.products.scan import values_in
from scrapeledger.products.schema_org import SchemaOrg
from scrapeledger.products.shown import sale_prices, shown_prices
from scrapeledger.products.stock import ShownStock
from scrapeledger.products.values import (
    ProductValues,
    ShownText,
    ValueReader,
    filled,
    is_price_settled,
    on_sale,
    row_of,
    tidied,
    value_in,
)

_TITLES = (
    ":is(h1, h2, h3, h4, h5, h6)",
    ":is([class*=title i], [class*=name i], [data-testid*=title i], [data-testid*=name i])",
)
_NO_TITLE = (
    ":is([class*=brand i], [class*=vendor i], [class*=price i], [class*=badge i], [class*=swatch i], button, label)"
)
_ACTIONS = ("add-to-cart", "add_to_cart", "/cart/add", "wishlist", "compare", "quickview", "quick-view")
_MOST_PARTS = 30
_SIGN_FIRST = re.compile(rf"(?:{SIGN}) ?\d(?:[\d.,]*\d)?")
_SIGN_LAST = re.compile(rf"\d(?:[\d.,]*\d)? ?(?:{SIGN})")
_DISCOUNT = re.compile(r"(?:[-–−]|save )(\d\d?) ?%|(\d\d?) ?% off", re.IGNORECASE)
_SAVING = re.compile(r"\bsave:? ?$", re.IGNORECASE)


def card_values(identity: Identity, card: LexborNode, locale: str | None) -> ProductValues:
    """One row, keyed by the SKU that the card's markup declares, else by its link."""
    read = ValueReader("visible", locale)
    scripts = [value for script in card.css("script[type*='ld+json' i]") for value in values_in(script.text())]
    row = filled(
        _marked(scripts, identity, ValueReader("json-ld")),
        _marked(list(item_nodes(identity, MICRODATA, card)), identity, ValueReader(MICRODATA.branch, locale)),
    )
    title = _title(card)
    url, links = _own_links(identity, card, title)
    row = row_of(title=read.text(_name(card, title, links)), product_url=read.text(url)) | row
    regions = CardRegions(identity, card, title)
    currency = value_in(row, "currency") or page_currency(identity)
    if is_price_settled(row):
        row = on_sale(row, sale_prices(regions, value_in(row, "price_cents"), currency, locale))
    else:
        row = filled(row, shown_prices(regions, currency, locale))
        if "price_cents" in row and row["price_cents"].problem:
            row |= _discounted(card, read, currency)
    if "in_stock" not in row:
        row |= ShownStock(regions).values()
    return tidied(row | row_of(source_id=row.get("sku") or row.get("product_url")))


def node_values(identity: Identity, node: object) -> ProductValues:
    """The same for an item that is a schema.org product as JSON, such as one from an `ItemList`."""
    if isinstance(node, dict):
        node = node.get("item", node)
    # Markup is read with its numbers as text.
    row = _marked(values_in(write_json(node)), identity, ValueReader("json-ld"))
    return tidied(row | row_of(source_id=row.get("sku") or row.get("product_url")))


def _marked(roots: list[object], identity: Identity, read: ValueReader) -> ProductValues:
    """The row from schema.org markup. Of several variants it takes the lowest key, since sites shuffle them."""
    graph = Graph(roots)
    rows = SchemaOrg(graph, identity, read).rows(graph.products())
    return min(rows, key=lambda row: str(value_in(row, "sku") or value_in(row, "source_id")), default={})


def _discounted(card: LexborNode, read: ValueReader, currency: object) -> ProductValues:
    """The sale price and list price, where only CSS tells them apart but the card states the saving between them."""
    text = " ".join(card.text(separator=" ").split())
    pattern = max(_SIGN_FIRST, _SIGN_LAST, key=lambda each: len(each.findall(text)))
    prices: dict[Decimal, ShownText] = {}
    savings = set()
    for found in pattern.finditer(text):
        amount = value_in(read.prices(ShownText(found[0]), None, currency), "price_cents")
        if _SAVING.search(text, 0, found.start()):
            savings.add(amount)
        elif isinstance(amount, Decimal):
            prices[amount] = ShownText(found[0])
    if len(prices) != 2:
        return {}
    low, high = sorted(prices)
    percents = [int(before or after) for before, after in _DISCOUNT.findall(text)]
    if high - low in savings or any(abs(100 * (high - low) / high - percent) < 1 for percent in percents):
        return read.prices(prices[low], prices[high], currency)
    return {}


def _title(card: LexborNode) -> LexborNode | None:
    """The element that names the product. One that holds a price or a brand too is only a wrapper."""
    for selector in _TITLES:
        for element in card.css(selector)[:_MOST_PARTS]:
            if element.mem_id != card.mem_id and not element.css_first(_NO_TITLE) and visible_text(element):
                return element
    return None


def _own_links(identity: Identity, card: LexborNode, title: LexborNode | None) -> tuple[str | None, list[LexborNode]]:
    """The product's address, and the links to it: the title's, else the one that most of the card's links have."""
    links = card.css("a[href]")[:_MOST_PARTS] or [node for node in ancestors(card) if node.tag == "a"]
    by_url: dict[str, list[LexborNode]] = {}
    votes: Counter[str] = Counter()
    around_title = set()
    if title is not None:
        around_title = {node.mem_id for node in (*title.css("a"), *ancestors(title))}
    for link in links:
        target = link.attributes.get("href") or "#"
        url = identity.address(target)
        if not url or target.startswith("#") or any(action in target for action in _ACTIONS):
            continue
        by_url.setdefault(url, []).append(link)
        votes[url] += 1
        if link.css_first("img"):
            votes[url] += 1
        if link.mem_id in around_title:
            votes[url] += _MOST_PARTS
    if not votes:
        return None, []
    [(url, _)] = votes.most_common(1)
    return url, by_url[url]


def _name(card: LexborNode, title: LexborNode | None, links: list[LexborNode]) -> str | None:
    """The title's text, or else the link's, or else the picture's alt text."""
    if title is not None:
        return visible_text(title)
    for link in links:
        if not link.css_first(_NO_TITLE) and visible_text(link):
            return visible_text(link)
    picture = card.css_first("img[alt]")
    return picture.attributes.get("alt") if picture else None
