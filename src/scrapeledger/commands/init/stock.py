"""A rule for `in_stock`, from a column of a feed or of an HTML table, or from the words on cards."""

import re
from collections.abc import Mapping, Sequence

from selectolax.lexbor import LexborNode

from scrapeledger.config.source import Rule
from scrapeledger.formats.csv import folded
from scrapeledger.learn.areas import ancestors
from scrapeledger.page.markup import visible_text

_Columns = Mapping[str, Sequence[object]]

_FLAG_NAME = re.compile("(is)?(instock|available)")
_FLAG = re.compile("true|false|yes|no|y|n|0|1", re.IGNORECASE)
_UNITS_NAME = re.compile("(num|units|qty|quantity)?(in)?stock(count|level|qty|quantity)?|available")
_UNITS = re.compile(r"-?\d+")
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


def stock_in_table(rows: list[LexborNode]) -> Rule | None:
    """The rule for a table. It finds the cell by its heading, so that a new column does not take its place."""
    table = next((node for node in ancestors(rows[0]) if node.tag == "table"), None)
    top = table.css_first("tr") if table else None
    if top is None or any(row.tag != "tr" for row in rows):
        return None
    headings, *cells = map(_cells, [top, *rows])
    if any(len(row) != len(headings) for row in cells):
        return None
    columns = {heading: texts for heading, *texts in zip(headings, *cells, strict=True) if "'" not in heading}
    flag = _column(columns, _FLAG_NAME, _FLAG)
    heading = flag or _column(columns, _UNITS_NAME, _UNITS)
    if heading is None:
        return None
    above = f"(ancestor::table[1]//tr)[1]/*[normalize-space() = '{heading}']"
    cell = f"*[{above} and position() = count({above}/preceding-sibling::*) + 1]"
    return Rule(xpath=cell if flag else f"{cell} > 0")


def stock_by_words(cards: list[LexborNode], read: list[bool | None]) -> Rule | None:
    """The rule for cards that say only when they are sold out, so that the reader has `read` nothing for the others."""
    by_words = [False if re.search(_SOLD_OUT, visible_text(card)) else None for card in cards]
    if False in read and by_words == read:
        return Rule(xpath=".", regex=_SOLD_OUT, exists=True, map={"true": False, "false": True})
    return None


def _cells(row: LexborNode) -> list[str]:
    return [" ".join(cell.text().split()) for cell in row.iter() if cell.tag in ("td", "th")]


def _column(columns: _Columns, name: re.Pattern[str], value: re.Pattern[str]) -> str | None:
    for column, values in columns.items():
        if name.fullmatch(folded(column)) and all(value.fullmatch(str(each)) for each in values):
            return column
    return None
