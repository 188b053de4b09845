"""Detecting pages that are broken although their status is 200: API errors, block pages and cut feeds."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from itertools import islice

from scrapeledger.archive.model import Role
from scrapeledger.batch.columns import PAGE_ERROR
from scrapeledger.config.schema import CURRENCY
from scrapeledger.config.source import Source
from scrapeledger.extract.rows import SOURCE_ID, PageReading, Row, Rows, as_note, failed_page
from scrapeledger.formats.csv import CUT_ROW, CsvRow, CutRow, folded
from scrapeledger.page.api_errors import declared_error
from scrapeledger.page.block_pages import block_sign, error_heading, quoted, with_words
from scrapeledger.page.page import Page

_CODES = (SOURCE_ID, "sku", "gtin", "mpn")
# A site's template gives any page a description and an image, but seldom more.
_TEXTS_OF_A_REAL_PAGE = 4
_ROWS_COMPARED = 20
_PRODUCT_MARKUP = re.compile(r'"@type"\s*:\s*"(Product|Book)"|schema\.org/(Product|Book)\b')


class BrokenPages:
    """The checks for broken pages, which need no rule from the user."""

    def __init__(self, source: Source) -> None:
        fields = source.extract.fields
        self._has_rules = SOURCE_ID in fields
        self._not_from_content = {CURRENCY}
        self._not_from_content |= {name for name in fields if any(r.url or r.value is not None for r in fields[name])}
        self._item_names = _item_names(source)

    def api_error(self, page: Page, role: Role) -> str | None:
        """Why the page has failed, if it is a JSON answer that declares an error."""
        names = self._item_names if role in (Role.ITEM, Role.LIST) else frozenset()
        words = declared_error(page, is_list=role is not Role.ITEM, item_names=names)
        return f"the answer declares an error: {quoted(words)}" if words else None

    def block_page(self, page: Page, rows: Rows, gave_links: bool) -> str | None:
        """Why the page has failed, if it is a block, consent or error page. `rows` are what was read from it."""
        if any(self._has_real_values(row, page) for row in rows):
            texts = self._all_texts(islice(rows, _ROWS_COMPARED))
            heading = error_heading(page, texts)
            # An error page's prices are of products that it suggests, unless the heading is a product's name.
            is_a_name = heading in texts and (len(rows) > 1 or _is_marked_up_as(heading or "", page))
            sign = quoted(heading) if heading and not is_a_name else None
        else:
            sign = block_sign(page, self._all_texts(rows), gave_links=gave_links)
            if sign and rows.has_item and _PRODUCT_MARKUP.search(page.text):
                return None
        return f"it is a block, consent or error page: {sign}" if sign else None

    def with_cut_rows(self, page: Page, role: Role, reading: PageReading) -> PageReading:
        """The reading, marked as failed if it is of a CSV feed that may have lost rows or keys."""
        feed = csv_rows(page) if page.is_feed() else []
        if CutRow not in map(type, feed):
            return reading
        reason = f"the feed was cut: {CUT_ROW}"
        if not self._has_rules:
            # There is no telling which of a Python extractor's rows came from the cut one.
            return failed_page(role, reason)
        lost_a_key = (CUT_ROW, None) in zip(reading.rows.reasons, reading.rows.keys, strict=True)
        if isinstance(feed[-1], CutRow) or lost_a_key:
            return replace(reading, failure=reason)
        return reading

    def _has_real_values(self, row: Row, page: Page) -> bool:
        """Whether a row has values that no block page gives: a number, a date, a code or several texts."""
        for value in self._from_content(row).values():
            if value and type(value) in (int, Decimal, datetime):
                return True
        for name in _CODES:
            code = self._from_content(row).get(name)
            if not isinstance(code, str):
                continue
            is_from_content = self._has_rules or (code not in page.url and code in page.text)
            # A key that is read from the heading may be the error message itself.
            if is_from_content and " " not in code and not code.istitle() and code != row.values.get("title"):
                return True
        return len({text for text in self._texts(row) if text not in page.url}) >= _TEXTS_OF_A_REAL_PAGE

    def _all_texts(self, rows: Iterable[Row]) -> list[str]:
        return [text for row in rows for text in self._texts(row)]

    def _texts(self, row: Row) -> list[str]:
        return [value for value in self._from_content(row).values() if isinstance(value, str)]

    def _from_content(self, row: Row) -> dict[str, object]:
        elsewhere = self._not_from_content.union(row.card_fields)
        return {name: value for name, value in row.values.items() if name not in elsewhere}


def with_page_message(reading: PageReading, page: Page) -> PageReading:
    """The reading, with the page's own words after the reason why it failed."""
    if reading.failure is None:
        return reading
    told = as_note(with_words(reading.failure, page))
    rows = reading.rows
    rows.errors[PAGE_ERROR] = [told if reason == reading.failure else reason for reason in rows.reasons]
    return replace(reading, failure=told)


def _is_marked_up_as(name: str, page: Page) -> bool:
    named = rf'"name"(\s*:\s*"|[^<>]*>\s*){re.escape(name)}'
    return bool(_PRODUCT_MARKUP.search(page.text) and re.search(named, page.text))


def _item_names(source: Source) -> frozenset[str]:
    """The keys at the top of a JSON answer that may be read as an item's data."""
    settings = source.extract
    if not settings.fields:
        return frozenset(map(folded, ["id", *source.schema.fields]))
    if any(rule.json != "@" for rule in settings.items):
        return frozenset()
    queries = " ".join(rule.json or "" for rules in settings.fields.values() for rule in rules)
    return frozenset(map(folded, re.findall(r"\w+", queries)))


def csv_rows(page: Page) -> list[CsvRow]:
    """The rows of a page that is CSV or a workbook. Any other page has none."""
    with suppress(ValueError):
        data = page.json()
        if isinstance(data, list) and data and isinstance(data[0], CsvRow):
            return data
    return []
