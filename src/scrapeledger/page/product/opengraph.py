"""A row from a page's OpenGraph tags."""

from scrapeledger.page.product.fields import Fields, sku_of
from scrapeledger.page.product.found import Row, is_priced, row_of
from scrapeledger.page.product.identity import Identity


def opengraph_row(page: Identity) -> Row:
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
