"""Product pages, and what the built-in reader makes of them."""

import json

from scrapeledger.page.page import Page
from scrapeledger.products.reader import read_products

URL = "https://shop.example/p/mug"


def page_of(*parts, url=URL, title="Shop"):
    text = f"<!doctype html><html><head><title>{title}</title></head><body>{''.join(parts)}</body></html>"
    return Page(url, 200, [("Content-Type", "text/html; charset=utf-8")], text.encode())


def read(*parts, locale=None, **where):
    """The rows' values, without their branches."""
    rows = read_products(page_of(*parts, **where), locale=locale)
    return [{name: found.value for name, found in row.items()} for row in rows]


def prices(*parts, **options):
    """Each row's key, and its price as text."""
    amounts = {row["source_id"]: row.get("price_cents") for row in read(*parts, **options)}
    return {key: amount and f"{amount:.2f}" for key, amount in amounts.items()}


def json_ld(value):
    return f'<script type="application/ld+json">{json.dumps(value)}</script>'


def meta(tags):
    return "".join(f'<meta property="{name}" content="{content}">' for name, content in tags.items())


def offer(price, **more):
    return {"@type": "Offer", "price": price, "priceCurrency": "EUR"} | more


def product(sku, offers, **more):
    return {"@type": "Product", "name": f"Mug {sku}", "sku": sku, "offers": offers} | more
