"""Rules from the names of columns in a feed or an HTML table, and for the stock from the words on cards."""

import re
from collections.abc import Mapping, Sequence

from selectolax.lexbor import LexborNode

from scrapeledger.config.source import Rule
from scrapeledger.formats.csv import folded
from scrapeledger.learn.selectors import cell_texts, cell_under, headings_above
from scrapeledger.page.markup import visible_text

_Columns = Mapping[str, Sequence[object]]

_FLAG_NAME = re.compile("(is)?(instock|available)")
_FLAG = re.compile("true|false|yes|no|y|n|0|1", re.IGNORECASE)
_UNITS_NAME = re.compile("(num|units|qty|quantity)?(in)?stock(count|level|qty|quantity)?|available")
_UNITS = re.compile(r"-?\d+")
_OTHER_COLUMNS = {
    "title": (re.compile("title|name|product(name)?"), re.compile(r".*[^\W\d].*")),
    "price_cents": (re.compile("(unit)?price"), re.compile(r"\d+\.\d\d?")),  # A whole number might count cents.
    "currency": (re.compile("currency(code)?"), re.compile("[A-Z]{3}")),
}
"""For each field, the heading of its column and the form of its cells."""
_SOLD_OUT = (
    r"(?i)\b(?:sold out|out of stock|not in stock|unavailable|ausverkauft|épuisé|agotado|esaurito|uitverkocht)\b"
)


def stock_in_objects(columns: _Columns) -> dict[str, str] | None:
    """The rule for a feed. `columns` are the values that each query gives."""
    flag = _column(columns, _FLAG_NAME, _FLAG)
    if flag:
        return {"json": flag}
    units = _column(columns, _UNITS_NAME, _UNITS)
    if units:
        return {"json": f"to_number({units}) > `0`"}
    return None


def rules_by_heading(rows: list[LexborNode]) -> dict[str, Rule]:
    """The rules for a table's columns. Each finds its cell by the heading."""
    headings = headings_above(rows[0])
    cells = list(map(cell_texts, rows))
    if not headings or any(len(row) != len(headings) for row in cells):
        return {}
    columns = {heading: texts for heading, *texts in zip(headings, *cells, strict=True) if "'" not in heading}
    found = {field: _column(columns, *forms) for field, forms in _OTHER_COLUMNS.items()}
    rules = {field: Rule(xpath=cell_under(heading)) for field, heading in found.items() if heading}
    if flag := _column(columns, _FLAG_NAME, _FLAG):
        rules["in_stock"] = Rule(xpath=cell_under(flag))
    elif units := _column(columns, _UNITS_NAME, _UNITS):
        rules["in_stock"] = Rule(xpath=f"{cell_under(units)} > 0")
    return rules


def stock_by_words(cards: list[LexborNode], read: list[bool | None]) -> Rule | None:
    """The rule for cards that say only when they are sold out, so that the reader has `read` nothing for the others."""
    by_words = [False if re.search(_SOLD_OUT, visible_text(card)) else None for card in cards]
    if False in read and by_words == read:
        return Rule(xpath=".", regex=_SOLD_OUT, exists=True, map={"true": False, "false": True})
    return None


def _column(columns: _Columns, name: re.Pattern[str], value: re.Pattern[str]) -> str | None:
    for column, values in columns.items():
        if name.fullmatch(folded(column)) and all(value.fullmatch(str(each)) for each in values):
            return column
    return None
