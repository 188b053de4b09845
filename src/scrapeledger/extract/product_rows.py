"""The built-in product reader, as a source of rows and of single values."""

from functools import lru_cache

from scrapeledger.config.source import Source
from scrapeledger.extract.field_types import Notation, field_types
from scrapeledger.extract.rows import Row
from scrapeledger.page.page import Page
from scrapeledger.products.reader import FoundValue, read_product, read_products


class ProductRows:
    """Gives a row for each variant of the page's products."""

    nothing_found = "the page declares no product"

    def __init__(self, source: Source) -> None:
        self._locale = source.extract.locale
        notation = Notation(structured=True)
        types = field_types(source.schema).items()
        self._fields = [(name, kind, notation.converter(name, kind)) for name, kind in types]

    def rows(self, page: Page) -> list[Row]:
        return [self._row(product) for product in read_products(page, locale=self._locale)]

    def _row(self, product: dict[str, FoundValue]) -> Row:
        row = Row()
        for name, kind, convert in self._fields:
            found = product.get(name)
            if found and found.problem:
                row.mark_unreadable(name, found.problem, found.raw)
            elif found and found.value is not None:
                try:
                    row.fill(name, kind, convert, found.value, found.branch, found.raw)
                except ValueError as error:
                    row.mark_unreadable(name, error, found.raw or found.value)
        return row


@lru_cache(maxsize=1)
def own_product(page: Page, locale: str | None) -> dict[str, FoundValue]:
    """What `product` rules read. Several of them ask about one page in turn."""
    return read_product(page, locale=locale)
