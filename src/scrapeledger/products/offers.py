"""Offers in schema.org markup: their conditions, and what an ordinary buyer would pay for one new item that day."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from scrapeledger.formats.dates import read_time
from scrapeledger.page.page import Page
from scrapeledger.products.graph import Graph, GraphNode, listed, term, types
from scrapeledger.products.identity import Identity
from scrapeledger.products.values import (
    ON_OTHER_TERMS,
    FoundValue,
    ProductValues,
    ValueReader,
    best_offer,
    is_priced,
    one_of,
    row_of,
    text_of,
    value_in,
)

_USUAL_PRICES = frozenset({"listprice", "regularprice"})
_FORMER_PRICES = ("strikethroughprice", "regularprice", "listprice", "msrp", "srp")
_OWN_PRICES = frozenset({"", "saleprice"})
_CHARGES = frozenset({"deliverychargespecification", "paymentchargespecification"})
_STATEMENTS = frozenset({"price", "pricespecification", "availability"})
_MEASURES = frozenset({"referencequantity", "unitcode", "unittext"})
_INHERITED = ("pricecurrency", "availability", "itemcondition")
_NOT_NEW = ("used", "refurbished", "damaged")
_SECOND_HAND = re.compile(
    r"\b(?:used|second.?hand|pre.?(?:owned|loved)|refurb\w*|renewed|reconditioned|open.box|antiquari\w+"
    r"|gebraucht\w*|generalüberholt|d.occasion|reconditionné\w*|segunda mano|reacondicionad\w+|usat[oi]|tweedehands)\b",
    re.IGNORECASE,
)
_NEW = re.compile(r"\b(?:new|neu|neuf|nuevo|nuovo|nieuw)\b\W*(?:and|or|und|et|y|e|en)?\W*$", re.IGNORECASE)
_ONE_OF_A_KIND = frozenset({"individualproduct", "vehicle", "car", "motorcycle"})
_CONDITIONS = ("validformembertier", "billingduration", "pricecomponenttype")
_AT_MOST_ONE = re.compile(r"0*[01]?(?:[.,]0*)?|0[.,]\d+")
_PIECE = re.compile(r"c62|h87|ea|nar|pce|each|item|unit|piece|pièce|pcs?|st(?:k|ück|uk)?|pk|pack|set|pr|pair|1")
_DAY = re.compile(r"(\d{4}-?\d\d-?\d\d)(Z|[-+]\d\d:?\d\d)?")
_ALL_DAY = timedelta(days=1, microseconds=-1)
_EARLIEST = datetime.min.replace(tzinfo=UTC)
_LATEST = datetime.max.replace(tzinfo=UTC)


class Offers:
    """Finds a product's offers, chooses among them, and reads their prices."""

    def __init__(self, graph: Graph, identity: Identity, read: ValueReader) -> None:
        self._graph = graph
        self._identity = identity
        self._read = read
        meta = identity.scan.meta
        self._shown_currency = meta.get("product:price:currency") or meta.get("og:price:currency")

    def of(self, product: GraphNode) -> list[GraphNode]:
        """A product's offers, with those inside an aggregate offer in place of it."""
        offers = []
        for offer in self._graph.nodes(product.get("offers")):
            inherited = {name: offer[name] for name in _INHERITED if name in offer}
            inner = [inherited | each for each in self._graph.nodes(offer.get("offers"))]
            offers += [each for each in inner if "price" in each or "pricespecification" in each] or [offer]
        if not offers and "price" in product:
            return [product]
        return offers

    def comparable(self, offers: list[GraphNode]) -> list[GraphNode]:
        """The current offers of one new item to any buyer, in one currency. A filter that leaves none is skipped."""
        if len(offers) == 1:
            return offers
        offers = _preferred(
            self._without_alternatives(offers),
            lambda offer: "lowprice" in offer or bool(offer.keys() & _STATEMENTS),
            lambda offer: not self._is_used(offer),
            self._is_for_one,
            lambda offer: not is_for_trade_or_rent(offer),
            lambda offer: "lowprice" not in offer,
            lambda offer: is_priced(self._stated(offer)),
        )
        codes = [str(value_in(self._stated(offer), "currency") or "") for offer in offers]
        wanted = self._main_currency(codes)
        offers = [offer for offer, code in zip(offers, codes, strict=True) if code == wanted]
        page = self._identity.page
        # An offer may leave its dates to its specifications.
        offers = _preferred(offers, lambda offer: not self._has_only_lapsed_parts(offer))
        return in_force(offers, page) or offers

    def price(self, offer: GraphNode, *, may_be_used: bool = False) -> ProductValues:
        """An offer's price, list price and currency. The price is unreadable if it is not that of one new item."""
        row = self._stated(offer)
        if not is_priced(row):
            return row
        currency = row_of(currency=row.get("currency"))
        if not self._is_for_one(offer) or (self._is_used(offer) and not may_be_used):
            withheld = FoundValue(None, self._read.branch, str(value_in(row, "price_cents")), ON_OTHER_TERMS)
            return currency | {"price_cents": withheld}
        if not Period.of(offer).has_begun(self._identity.page):
            return currency
        return row

    def _stated(self, offer: GraphNode) -> ProductValues:
        """The price that an offer states, whatever the offer's own terms are."""
        parts = self._parts(offer)
        currency = _currency(offer) or self._main_currency([_currency(part) for part in parts])
        parts = [part for part in parts if _currency(part) in ("", currency)]
        if not parts and isinstance(offer.get("price"), str) and text_of(offer["price"]):
            return self._read.prices(offer["price"], None, currency)
        was = self._former_price(parts)
        own = self._own_parts(parts)
        sale = [part for part in own if self._beats(part, offer)]
        if sale and not was:
            was = offer.get("price")
        for holders in (sale, [offer], own, _typed(parts, _USUAL_PRICES)):
            prices = [price for holder in holders for price in listed(holder.get("price")) if text_of(price)]
            if prices:
                return best_offer(self._read.prices(price, was, currency) for price in prices)
        lowest = self._read._replace(branch=f"{self._read.branch}-lowest")
        return lowest.prices(offer.get("lowprice"), was, currency) | self._read.prices(None, None, currency)

    def _parts(self, offer: GraphNode) -> list[GraphNode]:
        """The offer's specifications of the price of one item."""
        parts = self._graph.nodes(offer.get("pricespecification")) + self._graph.nodes(offer.get("price"))
        return [
            part
            for part in parts
            if not types(part) & _CHARGES and self._is_for_one(part) and not is_for_trade_or_rent(part)
        ]

    def _own_parts(self, parts: list[GraphNode]) -> list[GraphNode]:
        """The specifications that give the current selling price. After a sale, that is the usual price."""
        own = _preferred(_typed(parts, _OWN_PRICES), _has_tax)
        current = in_force(own + _typed(parts, _USUAL_PRICES), self._identity.page)
        return _preferred(_typed(current, _OWN_PRICES), lambda part: not part.keys() & _MEASURES)

    def _former_price(self, parts: list[GraphNode]) -> object:
        for kind in _FORMER_PRICES:
            holders = in_force(_typed(parts, frozenset({kind})), self._identity.page)
            if holders:
                return one_of([holder.get("price") for holder in holders])
        return None

    def _beats(self, part: GraphNode, offer: GraphNode) -> bool:
        """Whether a specification is a current sale: one that is named so, or a lower price for a limited time."""
        if "price" not in offer or not _has_tax(part):
            return False
        period = Period.of(part)
        if _kind(part) == "saleprice":
            return period.holds(self._identity.page)
        if not period.is_limited:
            return False
        price, usual = (value_in(self._read.prices(node.get("price")), "price_cents") for node in (part, offer))
        is_lower = isinstance(price, Decimal) and isinstance(usual, Decimal) and price < usual
        return is_lower and period.holds(self._identity.page)

    def _has_only_lapsed_parts(self, offer: GraphNode) -> bool:
        parts = self._parts(offer)
        return bool(parts) and not any(Period.of(part).holds(self._identity.page) for part in parts)

    def _without_alternatives(self, offers: list[GraphNode]) -> list[GraphNode]:
        """Where the page's own offers are sold out, one that leads to another page is for something else."""
        own = []
        for offer in offers:
            url = self._identity.address(offer.get("url") or self._graph.node(offer.get("itemoffered")).get("url"))
            if not url or self._identity.is_here(url):
                own.append(offer)
        if own and all(value_in(self._read.stock(offer.get("availability")), "in_stock") is False for offer in own):
            return own
        return offers

    def _is_used(self, offer: GraphNode) -> bool:
        return is_used(offer) or is_used(self._graph.node(offer.get("itemoffered")))

    def _is_for_one(self, node: GraphNode) -> bool:
        return not is_conditional(node, self._graph) and not is_by_measure(node, self._graph)

    def _main_currency(self, codes: list[str]) -> str:
        """The page's currency, or else the first by alphabet. Their order is no guide, since sites shuffle offers."""
        shown = self._shown_currency
        return shown if shown and shown in codes else min(filter(None, codes), default="")


def _preferred(nodes: list[GraphNode], *tests: Callable[[GraphNode], bool]) -> list[GraphNode]:
    """Narrows by each test in turn, unless no node passes it."""
    for test in tests:
        if len(nodes) > 1:
            nodes = list(filter(test, nodes)) or nodes
    return nodes


def _kind(part: GraphNode) -> str:
    return term(one_of(part.get("pricetype")))


def _typed(parts: list[GraphNode], kinds: frozenset[str]) -> list[GraphNode]:
    return [part for part in parts if _kind(part) in kinds]


def _currency(node: GraphNode) -> str:
    return (text_of(node.get("pricecurrency")) or "").upper()


def _has_tax(part: GraphNode) -> bool:
    return str(one_of(part.get("valueaddedtaxincluded"))).lower() != "false"


def is_used(node: GraphNode) -> bool:
    """Whether an offer or a product is said to be used, refurbished or damaged, and not also new."""
    conditions = [term(value) or term(text_of(value)) for value in listed(node.get("itemcondition"))]
    return bool(conditions) and all(condition.startswith(_NOT_NEW) for condition in conditions)


def is_second_hand_item(product: GraphNode, titles: list[str]) -> bool:
    """Whether the page is about a used item, so that a used price is the right one to read."""
    if is_used(product) or types(product) & _ONE_OF_A_KIND:
        return True
    offer = product.get("offers")
    # A template with room for one offer is a single listing. In a list of offers, the new one may come and go.
    if isinstance(offer, dict) and "price" in offer and ("seller" in offer or "book" in types(product)):
        return True
    return any(map(_says_second_hand, [text_of(product.get("name")) or "", *titles]))


@lru_cache(maxsize=16)
def _says_second_hand(title: str) -> bool:
    word = _SECOND_HAND.search(title)
    return word is not None and not _NEW.search(title, 0, word.start())


def is_conditional(node: GraphNode, graph: Graph) -> bool:
    """Whether a price is only for members or bulk orders, or is an instalment or a subscription."""
    if any(node.get(name) for name in _CONDITIONS):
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
    """The nodes that were valid at capture time, or else those that ended last, since shops leave old dates in.

    The capture's time is read only when it matters, since that stops the page's rows from being reused.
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
    """A time, or a bare date plus `into_day`. Without a zone, it is in UTC."""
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
