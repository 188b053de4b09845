"""The built-in product reader: each source of evidence in turn, the most trusted first."""

from decimal import Decimal

from scrapeledger.page.page import Page
from scrapeledger.page.product.fields import Fields
from scrapeledger.page.product.found import STOCK, Found, Row, best_offer, filled, is_priced, shared_part, value_in
from scrapeledger.page.product.graph import Graph
from scrapeledger.page.product.identity import Identity
from scrapeledger.page.product.loose_json import values_in
from scrapeledger.page.product.microdata import microdata_nodes
from scrapeledger.page.product.opengraph import opengraph_row
from scrapeledger.page.product.platforms import platform_rows
from scrapeledger.page.product.schema_org import SchemaOrg
from scrapeledger.page.product.shown import ShownProduct


def read_products(page: Page, *, locale: str | None = None) -> list[Row]:
    """A row for each variant of the page's own product; none if the page is not about one product."""
    identity = Identity(page)
    graph = Graph([value for script in identity.scan.json_ld for value in values_in(script)])
    rows = _distinct(SchemaOrg(graph, identity, Fields("json-ld")).rows())
    if not rows and graph.is_listing(identity):
        return []
    if not _is_settled(rows):
        microdata = Graph(microdata_nodes(page), beside=graph)
        rows = _combined(rows, _distinct(SchemaOrg(microdata, identity, Fields("microdata", locale)).rows()))
    rows = _combined(rows, _distinct(platform_rows(identity)))
    tagged = opengraph_row(identity)
    if len(rows) > 1:
        rows = [_common_part(tagged) | row for row in rows]
    elif rows:
        rows = [_with_shown_price(filled(rows[0], tagged), identity, locale)]
    elif not graph.is_story(identity):
        rows = _unmarked(tagged, identity, locale)
    rows.sort(key=lambda row: not identity.is_requested(str(value_in(row, "product_url"))))
    return [_finished(row, identity, alone=len(rows) == 1) for row in rows]


def _is_settled(rows: list[Row]) -> bool:
    """Whether microdata, which needs a DOM, can be left unread."""
    return any(is_priced(row) and _key(row) for row in rows)


def _key(row: Row) -> Found | None:
    return row.get("sku") or row.get("source_id")


def _distinct(rows: list[Row]) -> list[Row]:
    """One row for each key. Variants that repeat a SKU are told apart by their own addresses, if they have any."""
    by_key: dict[object, list[Row]] = {}
    for row in rows:
        by_key.setdefault((key := _key(row)) and key.value, []).append(row)
    distinct = []
    for twins in by_key.values():
        if len({value_in(row, "source_id") for row in twins}) > 1:
            distinct += twins
        else:
            row = best_offer(twins)
            distinct.append(row | {"source_id": row["sku"]} if "sku" in row else row)
    return distinct


def _combined(trusted: list[Row], others: list[Row]) -> list[Row]:
    """The source that lists more variants decides which rows there are."""
    if not trusted or not others:
        return trusted or others
    if len(trusted) == len(others) == 1:
        return [filled(trusted[0], others[0])]
    if len(trusted) >= len(others):
        by_key = {value_in(row, "source_id"): row for row in others}
        return [filled(row, by_key.get(value_in(row, "source_id"), {})) for row in trusted]
    # Markup for fewer variants follows whichever are in stock, so only what is true of all of them is taken from it.
    featured = value_in(trusted[0], "sku")
    rows = [_common_part(trusted[0]) | row for row in others]
    return sorted(rows, key=lambda row: value_in(row, "sku") != featured)


def _common_part(row: Row) -> Row:
    return shared_part(row) | ({"currency": row["currency"]} if "currency" in row else {})


def _with_shown_price(row: Row, identity: Identity, locale: str | None) -> Row:
    """The prices around a product that is sold out, or declared to have none, are those of other things."""
    price = row.get("price_cents")
    if (price and not price.problem) or value_in(row, "in_stock") is False:
        return row
    return filled(row, ShownProduct(identity, locale).prices(value_in(row, "currency")))


def _unmarked(tagged: Row, identity: Identity, locale: str | None) -> list[Row]:
    """The product of a page that has at most OpenGraph tags."""
    shown = ShownProduct(identity, locale)
    if is_priced(tagged) and (identity.claims_product or identity.kind != "article" or tagged.keys() >= STOCK):
        return [tagged]
    if not identity.claims_product and not shown.can_be_bought():
        return []
    row = _with_shown_price(tagged | shown.title(), identity, locale)
    is_product = is_priced(row) or identity.claims_product or identity.code
    return [row] if is_product and "title" in row else []


def _finished(row: Row, identity: Identity, *, alone: bool) -> Row:
    canonical = Found(identity.canonical, "url")
    row = {"source_id": row.get("sku", canonical), "product_url": canonical} | row
    if alone and "sku" not in row and identity.code:
        row["sku"] = Found(identity.code, "url")
    price, was = value_in(row, "price_cents"), value_in(row, "list_price_cents")
    if isinstance(was, Decimal) and not (isinstance(price, Decimal) and was > price):
        del row["list_price_cents"]
    return {name: found for name, found in row.items() if found.value is not None or found.problem}
