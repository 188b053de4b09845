"""Rows from `[extract.fields]`."""

from scrapeledger.extract.field_rules import FieldRules
from scrapeledger.extract.field_types import field_types
from scrapeledger.extract.items import ItemFinder
from scrapeledger.extract.rows import Row
from scrapeledger.formats.csv import LongRow
from scrapeledger.page.page import Page
from scrapeledger.page.rules import Place
from scrapeledger.workspace.source import Source

NOTHING_MATCHED = "no rule matched the content"


class RuleRows:
    def __init__(self, source: Source, items: ItemFinder | None) -> None:
        self.nothing_found = "`items` matched nothing" if items else NOTHING_MATCHED
        self._items = items
        types = field_types(source.schema).items()
        self._fields = [FieldRules(source, name, kind) for name, kind in types if name in source.extract.fields]

    def rows(self, page: Page) -> list[Row]:
        return [self._row(place) for place in (self._items.find(page) if self._items else [Place(page)])]

    def _row(self, place: Place) -> Row:
        row, matched = Row(), False
        for field in self._fields:
            matched |= field.read(place, row)
        if not matched:
            return row.reject(": ".join([NOTHING_MATCHED, *list(row.errors.values())[:1]]))
        if isinstance(place.own_data, LongRow):
            return row.reject("the CSV row has more cells than the header; a value may lack its quotes")
        return row
