"""Whether the built-in reader can do the work."""

from collections.abc import Iterable

from scrapeledger.page.page import Page
from scrapeledger.page.product.found import is_priced
from scrapeledger.page.product.reader import read_products
from scrapeledger.pipeline.init.proposal import Setting
from scrapeledger.pipeline.init.scout import Scout

BY_HAND = [
    Setting("source_id", {"url": True}, "each item's key", active=False),
    Setting("title", {"css": "h1"}, active=False),
    Setting("currency", {"value": "EUR"}, active=False),
    Setting("price_cents", {"css": ".price"}, active=False),
]


def has_price(page: Page) -> bool:
    return any(map(is_priced, read_products(page)))


def first_product_page(scout: Scout, urls: Iterable[str]) -> Page | None:
    pages = filter(None, map(scout.look_at, dict.fromkeys(urls)))
    return next((page for page in pages if page.status == 200 and has_price(page)), None)
