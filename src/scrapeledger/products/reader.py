"""The product reader's entry points. It tries each kind of evidence, most trusted first, and merges the results."""

import re
from decimal import Decimal
from functools import lru_cache

from selectolax.lexbor import LexborNode

from scrapeledger.page.markup import visible_text
from scrapeledger.page.page import Page
from scrapeledger.page.rules import Place
from scrapeledger.products.card import card_values, node_values
from scrapeledger.products.details import may_show_gtin, shown_codes
from scrapeledger.products.graph import Graph
from scrapeledger.products.identity import Identity
from scrapeledger.products.microdata import MICRODATA, RDFA, item_nodes, may_have_microdata
from scrapeledger.products.platforms import opengraph_row, platform_rows
from scrapeledger.products.regions import Regions, find_heading
from scrapeledger.products.scan import values_in
from scrapeledger.products.schema_org import SchemaOrg
from scrapeledger.products.script_data import ScriptData
from scrapeledger.products.shown import may_show_a_sale, sale_prices, shown_prices, shows_an_amount
from scrapeledger.products.stock import ShownStock
from scrapeledger.products.values import (
    SHARED,
    FoundValue,
    ProductValues,
    ValueReader,
    best_offer,
    filled,
    is_price_settled,
    is_priced,
    on_sale,
    row_of,
    tidied,
    value_in,
)
from scrapeledger.products.words import APOLOGY, SOLD_OUT

_SIGNS_OF_SALE = frozenset({"price_cents", "in_stock", "sku", "gtin"})
_PRICES_OF_ONE_PRODUCT = 3
_OPTION = re.compile(r"[^=]*(variant|variation|option|attribute|size|colou?r)", re.IGNORECASE)


def read_products(page: Page, *, locale: str | None = None) -> list[ProductValues]:
    """A row for each variant of the page's own product; none if the page is not about one product."""
    identity = Identity(page)
    graph = Graph([value for script in identity.scan.json_ld for value in values_in(script)])
    rows = _distinct(SchemaOrg(graph, identity, ValueReader("json-ld")).rows(graph.own_products(identity)))
    if not rows and graph.is_listing(identity):
        return []
    embedded = _distinct(platform_rows(identity))
    tagged = opengraph_row(identity)
    # These need a DOM, so they are read only if the price or key is missing. With no price, one is built anyway.
    for syntax in (MICRODATA, RDFA):
        if any(is_priced(row) and "source_id" in row for row in rows):
            break
        has_price = any(map(is_priced, [*rows, *embedded, tagged]))
        if not has_price or (syntax is MICRODATA and may_have_microdata(page)):
            graph = Graph(item_nodes(identity, syntax), beside=graph)
            marked = SchemaOrg(graph, identity, ValueReader(syntax.branch, locale)).rows(graph.own_products(identity))
            rows = _combined(rows, _distinct(marked))
    rows = _with_platform(rows, embedded)
    if len(rows) > 1:
        common = _common_to([tagged])
        rows = sorted((common | row for row in rows), key=lambda row: not _is_requested(row, identity))
    elif rows:
        rows = _completed(filled(rows[0], tagged), identity, locale, declared=True)
    elif (page.vouched or not graph.is_article(identity)) and not graph.is_listing(identity):
        declared = identity.claims_product or (is_priced(tagged) and identity.kind != "article")
        rows = _completed(tagged, identity, locale, declared=declared)
    if len(rows) == 1:
        rows = [_with_sale(rows[0], identity, locale)]
    return [_finished(row, identity, alone=len(rows) == 1) for row in rows]


@lru_cache(maxsize=1)
def read_product(page: Page, *, locale: str | None = None) -> ProductValues:
    """One row: the variant that was requested, or else the one with the lowest key, since sites shuffle them."""
    rows = read_products(page, locale=locale)
    if len(rows) < 2:
        return rows[0] if rows else {}
    identity = Identity(page)
    return min(rows, key=lambda row: (not _is_requested(row, identity), str(value_in(row, "source_id"))))


def read_card(page: Page, card: object, *, locale: str | None = None) -> ProductValues:
    """One row for an item of a list, which is an element or a JSON value. It is empty if the item shows no product."""
    if isinstance(card, LexborNode):
        return card_values(_identity_of_list(page), card, locale)
    if isinstance(card, dict) and "@type" in card:
        return node_values(_identity_of_list(page), card)
    return {}


_identity_of_list = lru_cache(maxsize=1)(Identity)


def _completed(row: ProductValues, identity: Identity, locale: str | None, *, declared: bool) -> list[ProductValues]:
    """Adds what the page shows to a lone row. Unless markup has `declared` a product, the page must show one."""
    is_settled = is_price_settled(row)
    if declared and is_settled and "title" in row and not _may_show_more(row, identity):
        return [row]
    evident = declared and bool(row.keys() & _SIGNS_OF_SALE)
    heading = find_heading(identity)
    if heading is None:
        data_row = {} if is_settled else ScriptData(identity, None).row
        return [filled(row, data_row)] if evident or data_row else []
    name = visible_text(heading)
    data = ScriptData(identity, name)
    regions = Regions(identity, heading)
    stock = ShownStock(regions)
    is_marked_up = evident or _is_sole_subject(row, identity, name)
    # In these two tests, the signs that take a search of the whole page come last.
    if not (is_marked_up or identity.page.vouched or stock.has_signs or identity.is_typed_as_product or data.amounts):
        return []
    title = row_of(title=ValueReader("visible").text(name))
    row = title | row if declared else row | title
    if not is_settled:
        row = _with_price(row, regions, stock, data, locale)
    if not (declared or is_marked_up or is_priced(row) or _is_product_with_no_price(identity, stock) or data.row):
        return []
    # Without a price, such a heading is an error or a notice, and not a product's name.
    if not (declared or is_priced(row) or identity.page.vouched) and (APOLOGY.search(name) or SOLD_OUT.search(name)):
        return []
    if "in_stock" not in row:
        row = stock.values(data) | row
    if declared and "gtin" in row:
        return [row]
    codes = shown_codes(regions)
    if declared:
        # Most pages with markup skip this search, so a SKU found here would come and go.
        codes.pop("sku", None)
    return [codes | row]


def _may_show_more(row: ProductValues, identity: Identity) -> bool:
    """Whether the page may show values that its markup lacks. It is a quick test, so most pages need no DOM."""
    if not identity.scan.heading_starts:
        return False
    return "in_stock" not in row or ("gtin" not in row and may_show_gtin(identity))


def _is_sole_subject(row: ProductValues, identity: Identity, heading: str) -> bool:
    """Whether schema.org markup with no offer names the heading's product. A category so marked shows many prices."""
    title = row.get("title")
    if title is None or title.branch == "opengraph" or title.value != heading:
        return False
    return len(identity.page.html.css("[class*=rice]")) <= _PRICES_OF_ONE_PRODUCT


def _is_product_with_no_price(identity: Identity, stock: ShownStock) -> bool:
    if stock.is_beside_heading or stock.withholds_price:
        return True
    return bool(identity.code and stock.has_signs) or identity.is_typed_as_product


def _with_price(
    row: ProductValues, regions: Regions, stock: ShownStock, data: ScriptData, locale: str | None
) -> ProductValues:
    """The price that is shown, else the one in script data.

    Script data may lack tax or predate a sale, so it never replaces a price that the page has stopped showing.
    """
    shown = shown_prices(regions, value_in(row, "currency"), locale, data)
    is_left_to_scripts = not (shown or stock.withholds_price or shows_an_amount(regions))
    if is_left_to_scripts and value_in(stock.values(data), "in_stock") is not False:
        shown = data.row
    return row_of(list_price_cents=row.get("list_price_cents")) | filled(row, shown)


def _with_sale(row: ProductValues, identity: Identity, locale: str | None) -> ProductValues:
    """Markup often gives only one of a sale's two prices, and it may be the one that the page strikes out."""
    price = value_in(row, "price_cents")
    if not isinstance(price, Decimal) or row["price_cents"].branch == "visible":
        return row
    # Adding tax may give 19.812, whose dot could also group thousands. The shown price settles it.
    rounded = round(price, 2)
    if rounded != price and re.search(
        rf"(?<!\d){int(rounded)}[.,]{str(rounded)[-2:]}(?!\d)", identity.html_near_heading
    ):
        price = rounded
        row = row | {"price_cents": row["price_cents"]._replace(value=price)}
    if not may_show_a_sale(identity.html_near_heading, price):
        return row
    heading = find_heading(identity)
    if heading is None:
        return row
    return on_sale(row, sale_prices(Regions(identity, heading), price, value_in(row, "currency"), locale))


def _is_requested(row: ProductValues, identity: Identity) -> bool:
    return identity.is_requested(str(value_in(row, "product_url")))


def _finished(row: ProductValues, identity: Identity, *, alone: bool) -> ProductValues:
    """The row with a key and an address."""
    canonical = FoundValue(identity.canonical, "url")
    # A SKU that is only shown, or only in a script, may go when the price does.
    is_declared = "sku" in row and row["sku"].branch not in ("visible", "script")
    row = {"source_id": row["sku"] if is_declared else canonical, "product_url": canonical} | row
    if alone and not is_declared and identity.code:
        row["sku"] = FoundValue(identity.code, "url")
    return tidied(row)


def _distinct(rows: list[ProductValues]) -> list[ProductValues]:
    """One row for each key. Variants that repeat a SKU are told apart by their own addresses, if they have any."""
    by_key: dict[object, dict[object, list[ProductValues]]] = {}
    for row in rows:
        sku = value_in(row, "sku")
        address = value_in(row, "source_id")
        by_key.setdefault(sku or address, {}).setdefault(address, []).append(row)
    kept = []
    for by_address in by_key.values():
        for row in map(best_offer, by_address.values()):
            if "sku" in row and len(by_address) == 1:
                kept.append(row | {"source_id": row["sku"]})
            else:
                kept.append(row)
    return kept


def _common_to(rows: list[ProductValues]) -> ProductValues:
    """What these rows agree on, of the fields that hold for any variant."""
    names = (SHARED | {"currency"}) & rows[0].keys()
    return {name: rows[0][name] for name in names if all(row.get(name) == rows[0][name] for row in rows)}


def _combined(trusted: list[ProductValues], others: list[ProductValues]) -> list[ProductValues]:
    """Two sets of rows merged. The one with more variants decides which rows there are."""
    if not trusted or not others:
        return trusted or others
    if len(trusted) == len(others) == 1:
        return [filled(trusted[0], others[0])]
    if len(trusted) >= len(others):
        return _matched(trusted, others)
    return _matched(others, trusted)


def _with_platform(marked: list[ProductValues], embedded: list[ProductValues]) -> list[ProductValues]:
    """A platform lists every variant each day, while a theme's markup may follow whichever are in stock."""
    lists_variants = bool(embedded) and "product_url" in embedded[0]
    if not marked or not lists_variants or len(marked) > len(embedded):
        return _combined(marked, embedded)
    featured = {value_in(row, "sku") for row in marked}
    # A product with one variant has these from its markup, so they must not change when it gains another.
    common = {name: found for name, found in _common_to(marked).items() if name in ("brand", "category")}
    return sorted(
        (row | common for row in _matched(embedded, marked)), key=lambda row: value_in(row, "sku") not in featured
    )


def _matched(leading: list[ProductValues], others: list[ProductValues]) -> list[ProductValues]:
    """The leading rows, with their gaps filled from those of `others` that have the same key."""
    common = _common_to(others)
    # A lone row describes whichever variant is featured today, so its stock and barcode would come and go.
    by_key = {value_in(row, "source_id"): row for row in others} if len(others) > 1 else {}
    return [common | filled(row, by_key.get(value_in(row, "source_id"), {})) for row in leading]


def product_at(place: Place, locale: str | None) -> ProductValues:
    """What `product` rules read: the card that they stand in, else the page's own product.

    An item with neither a link nor a SKU, on a product's page, is a part of that product, such as one of its sizes.
    """
    known = _products_on(place.page, locale)
    if place not in known:
        card = card_at(place, locale)
        is_other_product = "source_id" in card and not _leads_here(str(card["source_id"].value), place.page.url)
        known[place] = card if is_other_product else read_product(place.page, locale=locale) or card
    return known[place]


@lru_cache(maxsize=1)
def _products_on(page: Page, locale: str | None) -> dict[Place, ProductValues]:
    """A cache of the products on the current page, since each field asks for all of them again."""
    return {}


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
