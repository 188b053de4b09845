"""`match` finds our products among other sources' items, and `rivals` compares their prices with ours."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from scrapeledger.errors import UsageError
from scrapeledger.formats.units import Units, with_units
from scrapeledger.rivals.likeness import MOST_CANDIDATES, Description, describe, find_candidates
from scrapeledger.rivals.matches_file import MatchesFile, load_matches, offers_in
from scrapeledger.rivals.watchlist import find_watchlists, keys_beside_links, with_shops
from scrapeledger.showing import counted
from scrapeledger.sql import Connection
from scrapeledger.store import connection
from scrapeledger.store.rivals import Offer, Pair, read_rivals, schema_of, sources_beside
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_SHORTEST_BARCODE = 6
"""In digits, without the zeros in front."""
_MONEY: dict[str, str | None] = {"price_cents": "currency", "other_price_cents": "other_currency"}
_OF_AN_OFFER = {"source_id": pa.string(), "title": pa.string(), "price_cents": pa.int64(), "currency": pa.string()}
_COLUMNS = pa.schema(
    [
        (f"{side}{column}", kind)
        for side in ("", "other_")
        for column, kind in {"source": pa.string(), **_OF_AN_OFFER}.items()
    ]
    + [("why", pa.string()), ("likely", pa.bool_()), ("certain", pa.bool_())]
)


class _Found(NamedTuple):
    ours: Offer
    theirs: Offer
    why: str
    is_likely: bool = True
    is_certain: bool = True


def match(workspace: Layout, mine: str, others: list[str], reporter: Reporter, *, write: bool, wait: float) -> pa.Table:
    """Up to three candidates for each of our items at each other source, best first."""
    rows = []
    added = 0
    with connection.reading(workspace, wait) as db:
        schema = schema_of(db, workspace, mine)
        others = with_shops(workspace, others)
        for other in others:
            if other == mine or schema_of(db, workspace, other).table != schema.table:
                raise UsageError(f"{other!r} cannot be matched with {mine!r}. Name another source of {schema.table}.")
        others = others or [source for source in sources_beside(db, schema) if source != mine]
        if not others:
            raise UsageError(f"The store has no other source of {schema.table}. Start one with `scrape-cli init`.")
        offers = offers_in(db, workspace)
        file = MatchesFile(workspace, offers, reporter)
        matcher = _Matcher(db, workspace, [offer for offer in offers(mine) if offer.is_listed])
        for done, other in enumerate(others, 1):
            answers = {
                (pair.source_id, pair.other_source_id): is_same
                for pair, is_same in file.answers.items()
                if (pair.source, pair.other_source) == (mine, other)
            }
            for found in matcher.find([offer for offer in offers(other) if offer.is_listed], answers):
                rows.append(_row(mine, other, found))
                if write and found.is_likely:
                    pair = Pair(mine, found.ours.source_id, other, found.theirs.source_id)
                    added += file.add(pair, (found.ours.title, found.theirs.title), is_certain=found.is_certain)
            reporter.progress(f"match {mine}", done, len(others))
    if write:
        file.save()
        load_matches(workspace, Reporter(), wait)
        to_answer = sum(row["likely"] and not row["certain"] for row in rows)
        advice = f" {counted(to_answer, 'likely one')} will count once you type yes under `same`." if to_answer else ""
        reporter.note(f"{workspace.matches_file.name} gained {counted(added, 'pair')}.{advice}")
    rows.sort(key=lambda row: row["source_id"])
    return with_units(pa.Table.from_pylist(rows, _COLUMNS).to_reader(), Units(money=_MONEY)).read_all()


def _row(mine: str, other: str, found: _Found) -> dict[str, Any]:
    row = {"source": mine, "other_source": other, "why": found.why}
    for side, offer in (("", found.ours), ("other_", found.theirs)):
        row |= {f"{side}{column}": getattr(offer, column) for column in _OF_AN_OFFER}
    return row | {"likely": found.is_likely, "certain": found.is_certain}


class _Matcher:
    """Our items, ready to be looked for at one source after another."""

    def __init__(self, db: Connection, workspace: Layout, ours: list[Offer]) -> None:
        self._db = db
        self._ours = ours
        self._products = _products(ours)
        self._by_barcode = _by_barcode(ours)
        keys = {offer.sku: offer for offer in ours if offer.sku} | {offer.source_id: offer for offer in ours}
        self._by_link: defaultdict[str | None, list[Offer]] = defaultdict(list)
        for watchlist in find_watchlists(workspace):
            for url, key in keys_beside_links(watchlist, keys):
                self._by_link[url].append(keys[key])

    def find(self, theirs: list[Offer], answers: dict[tuple[str, str], bool]) -> Iterator[_Found]:
        """The candidates among `theirs`. `answers` are the user's. An item with a certain match gets no guesses."""
        certain: dict[tuple[str, str], _Found] = {}
        for found in self._certain(theirs, answers):
            keys = found.ours.source_id, found.theirs.source_id
            if answers.get(keys, True):
                certain.setdefault(keys, found)
        shown: defaultdict[str, list[_Found]] = defaultdict(list)
        for (key, _), found in certain.items():
            shown[key].append(found)
        for own in shown.values():
            yield from own[:MOST_CANDIDATES]

        taken = {key for _, key in certain}
        theirs = [offer for offer in theirs if offer.source_id not in taken]
        open_places = [place for place, offer in enumerate(self._ours) if offer.source_id not in shown]
        ours = [self._ours[place] for place in open_places]
        our_places, their_places = (
            {offer.source_id: place for place, offer in enumerate(side)} for side in (ours, theirs)
        )
        refused = {(our_places.get(key, -1), their_places.get(other, -1)) for key, other in answers}
        products = [self._products[place] for place in open_places]
        for each in find_candidates(self._db, products, _products(theirs), refused) if ours and theirs else ():
            one, other = ours[each.ours], theirs[each.theirs]
            clashes = bool(_barcode(one) and _barcode(other))
            why = f"{each.likeness}; another barcode" if clashes else str(each.likeness)
            yield _Found(one, other, why, each.is_likely and not clashes, is_certain=False)

    def _certain(self, theirs: list[Offer], answers: dict[tuple[str, str], bool]) -> Iterator[_Found]:
        for barcode, offers in _by_barcode(theirs).items():
            yield from (_Found(one, other, "barcode") for one in self._by_barcode.get(barcode, ()) for other in offers)
        on_page = defaultdict(list)
        for offer in theirs:
            for url in set(offer.urls).intersection(self._by_link):
                on_page[url].append(offer)
        for url, shown in on_page.items():
            # Unless the link is one variant's own address, a page of several does not say which is meant.
            offers = [offer for offer in shown if offer.urls[-1] == url] or shown
            if len(offers) == 1:
                yield from (_Found(one, offers[0], "beside its link in the watchlist") for one in self._by_link[url])
        ours, others = ({offer.source_id: offer for offer in side} for side in (self._ours, theirs))
        for (key, other), is_same in answers.items():
            if is_same and key in ours and other in others:
                beside = {one.source_id for url in others[other].urls for one in self._by_link.get(url, ())}
                doubt = f", but the watchlist has it beside {min(beside)}" if beside and key not in beside else ""
                yield _Found(ours[key], others[other], f"confirmed in matches.csv{doubt}")


def _products(offers: list[Offer]) -> list[Description]:
    return [describe(each.title, each.brand, each.sku, each.price_cents, each.currency) for each in offers]


def _barcode(offer: Offer) -> str | None:
    """The digits of the item's barcode. Shops fill the field with zeros or nines where they have none."""
    digits = "".join(filter(str.isdigit, offer.gtin or "")).lstrip("0")
    return digits if len(digits) >= _SHORTEST_BARCODE and len(set(digits[:-1])) > 1 else None


def _by_barcode(offers: list[Offer]) -> dict[str, list[Offer]]:
    """The items by their barcodes. One that many items of a shop share is a placeholder, and is left out."""
    found = defaultdict(list)
    for offer in offers:
        if barcode := _barcode(offer):
            found[barcode].append(offer)
    return {barcode: own for barcode, own in found.items() if len(own) <= MOST_CANDIDATES}


def rivals(workspace: Layout, mine: str, reporter: Reporter, *, cheaper: bool, wait: float) -> pa.Table:
    """Each matched pair of ours, or only those in which the rival is `cheaper`."""
    load_matches(workspace, reporter, wait)
    with connection.reading(workspace, wait) as db:
        rows = read_rivals(db, schema_of(db, workspace, mine), mine)
    if not rows:
        reporter.note(f"No pair counts yet. Run `scrape-cli match {mine} --write`, and answer in matches.csv.")
    if cheaper:
        rows = rows.filter(rows["cheaper_since"].is_valid())
    first = ["title", "source_id", "price_cents", "other_source", "other_price_cents", "gap_percent", "cheaper_since"]
    units = Units(money=_MONEY, percents=["gap_percent"], links=["other_url"], first=[*first, "other_url"])
    return with_units(rows.to_reader(), units).read_all()
