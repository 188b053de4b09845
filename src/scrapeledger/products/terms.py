"""The terms of an offer or a price in schema.org markup: when it holds, for whom, and for how much of what."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from scrapeledger.formats.dates import read_time
from scrapeledger.page.page import Page
from scrapeledger.products.graph import Graph, GraphNode, listed, term, types
from scrapeledger.products.values import text_of

_NOT_NEW = ("used", "refurbished", "damaged")
_SECOND_HAND = re.compile(
    r"\b(?:used|second.?hand|pre.?(?:owned|loved)|refurb\w*|renewed|reconditioned|open.box|antiquari\w+"
    r"|gebraucht\w*|generalüberholt|d.occasion|reconditionné\w*|segunda mano|reacondicionad\w+|usat[oi]|tweedehands)\b",
    re.IGNORECASE,
)
_NEW = re.compile(r"\b(?:new|neu|neuf|nuevo|nuovo|nieuw)\b\W*(?:and|or|und|et|y|e|en)?\W*$", re.IGNORECASE)
_ONE_OF_A_KIND = frozenset({"individualproduct", "vehicle", "car", "motorcycle"})
_STRINGS_ATTACHED = ("validformembertier", "billingduration", "pricecomponenttype")
_AT_MOST_ONE = re.compile(r"0*[01]?(?:[.,]0*)?|0[.,]\d+")
_PIECE = re.compile(r"c62|h87|ea|nar|pce|each|item|unit|piece|pièce|pcs?|st(?:k|ück|uk)?|pk|pack|set|pr|pair|1")
_DAY = re.compile(r"(\d{4}-?\d\d-?\d\d)(Z|[-+]\d\d:?\d\d)?")
_ALL_DAY = timedelta(days=1, microseconds=-1)
_EARLIEST = datetime.min.replace(tzinfo=UTC)
_LATEST = datetime.max.replace(tzinfo=UTC)


def is_used(node: GraphNode) -> bool:
    """Whether an offer or a product is said to be used, refurbished or damaged, and not also new."""
    conditions = [term(value) or term(text_of(value)) for value in listed(node.get("itemcondition"))]
    return bool(conditions) and all(condition.startswith(_NOT_NEW) for condition in conditions)


def is_second_hand_item(product: GraphNode, titles: list[str]) -> bool:
    """Whether the page's very item is a used one, so that no new one's price can have come before its own."""
    if is_used(product) or types(product) & _ONE_OF_A_KIND:
        return True
    offer = product.get("offers")
    # A template with no room for a second offer is that of one listing. In a list, the new offer comes and goes.
    if isinstance(offer, dict) and "price" in offer and ("seller" in offer or "book" in types(product)):
        return True
    return any(map(_says_second_hand, [text_of(product.get("name")) or "", *titles]))


@lru_cache(maxsize=16)
def _says_second_hand(title: str) -> bool:
    word = _SECOND_HAND.search(title)
    return word is not None and not _NEW.search(title, 0, word.start())


def is_conditional(node: GraphNode, graph: Graph) -> bool:
    """Whether a price is only for members or bulk orders, or is an instalment or a subscription."""
    if any(node.get(name) for name in _STRINGS_ATTACHED):
        return True
    quantity = graph.node(node.get("eligiblequantity"))
    return not _AT_MOST_ONE.fullmatch(text_of(quantity.get("minvalue") or quantity.get("value")) or "")


def is_for_trade_or_rent(node: GraphNode) -> bool:
    """Whether an ordinary buyer cannot buy at this price."""
    customers = set(map(term, listed(node.get("eligiblecustomertype"))))
    functions = set(map(term, listed(node.get("businessfunction"))))
    for_trade = bool(customers) and customers <= {"business", "reseller"}
    return for_trade or functions == {"leaseout"} or bool(node.get("leaselength"))


def is_by_measure(node: GraphNode, graph: Graph) -> bool:
    """Whether a price is for a weight, a length, a time or several pieces, and not for one."""
    quantity = graph.node(node.get("referencequantity"))
    if "valuereference" in quantity:
        return False  # The quantity is what the item holds, and the reference is only what it is compared by.
    if not _AT_MOST_ONE.fullmatch(text_of(quantity.get("value")) or ""):
        return True
    units = [text_of(holder.get("unitcode") or holder.get("unittext")) for holder in (quantity, node)]
    return any(unit and not _PIECE.fullmatch(unit.lower().rstrip(".")) for unit in units)


class Period(NamedTuple):
    """The first and last moments at which an offer or a price holds."""

    start: datetime
    end: datetime

    @classmethod
    def of(cls, node: GraphNode) -> "Period":
        """A date that cannot be read sets no limit."""
        ends = [_moment(node.get(name), _ALL_DAY) for name in ("validthrough", "pricevaliduntil")]
        return cls(_moment(node.get("validfrom"), timedelta()) or _EARLIEST, min(filter(None, ends), default=_LATEST))

    @property
    def is_limited(self) -> bool:
        return self != (_EARLIEST, _LATEST)

    def has_begun(self, page: Page) -> bool:
        return self.start == _EARLIEST or self.start <= page.fetched_at

    def holds(self, page: Page) -> bool:
        return self.has_begun(page) and (self.end == _LATEST or page.fetched_at <= self.end)


def in_force(nodes: list[GraphNode], page: Page) -> list[GraphNode]:
    """Those that held when the page was captured; if none did, those that ended last, since shops let dates go stale.

    The capture's time is asked for only where it decides, since such a page must be read again on each day.
    """
    begun = [(node, period) for node in nodes if (period := Period.of(node)).has_begun(page)]
    if len({period for _, period in begun}) <= 1:
        return [node for node, _ in begun]
    holding = [(node, period) for node, period in begun if period.holds(page)]
    if not holding:
        last_end = max(period.end for _, period in begun)
        return [node for node, period in begun if period.end == last_end]
    sellers = {text_of(node.get("seller")) for node, _ in holding}
    if len(sellers) == 1 and all(period.end == _LATEST for _, period in holding):
        # A price with no end holds until the seller's next one begins.
        last_start = max(period.start for _, period in holding)
        return [node for node, period in holding if period.start == last_start]
    return [node for node, _ in holding]


def _moment(value: object, into_day: timedelta) -> datetime | None:
    """A time, or one so far into a bare date. Without a zone, either is in UTC."""
    text = text_of(value)
    if not text:
        return None
    day = _DAY.fullmatch(text)
    try:
        if day:
            return read_time(f"{day[1]}T00:00{day[2] or ''}", None, None) + into_day
        moment = read_time(text, None, None)
        return moment if ":" in text else moment + into_day
    except (ValueError, OverflowError):
        return None
