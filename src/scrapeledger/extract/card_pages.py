"""Cutting the cards out of a list page, and making a page of one, so that rules and Python can read it."""

import pickle
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from selectolax.lexbor import LexborNode

from scrapeledger.archive.model import Card
from scrapeledger.formats.json import write_json
from scrapeledger.page import markup
from scrapeledger.page.found import Node
from scrapeledger.page.links import join_link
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


class CutCard(NamedTuple):
    """A card, with the absolute URLs of its links."""

    card: Card
    links: list[str]


def cut_cards(page: Page, places: list[Place]) -> list[CutCard]:
    """The cards at these places on a list page."""
    if not places:
        return []
    base = page.url
    if page.text.lstrip().startswith("<"):
        base = base_url(page)
    cut = []
    for place in places:
        card, written = _cut(place)
        links = [join_link(base, link.strip(), page.query_encoding) for link in dict.fromkeys(written)]
        cut.append(CutCard(card, links))
    return cut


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


def _cut(place: Place) -> tuple[Card, Iterator[str]]:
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
