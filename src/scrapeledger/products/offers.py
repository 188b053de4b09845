"""A product's offers in schema.org markup, and what an ordinary buyer would pay for one new item on that day."""

from collections.abc import Callable
from decimal import Decimal

from scrapeledger.products.graph import Graph, GraphNode, listed, term, types
from scrapeledger.products.identity import Identity
from scrapeledger.products.terms import Period, in_force, is_by_measure, is_conditional, is_for_trade_or_rent, is_used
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
        """That day's offers of one new item to anyone, in one currency, as far as there are such."""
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
        """Those that give that day's selling price. When a sale is over, the usual price is left."""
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
        """Whether a specification is a sale that is on: one that is so named, or a lower price for a time."""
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
        """Never the first listed, since sites shuffle their offers."""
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
