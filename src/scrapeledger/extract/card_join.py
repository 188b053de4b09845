"""Matching a run's cards with the pages that they link to. It uses a temporary database, to keep memory flat."""

import fnmatch
import hashlib
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from urllib.parse import parse_qsl, unquote, urlsplit

from scrapeledger.archive.model import Capture, Card, PageCards, Role
from scrapeledger.config.source import Source
from scrapeledger.extract.card_pages import LinkedCard

_MOST_CARDS = 50
"""A page that more cards than this link to is not one item's page, and gets none of them."""
_MOST_OCCURRENCES = 20_000
"""The same limit, counting duplicates and other days' cards too. It bounds the memory for one page."""
_ONE_VISIT = timedelta(hours=12)
_IGNORED_PARAMETERS = ("utm_*", "${login.*")

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE captures (capture BLOB);
    -- Each address that led to a page which may show an item. `page` is the one at which it ended.
    CREATE TABLE addresses (address TEXT, page TEXT, PRIMARY KEY (address, page)) WITHOUT ROWID;
    CREATE TABLE lists (place TEXT PRIMARY KEY, capture BLOB);
    CREATE TABLE cards (id INTEGER PRIMARY KEY, list TEXT, digest BLOB, card BLOB);
    CREATE TABLE links (page TEXT, card INTEGER, PRIMARY KEY (page, card)) WITHOUT ROWID;
"""
# Drops links to shared pages, such as an employer's. Its cards also link to different pages that have fewer cards.
_DROP_SHARED_LINKS = """
    CREATE TABLE pages (page TEXT PRIMARY KEY, cards INTEGER) WITHOUT ROWID;
    INSERT INTO pages SELECT page, count(DISTINCT digest) FROM links JOIN cards ON id = links.card GROUP BY page;
    CREATE TABLE rarest (card INTEGER PRIMARY KEY, page TEXT, cards INTEGER);
    INSERT INTO rarest SELECT card, page, cards FROM (
        SELECT card, page, cards, row_number() OVER (PARTITION BY card ORDER BY cards, page) AS rank
        FROM links JOIN pages USING (page)) WHERE rank = 1;
    DELETE FROM links WHERE page IN (
        SELECT links.page FROM links JOIN pages USING (page) JOIN rarest USING (card)
        WHERE rarest.cards < pages.cards GROUP BY links.page HAVING count(DISTINCT rarest.page) > 1);
"""


class CardJoin:
    """Call `hold` with a run, `add` with the cards on each of its `list_pages`, `settle`, and then `with_cards`."""

    def __init__(self, source: Source) -> None:
        import sqlite3  # Not every Python can load it, and only cards need it.

        self._db = sqlite3.connect("")
        self._db.executescript(_TABLES)
        self._address = partial(_address, source)
        rules = (rule for rules in source.extract.fields.values() for rule in rules)
        self._reads_list_url = bool(source.extract.python) or any(rule.scope == "card" and rule.url for rule in rules)
        self._some_lost = False

    def close(self) -> None:
        self._db.close()

    def hold(self, captures: Iterable[Capture], is_wanted: Callable[[Capture], bool]) -> None:
        """Store the run's captures. Only a page that `is_wanted` can have cards."""
        for capture in captures:
            self._db.execute("INSERT INTO captures VALUES (?)", [pickle.dumps(capture)])
            if capture.role in (None, Role.ITEM, Role.LIST) and is_wanted(capture):
                page = self._address(capture.url)
                urls = {capture.requested_url, *capture.redirects, capture.url}
                rows = [(self._address(url), page) for url in urls]
                self._db.executemany("INSERT OR IGNORE INTO addresses VALUES (?, ?)", rows)

    def captures(self) -> Iterator[Capture]:
        """The stored captures, in order."""
        return (pickle.loads(held) for (held,) in self._db.execute("SELECT capture FROM captures ORDER BY rowid"))

    def list_pages(self) -> Iterator[Capture]:
        """The pages that may have cards on them. In another tool's archive, that is any page."""
        for capture in self.captures():
            if capture.role in (None, Role.LIST, Role.LINKS) and not (capture.ends_count or capture.route.recheck):
                yield capture

    def add(self, capture: Capture, cards: Sequence[LinkedCard], failure: str | None) -> None:
        """Store the cards of one list page, or note that it failed."""
        if failure and capture.role:
            self._some_lost = True
        if not cards:
            return
        place = ascii(capture.at)
        self._db.execute("INSERT OR IGNORE INTO lists VALUES (?, ?)", [place, pickle.dumps(capture)])
        own_address = self._address(capture.url)
        for card, links in cards:
            row = [place, self._digest(card), pickle.dumps(card)]
            number = self._db.execute("INSERT INTO cards VALUES (NULL, ?, ?, ?)", row).lastrowid
            self._db.executemany(
                "INSERT OR IGNORE INTO links SELECT page, ? FROM addresses WHERE address = ?",
                [(number, address) for address in set(map(self._address, links)) - {own_address}],
            )

    def settle(self) -> None:
        """Drop the links that the cards of different items share."""
        self._db.executescript(_DROP_SHARED_LINKS)

    def with_cards(self, capture: Capture) -> Capture:
        """The capture with its distinct cards, in an order that does not depend on the crawl's."""
        if capture.role not in (None, Role.ITEM, Role.LIST) or capture.failure:
            return capture
        found = self._db.execute(
            """SELECT digest, cards.card, capture FROM links JOIN cards ON id = links.card JOIN lists ON place = list
               WHERE page = ? LIMIT ?""",
            [self._address(capture.url), _MOST_OCCURRENCES],
        )
        cards = [pickle.loads(card)._replace(digest=digest, on=pickle.loads(on)) for digest, card, on in found]
        if len(cards) == _MOST_OCCURRENCES:
            cards = []
        if capture.role is None:
            cards = _of_the_same_visit(cards, capture)
        different = {card.digest: card for card in sorted(cards, key=lambda card: (card.digest, card.list_url))}
        if len(different) > _MOST_CARDS:
            different = {}
        holds_cards = self._db.execute("SELECT 1 FROM lists WHERE place = ?", [ascii(capture.at)]).fetchone()
        may_be_list = capture.role is None and holds_cards is not None and not different
        return capture._replace(cards=PageCards(tuple(different.values()), self._some_lost, may_be_list))

    def _digest(self, card: Card) -> bytes:
        """A card's identity. The list page's URL is part of it only if the extractor can read that URL."""
        seen = (card.text, card.list_url if self._reads_list_url else None)
        return hashlib.blake2b(ascii(seen).encode(), digest_size=16).digest()


def cards_linking_to(source: Source, url: str, cards: list[LinkedCard]) -> PageCards:
    """Those of one list page's cards that have a link to `url`."""
    wanted = _address(source, url)
    return PageCards(tuple(card for card, links in cards if any(_address(source, link) == wanted for link in links)))


def _address(source: Source, url: str) -> str:
    """A URL normalised, so that a link equals the URL that a crawler requests for it."""
    try:
        parts = urlsplit(url.replace("\\", "/"))
        port = None if parts.port in (80, 443) else parts.port
    except ValueError:
        return ascii(url)
    query = sorted(parse_qsl(parts.query, keep_blank_values=True, errors="surrogateescape"))
    for dropped in (*_IGNORED_PARAMETERS, *(source.fetch.strip_params if source.fetch else ())):
        query = [pair for pair in query if not fnmatch.fnmatchcase(pair[0], dropped.replace("[", "[[]"))]
    return ascii((parts.hostname, port, unquote(parts.path, errors="surrogateescape") or "/", query))


def _of_the_same_visit(cards: list[Card], page: Capture) -> list[Card]:
    """The cards from each list's capture that is nearest in time, if near. Another tool's archive may span months."""

    def distance(card: Card) -> timedelta:
        if card.on and card.on.fetched_at and page.fetched_at:
            return abs(card.on.fetched_at - page.fetched_at)
        return timedelta.max

    nearest: dict[str, timedelta] = {}
    for card in cards:
        nearest[card.list_url] = min(distance(card), nearest.get(card.list_url, _ONE_VISIT))
    return [card for card in cards if distance(card) <= nearest[card.list_url]]
