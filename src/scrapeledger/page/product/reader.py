"""The built-in product reader: each source of evidence in turn, the most trusted first."""

from decimal import Decimal

from scrapeledger.page.page import Page
from scrapeledger.page.product.fields import Fields
from scrapeledger.page.product.found import Found, Row, filled, is_priced, row_of, value_in
from scrapeledger.page.product.graph import Graph
from scrapeledger.page.product.identity import Identity
from scrapeledger.page.product.layout import Layout, find_heading
from scrapeledger.page.product.loose_json import values_in
from scrapeledger.page.product.microdata import MICRODATA, RDFA, item_nodes, may_have_microdata
from scrapeledger.page.product.opengraph import opengraph_row
from scrapeledger.page.product.platforms import platform_rows
from scrapeledger.page.product.schema_org import SchemaOrg
from scrapeledger.page.product.shown import shown_prices
from scrapeledger.page.product.variants import combined, common_to, distinct, with_platform
from scrapeledger.page.visible import visible_text

_SIGNS_OF_SALE = frozenset({"price_cents", "in_stock", "sku", "gtin"})


def read_products(page: Page, *, locale: str | None = None) -> list[Row]:
    """A row for each variant of the page's own product; none if the page is not about one product."""
    identity = Identity(page)
    graph = Graph([value for script in identity.scan.json_ld for value in values_in(script)])
    rows = distinct(SchemaOrg(graph, identity, Fields("json-ld")).rows())
    if not rows and graph.is_listing(identity):
        return []
    embedded, tagged = distinct(platform_rows(identity)), opengraph_row(identity)
    # These cost a DOM, so they are read only for want of a price or a key. Without a price, one is needed anyway.
    for syntax in (MICRODATA, RDFA):
        if any(is_priced(row) and "source_id" in row for row in rows):
            break
        if not any(map(is_priced, [*rows, *embedded, tagged])) or (syntax is MICRODATA and may_have_microdata(page)):
            graph = Graph(item_nodes(page, syntax), beside=graph)
            rows = combined(rows, distinct(SchemaOrg(graph, identity, Fields(syntax.branch, locale)).rows()))
    rows = with_platform(rows, embedded)
    if len(rows) > 1:
        common = common_to([tagged])
        rows = sorted((common | row for row in rows), key=lambda row: not _is_requested(row, identity))
    elif rows:
        rows = _completed(filled(rows[0], tagged), identity, locale, declared=True)
    elif not graph.is_story(identity) and not graph.is_listing(identity):
        declared = identity.claims_product or (is_priced(tagged) and identity.kind != "article")
        rows = _completed(tagged, identity, locale, declared=declared)
    return [_finished(row, identity, alone=len(rows) == 1) for row in rows]


def _completed(row: Row, identity: Identity, locale: str | None, *, declared: bool) -> list[Row]:
    """Adds what the page shows to a lone row. Unless markup has `declared` a product, the page must show one."""
    price = row.get("price_cents")
    # The prices around a product that is sold out, or said to cost 0, are those of other things.
    answered = (price and not price.problem) or value_in(row, "in_stock") is False
    if declared and answered and "title" in row:
        return [row]
    heading = find_heading(identity)
    if heading is None:
        return [row] if declared and row.keys() & _SIGNS_OF_SALE else []
    layout = Layout(identity, heading)
    evident = declared and bool(row.keys() & _SIGNS_OF_SALE)
    if not evident and not layout.has_buy_control:
        return []
    title = row_of(title=Fields("visible").text(visible_text(heading)))
    row = title | row if declared else row | title
    if not answered:
        row = filled(row, shown_prices(layout, value_in(row, "currency"), locale))
    return [row] if declared or is_priced(row) or identity.code else []


def _is_requested(row: Row, identity: Identity) -> bool:
    return identity.is_requested(str(value_in(row, "product_url")))


def _finished(row: Row, identity: Identity, *, alone: bool) -> Row:
    canonical = Found(identity.canonical, "url")
    row = {"source_id": row.get("sku", canonical), "product_url": canonical} | row
    if alone and "sku" not in row and identity.code:
        row["sku"] = Found(identity.code, "url")
    price, was = value_in(row, "price_cents"), value_in(row, "list_price_cents")
    if isinstance(was, Decimal) and not (isinstance(price, Decimal) and was > price):
        del row["list_price_cents"]
    return {name: found for name, found in row.items() if found.value is not None or found.problem}
