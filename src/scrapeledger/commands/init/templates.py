"""Templates: ready sources for the feeds that many sites share: WooCommerce's, Shopify's, Google's, RSS and Atom."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from scrapeledger.commands.init.feeds import NO_CURRENCY, NOT_ZERO, json_data, main_list
from scrapeledger.commands.init.paging import add_json_paging
from scrapeledger.commands.init.proposal import Proposal
from scrapeledger.commands.init.schemas import new_schema
from scrapeledger.commands.init.site import SitePreview
from scrapeledger.commands.run_parser import is_news_feed
from scrapeledger.config.editing import SettingLine
from scrapeledger.config.schema import FieldType
from scrapeledger.fetch.urls import with_param
from scrapeledger.formats.money import currency_of_sign

# Amounts count a minor unit of the shop's choosing, so 1999 with two decimals is read as 1999e-2.
_WOO_AMOUNT = "to_number(join('e-', [prices.{}, to_string(prices.currency_minor_unit)])) || `null`"
_WOOCOMMERCE = {
    "source_id": {"json": "id"},
    "title": {"json": "name", "unescape": True},
    "sku": {"json": "sku", "unescape": True},
    "product_url": {"json": "permalink"},
    "currency": {"json": "prices.currency_code"},
    # A product with no price has "0". One that is free differs in that it can be bought.
    "price_cents": {"json": "(prices.price != '0' || is_purchasable) && " + _WOO_AMOUNT.format("price")},
    "list_price_cents": {"json": "prices.regular_price != prices.price && " + _WOO_AMOUNT.format("regular_price")},
    "in_stock": {"json": "is_in_stock"},
}

_SHOPIFY = {
    "source_id": {"json": "id"},
    "title": {"from": "parent", "json": "title"},
    "brand": {"from": "parent", "json": "vendor"},
    "category": {"from": "parent", "json": "product_type"},
    "sku": {"json": "sku"},
    "gtin": {"json": "barcode"},
    "price_cents": {"json": "price"},
    "list_price_cents": {"json": "compare_at_price", "regex": NOT_ZERO},
    "in_stock": {"json": "available"},
}

# These paths take only an item's own children, since `g:shipping` has a `g:price` too.
_ON_SALE = {"during": {"xpath": "g:sale_price_effective_date"}}
_SALE_PRICE = "g:sale_price[re:test(., '[1-9]')]"
_ORDERABLE = {"in_stock": True, "out_of_stock": False, "preorder": True, "backorder": True, "build_to_order": True}
_MERCHANT = {
    "source_id": {"xpath": "g:id"},
    "title": {"xpath": "title | g:title"},
    "gtin": {"xpath": "g:gtin"},
    "brand": {"xpath": "g:brand"},
    "availability": {"xpath": "g:availability"},
    "in_stock": {"xpath": "translate(normalize-space(g:availability), ' ', '_')", "map": _ORDERABLE},
    "currency": {"xpath": "g:price", "regex": "[A-Z]{3}"},
    "price_cents": ({"name": "sale", "xpath": _SALE_PRICE} | _ON_SALE, {"name": "regular", "xpath": "g:price"}),
    "list_price_cents": {"xpath": f"g:price[../{_SALE_PRICE}]"} | _ON_SALE,
}

_NEWS = {
    "source_id": ({"name": "id", "xpath": "guid | id"}, {"name": "link", "xpath": "link/@href | link/text()"}),
    "title": {"xpath": "title", "unescape": True},
    "item_url": {"xpath": "link[not(@rel) or @rel = 'alternate']/@href | link/text()"},
    "published": {"xpath": "pubDate | published | *[local-name() = 'date']"},
}


def from_template(site: SitePreview) -> Iterator[Proposal]:
    """The template that the start page fits, if any."""
    page = site.page
    if "<g:price" in page.text and "<g:id" in page.text:
        yield _filled(site, "a merchant's XML feed", {"css": "item, entry"}, _MERCHANT)
        return
    path, records = main_list(json_data(page))
    is_list = bool(path) and not path.startswith("[")
    match records:
        case [{"prices": {"currency_minor_unit": _}}, *_]:
            proposal = _filled(site, "WooCommerce's list of products", {"json": path or "@"}, _WOOCOMMERCE)
            if is_list:
                _lengthen_pages(site, proposal, "per_page", 100)
                add_json_paging(site, proposal, path)
            yield proposal
        # Shopify's storefront writes amounts, as text, also where the currency has no cents.
        case [{"handle": _, "variants": [{"id": _, "price": str()}, *_]}, *_]:
            kind = "a Shopify-style list of products" if is_list else "a product's JSON"
            proposal = _filled(site, kind, {"json": path or "@", "each": {"json": "variants"}}, _SHOPIFY)
            proposal.fields.insert(1, _shopify_currency(site, records[0]["variants"][0]))
            if is_list:
                _lengthen_pages(site, proposal, "limit", 250)
                add_json_paging(site, proposal, path, has_pages=True)
            yield proposal


def from_news_feed(site: SitePreview) -> Iterator[Proposal]:
    """A source for the entries of an RSS or Atom feed, in a schema of its own."""
    if is_news_feed(site.page.body):
        proposal = _filled(site, "a news feed", {"css": "item, entry"}, _NEWS)
        types: dict[str, FieldType] = {"title": "text", "item_url": "text", "published": "timestamp"}
        proposal.schema = new_schema(site.workspace, site.source.name, types)
        yield proposal


def _filled(site: SitePreview, kind: str, items: object, fields: Mapping[str, object]) -> Proposal:
    lines = [SettingLine(name, rules) for name, rules in fields.items()]
    return Proposal(kind, extract=[SettingLine("items", items, "a row for each")], fields=lines, sample=[site.page])


def _lengthen_pages(site: SitePreview, proposal: Proposal, param: str, size: int) -> None:
    """Ask for longer pages, if the site gives them. That takes fewer requests, and leaves less time for shifts."""
    page = None if f"{param}=" in site.url else site.look_at(with_param(site.url, param, size))
    if page and page.status == 200 and len(main_list(json_data(page))[1]) > len(main_list(site.page.json())[1]):
        proposal.page_size = param, size
        proposal.sample = [page]


def _shopify_currency(site: SitePreview, variant: Mapping[str, object]) -> SettingLine:
    """The rule for the currency, which the cart names. The shop's own currency holds only for its main address."""
    if "price_currency" in variant:
        return SettingLine("currency", {"json": "price_currency"})
    address = urlsplit(site.page.url)
    market = re.split(r"/(?:products|collections)\b", address.path)[0]
    for file in ["cart.js"] if market else ["cart.js", "meta.json"]:
        page = site.look_at(site.own_link(site.page.url, f"{market}/{file}") or site.url)
        about = json_data(page) if page and page.status == 200 else None
        if isinstance(about, dict) and about.get("domain", address.hostname) == address.hostname:
            code = currency_of_sign(str(about.get("currency")))
            if code:
                return SettingLine("currency", {"value": code}, f"by the shop's {file}")
    return NO_CURRENCY
