"""Taking the cards out of a list page, and reading an item page together with its cards."""

import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from selectolax.lexbor import LexborNode

from scrapeledger.archive.model import Card, PageCards
from scrapeledger.batch.columns import ITEM, PAGE_ERROR
from scrapeledger.config.schema import CURRENCY
from scrapeledger.config.source import Source
from scrapeledger.extract.rows import NO_CARD, NO_CURRENCY, Row, Rows
from scrapeledger.formats.json import write_json
from scrapeledger.page import markup
from scrapeledger.page.links import join_link
from scrapeledger.page.nodes import Node
from scrapeledger.page.page import Page
from scrapeledger.page.rules import Place, base_url

_HTML, _XML, _JSON = "text/html", "application/xml", "application/json"
_LINK_ATTRIBUTES = ("href", "data-href", "data-url", "data-link")
_NAMES_A_LINK = re.compile(r"url|uri|link|href|path|slug", re.IGNORECASE)
_LOOKS_LIKE_A_LINK = re.compile(r"[^\s/?]*[/?]\S*|\S+\.(html?|php|aspx?|json)")
# HTML drops the parts of a table that stand outside one.
_NEEDS_AROUND = {
    **dict.fromkeys(("td", "th"), ("table", "tbody", "tr")),
    **dict.fromkeys(("tbody", "thead", "tfoot", "caption"), ("table",)),
    "tr": ("table", "tbody"),
}
_MAY_BE_LOST = "it is not on the item's card, and a list page that may have another card failed"


class LinkedCard(NamedTuple):
    """A card, with the absolute URLs of its links."""

    card: Card
    links: list[str]


def extract_cards(page: Page, places: list[Place]) -> list[LinkedCard]:
    """The cards at these places on a list page."""
    if not places:
        return []
    base = page.url
    if page.text.lstrip().startswith("<"):
        base = base_url(page)
    cards = []
    for place in places:
        card, written = _card_at(place)
        links = [join_link(base, link.strip(), page.query_encoding) for link in dict.fromkeys(written)]
        cards.append(LinkedCard(card, links))
    return cards


class CardPage(Page):
    """A page that holds one card and nothing else. Its `url` is the list page's."""

    def __init__(self, card: Card) -> None:
        headers = [("Content-Type", f"{card.media_type}; charset=utf-8")]
        super().__init__(card.list_url, 200, headers, card.text.encode(errors="replace"))
        self._card = card

    def json(self) -> Any:
        if self._card.pickled is None:
            return super().json()
        if "_data" not in vars(self):
            self._data = pickle.loads(self._card.pickled)
        return self._data

    def place(self) -> Place:
        """Where a rule with `from = "card"` starts."""
        if self._card.media_type != _HTML:
            return Place(self)
        return Place(self, None, self.root.css_first(self._card.path))


def _card_at(place: Place) -> tuple[Card, Iterator[str]]:
    url = place.page.url
    if place.own_node is None:
        # JSON text alone would lose how numbers are written in a CSV cell, or in a script's structured data.
        return Card(url, _JSON, write_json(place.data), pickled=pickle.dumps(place.data)), _data_links(place.data, "")
    node = place.node
    if isinstance(node, LexborNode):
        around = _NEEDS_AROUND.get(node.tag or "", ())
        text = "".join(f"<{tag}>" for tag in ("html", "body", *around)) + (node.html or "")
        return Card(url, _HTML, text, " > ".join(["body", *around, "*"])), _html_links(node)
    from lxml import etree

    text = '<?xml version="1.0"?>' + etree.tostring(node, encoding="unicode", with_tail=False)
    return Card(url, _XML, text), _xml_links(node)


def _html_links(card: LexborNode) -> Iterator[str]:
    nodes = card.css(", ".join(f"[{name}]" for name in _LINK_ATTRIBUTES))
    outer = card.parent
    while outer is not None and outer.tag != "a":
        outer = outer.parent
    if outer is not None:
        nodes.append(outer)
    for node in nodes:
        yield from filter(None, map(node.attributes.get, _LINK_ATTRIBUTES))


def _xml_links(card: Node) -> Iterator[str]:
    for node in card.iter("*"):
        yield from _data_links(dict(node.attrib), "")
        if len(node) == 0:
            yield from _data_links(markup.source_text(node), node.tag.rpartition("}")[2])


def _data_links(value: Any, name: str) -> Iterator[str]:
    """Any word is a relative URL, so a string counts only if it looks like a link or is named as one."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _data_links(member, str(key))
    elif isinstance(value, list):
        for member in value:
            yield from _data_links(member, name)
    elif isinstance(value, str) and (_NAMES_A_LINK.search(name) or _LOOKS_LIKE_A_LINK.fullmatch(value.strip())):
        yield value


class CardRows:
    """Reads an item page with its cards. The rules or the Python extractor see one at a time, as `page.card`."""

    def __init__(self, source: Source, read: Callable[[Page], Rows]) -> None:
        self._read = read
        self._limits = source.limits
        self._is_python = bool(source.extract.python)
        self._money = [name for name, field in source.schema.fields.items() if field.type == "money"]
        self._card_fields = list(source.schema.fields) if self._is_python else source.extract.card_fields

    def rows(self, page: Page, cards: PageCards) -> list[Row]:
        """Read the page once with each card, and merge the rows. A value that the cards disagree on is unreadable."""
        readings = [self._read_with(page, card) for card in cards.found] or [self._read_with(page, None)]
        if not page.card_was_read:
            return readings[0]
        if not cards.found:
            return [self._absent_as_unreadable(row, NO_CARD) for row in readings[0]]
        if self._is_python:
            self._find_card_fields(page, cards, readings)
        most = max(map(len, readings))
        if any(len(rows) not in (0, most) for rows in readings):
            raise ValueError("its cards disagree on how many items it has")
        merged = []
        for position in range(most):
            row = self._merged({number: rows[position] for number, rows in enumerate(readings) if rows})
            merged.append(self._absent_as_unreadable(row, _MAY_BE_LOST) if cards.some_lost else row)
        return merged

    def _read_with(self, page: Page, card: Card | None) -> list[Row]:
        card_page = None
        if card:
            card_page = CardPage(card)
            card_page.limits = self._limits
        page.card = card_page
        return list(self._read(page))

    def _absent_as_unreadable(self, row: Row, reason: str) -> Row:
        for name in self._card_fields:
            # False is what a test for something on the card gives when that is absent.
            may_be_absent = row.values.get(name) is False and (self._is_python or name in row.card_fields)
            if may_be_absent or not (name in row.values or name in row.errors):
                row.withdraw(name, reason)
        return row

    def _find_card_fields(self, page: Page, cards: PageCards, readings: list[list[Row]]) -> None:
        """Mark the fields that came from a card. Python does not say which, so they are those that need the card."""
        alone: list[Row] = []
        with suppress(ValueError):
            alone = self._read_with(page, None)
        for card, rows in zip(cards.found, readings, strict=True):
            for position, row in enumerate(rows):
                for name, value in row.values.items():
                    if len(alone) == len(rows):
                        is_cards = alone[position].values.get(name) != value
                    else:
                        text = row.raw.get(name, str(value))
                        is_cards = text in card.text and text not in page.text and text not in page.url
                    if is_cards:
                        row.card_fields[name] = 0

    def _merged(self, by_card: dict[int, Row]) -> Row:
        """One row from each card's row. A card that lacks a value, as a small "featured" one may, is ignored for it."""
        rows = {number: row for number, row in by_card.items() if row.outcome == ITEM} or by_card
        first = next(iter(rows.values()))
        merged = Row(outcome=first.outcome)
        for row in rows.values():
            merged.errors = row.errors | merged.errors
            merged.raw = row.raw | merged.raw
        for name in dict.fromkeys(name for row in rows.values() for name in row.values):
            having = {number: row for number, row in rows.items() if name in row.values}
            having = {number: row for number, row in having.items() if name in row.card_fields} or having
            number, row = next(iter(having.items()))
            others = [other.values[name] for other in having.values() if other.values[name] != row.values[name]]
            if others:
                merged.withdraw(name, f"its cards disagree: {row.values[name]} and {others[0]}")
                continue
            merged.errors.pop(name, None)
            merged.values[name] = row.values[name]
            merged.branches[name] = row.branches[name]
            if name in row.raw:
                merged.raw[name] = row.raw[name]
            if name in row.card_fields:
                merged.card_fields[name] = number
        if CURRENCY in merged.errors:
            for name in merged.values.keys() & self._money:
                merged.withdraw(name, NO_CURRENCY)
        if merged.outcome == ITEM:
            merged.errors.pop(PAGE_ERROR, None)
        return merged
