"""Reading OpenGraph tags, and the product data that Shopify, WooCommerce and BigCommerce embed in a page."""

import re
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

from scrapeledger.products.identity import Identity
from scrapeledger.products.scan import well_formed_at
from scrapeledger.products.values import (
    FoundValue,
    ProductValues,
    ValueReader,
    is_priced,
    row_of,
    sku_of,
    text_of,
    value_in,
)

_SHOPIFY_CURRENCY = re.compile(r"""Shopify(?:Analytics\.meta\.currency = |\.currency = \{"active": ?)['"](\w+)""")
_SHOPIFY_VARIANTS = re.compile(r'"variants": ?(?=\[)')
_MAX_VARIANT_LISTS = 30
# The platforms declare their data at the top of a script, so the rest of the page need not be searched.
_SCRIPT_TOP = 1000


def opengraph_row(identity: Identity) -> ProductValues:
    """What the `product:` and `og:` meta tags say."""
    meta = identity.scan.meta
    read = ValueReader("opengraph")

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
        image_url=read.text(identity.link(tag("image"))),
    )
    return details | prices | read.stock(tag("availability"))


@lru_cache(maxsize=1)
def page_currency(identity: Identity) -> object:
    """The currency that a platform declares for the whole page, or None. It is cached, since each card asks."""
    return value_in(opengraph_row(identity), "currency") or _shopify_currency(identity.page.text)


def platform_rows(identity: Identity) -> list[ProductValues]:
    """A row for each variant that the shop's platform lists; none if it is no platform that we know."""
    return _shopify(identity) or _woocommerce(identity) or _bigcommerce(identity)


def _shopify(identity: Identity) -> list[ProductValues]:
    text = identity.page.text
    read = ValueReader("shopify")
    product = _object(_object(_declared(identity, "var meta = ")).get("product"))
    variants = _objects(product.get("variants"))
    if not variants or "Shopify" not in text:
        return []
    currency = _shopify_currency(text)
    full = _theme_variants(text, text_of(variants[0].get("id")))
    common = row_of(brand=read.text(product.get("vendor")), category=read.text(product.get("type")))
    rows = []
    for variant in variants:
        number = text_of(variant.get("id"))
        more = full.get(number, {})
        prices = read.prices(_hundredths(variant.get("price")), _hundredths(more.get("compare_at_price")), currency)
        own = row_of(
            title=read.text(variant.get("name")), sku=read.text(variant.get("sku")), gtin=read.gtin(more.get("barcode"))
        )
        address = _variant_address(identity, f"variant={number}", read) if len(variants) > 1 else {}
        rows.append(common | own | prices | read.stock(more.get("available")) | address)
    return rows


def _shopify_currency(text: str) -> str | None:
    named = _SHOPIFY_CURRENCY.search(text)
    return named[1] if named else None


def _theme_variants(text: str, wanted: str | None) -> dict[str | None, dict[str, Any]]:
    """Most themes also print the variants in full, with stock and former prices, among those of other products."""
    for start in islice(_SHOPIFY_VARIANTS.finditer(text), _MAX_VARIANT_LISTS):
        variants = {text_of(variant.get("id")): variant for variant in _objects(well_formed_at(text, start.end()))}
        if "available" in variants.get(wanted, {}):
            return variants
    return {}


def _hundredths(value: object) -> str | None:
    """Shopify counts in hundredths in every currency, yen included."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:
        return str(Decimal(value).scaleb(-2))
    return None


def _woocommerce(identity: Identity) -> list[ProductValues]:
    if not any("data-product_variations=" in form for form in identity.scan.forms):
        return []
    # Related products carry the same form, in their list items.
    forms = identity.page.html.css("form[data-product_variations]:not(li *, .products *, .product-grid-item *)")
    if len({form.attributes.get("data-product_id") for form in forms}) != 1:
        return []
    read = ValueReader("woocommerce")
    return [
        row_of(sku=read.text(variant.get("sku")))
        | read.prices(variant.get("display_price"), variant.get("display_regular_price"))
        | read.stock(variant.get("is_in_stock"))
        | _variant_address(identity, f"variation_id={text_of(variant.get('variation_id'))}", read)
        for variant in _objects(well_formed_at(forms[0].attributes.get("data-product_variations") or ""))
    ]


def _bigcommerce(identity: Identity) -> list[ProductValues]:
    product = _object(_object(_declared(identity, "var BCData = ")).get("product_attributes"))
    if not product:
        return []
    read = ValueReader("bigcommerce")
    prices = _object(product.get("price"))
    basis = "with_tax" if "with_tax" in prices else "without_tax"
    price = _object(prices.get(basis))
    was = _object(prices.get(f"non_sale_price_{basis}") or prices.get(f"rrp_{basis}"))
    own = row_of(sku=read.text(product.get("sku")), gtin=read.gtin(product.get("gtin"), product.get("upc")))
    money = read.prices(price.get("value"), was.get("value"), price.get("currency"))
    return [own | money | read.stock(product.get("instock"))]


def _variant_address(identity: Identity, parameter: str, read: ValueReader) -> ProductValues:
    joint = "&" if "?" in identity.canonical else "?"
    url = FoundValue(f"{identity.canonical}{joint}{parameter}", read.branch)
    return {"source_id": url, "product_url": url}


def _declared(identity: Identity, marker: str) -> object:
    """The JSON value that a script assigns after `marker`, or None."""
    text = identity.page.text
    for top in identity.scan.script_starts:
        start = text.find(marker, top, top + _SCRIPT_TOP)
        if start >= 0:
            return well_formed_at(text, start + len(marker))
    return None


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
