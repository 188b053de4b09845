"""Reading rows with the built-in product reader, and with any rules that are set beside it."""

from scrapeledger.config.schema import CURRENCY, FieldType
from scrapeledger.config.source import Source
from scrapeledger.extract.field_types import ValueFormat, field_types
from scrapeledger.extract.rows import SOURCE_ID, Row, Rows, currency_conflict
from scrapeledger.extract.rule_fields import FieldReader
from scrapeledger.extract.rule_rows import NOTHING_MATCHED, ItemFinder
from scrapeledger.page.page import Page
from scrapeledger.page.rules import Place
from scrapeledger.products.reader import card_at, read_product, read_products
from scrapeledger.products.values import ProductValues


class ProductRows:
    """Gives a row for each item that `items` finds, or without that for each variant of the page's product.

    A field that has a rule is read by the rule alone.
    """

    def __init__(self, source: Source, items: ItemFinder | None) -> None:
        self.nothing_found = "`items` matched nothing" if items else "the page declares no product"
        self._items = items
        self._locale = source.extract.locale
        self._has_key_rule = SOURCE_ID in source.extract.fields
        self._fields: list[FieldReader | _FoundField] = []
        for name, kind in field_types(source.schema).items():
            if name in source.extract.fields:
                self._fields.append(FieldReader(source, name, kind))
            else:
                self._fields.append(_FoundField(name, kind))

    def rows(self, page: Page) -> Rows:
        if self._items:
            products = [(place, card_at(place, self._locale)) for place in self._items.find(page)]
        elif self._has_key_rule:
            # The rule would give each variant the same key.
            products = [(Place(page), read_product(page, locale=self._locale))]
        else:
            products = [(Place(page), product) for product in read_products(page, locale=self._locale)]
        return Rows.of([self._row(place, product) for place, product in products])

    def _row(self, place: Place, product: ProductValues) -> Row:
        row = Row()
        matched = bool(product)
        for field in self._fields:
            if isinstance(field, FieldReader):
                matched |= field.read(place, row)
            else:
                field.take(product, row)
        return row if matched else row.reject(NOTHING_MATCHED)


class _FoundField:
    """A field that has no rule, and that the product reader fills."""

    def __init__(self, name: str, kind: FieldType) -> None:
        self._name = name
        self._kind = kind
        self._convert = ValueFormat(structured=True).converter(name, kind)

    def take(self, product: ProductValues, row: Row) -> None:
        found = product.get(self._name)
        if found is None:
            return
        try:
            if found.problem:
                raise ValueError(found.problem)
            if self._kind == "money" and CURRENCY in product:
                conflict = currency_conflict(row.values.get(CURRENCY), product[CURRENCY].value)
                if conflict:
                    raise ValueError(conflict)
            row.fill(self._name, self._kind, self._convert, found.value, found.branch, found.raw)
        except ValueError as error:
            row.mark_unreadable(self._name, error, found.raw or found.value)
