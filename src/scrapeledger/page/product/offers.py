"""Which of a product's schema.org offers and prices is the one that anyone pays for one new item."""

from collections.abc import Callable

from scrapeledger.page.product.fields import Fields, first, text_of
from scrapeledger.page.product.found import Row, best_offer, is_priced, value_in
from scrapeledger.page.product.graph import Graph, Node, listed, term, types
from scrapeledger.page.product.identity import Identity

_USUAL_PRICES = frozenset({"listprice", "regularprice"})
_FORMER_PRICES = _USUAL_PRICES | {"strikethroughprice", "msrp", "srp"}
_OWN_PRICES = frozenset({"", "saleprice"})
_CHARGES = frozenset({"deliverychargespecification", "paymentchargespecification"})
_NOT_NEW = ("used", "refurbished", "damaged")
_STATEMENTS = frozenset({"price", "pricespecification", "availability"})
_TERMS = frozenset({"validformembertier", "billingduration", "pricecomponenttype", "leaselength"})
_BY_MEASURE = frozenset({"referencequantity", "unitcode", "unittext"})
_DATES = frozenset({"validfrom", "validthrough"})


class Offers:
    def __init__(self, graph: Graph, page: Identity, read: Fields) -> None:
        self._graph = graph
        self._read = read
        meta = page.scan.meta
        self._shown_currency = meta.get("product:price:currency") or meta.get("og:price:currency")

    def of(self, product: Node) -> list[Node]:
        offers = []
        for offer in self._graph.nodes(product.get("offers")):
            inherited = {name: offer[name] for name in ("pricecurrency", "availability") if name in offer}
            inner = [inherited | each for each in self._graph.nodes(offer.get("offers"))]
            offers += [each for each in inner if "price" in each or "pricespecification" in each] or [offer]
        return offers or ([product] if "price" in product else [])

    def comparable(self, offers: list[Node]) -> list[Node]:
        """The offers of one new item to anyone, in one currency, as far as there are such."""
        if len(offers) == 1:
            return offers
        offers = _preferred(
            offers,
            lambda offer: "lowprice" not in offer and bool(offer.keys() & _STATEMENTS),
            lambda offer: not term(first(offer.get("itemcondition"))).startswith(_NOT_NEW),
            lambda offer: not self._is_conditional(offer),
            lambda offer: is_priced(self.price(offer)),
        )
        codes = [str(value_in(self.price(offer), "currency") or "") for offer in offers]
        wanted = self._main_currency(codes)
        return [offer for offer, code in zip(offers, codes, strict=True) if code == wanted]

    def price(self, offer: Node) -> Row:
        parts = self._graph.nodes(offer.get("pricespecification")) + self._graph.nodes(offer.get("price"))
        parts = [part for part in parts if not types(part) & _CHARGES and not self._is_conditional(part)]
        currency = _currency(offer) or self._main_currency([_currency(part) for part in parts])
        parts = [part for part in parts if _currency(part) in ("", currency)]
        # A price by the kilo or without tax counts only where there is no other.
        own = _preferred(_typed(parts, _OWN_PRICES), lambda part: not part.keys() & _BY_MEASURE, _has_tax)
        was = next((holder.get("price") for holder in _typed(parts, _FORMER_PRICES)), None)
        sale = list(filter(_is_plain_sale, own))
        if sale and not was:
            was = offer.get("price")
        for holders in (sale, [offer], own, _typed(parts, _USUAL_PRICES)):
            prices = [price for holder in holders for price in listed(holder.get("price")) if text_of(price)]
            if prices:
                return best_offer(self._read.prices(price, was, currency) for price in prices)
        lowest = self._read._replace(branch=f"{self._read.branch}-lowest")
        return lowest.prices(offer.get("lowprice"), was, currency) | self._read.prices(None, None, currency)

    def _main_currency(self, codes: list[str]) -> str:
        """Never the first listed, since sites shuffle their offers."""
        shown = self._shown_currency
        return shown if shown and shown in codes else min(filter(None, codes), default="")

    def _is_conditional(self, node: Node) -> bool:
        """Whether a price is only for members, the trade or bulk orders, or is an instalment or a rent."""
        least = text_of(self._graph.node(node.get("eligiblequantity")).get("minvalue"))
        return (
            least not in (None, "0", "1")
            or any(node.get(name) for name in _TERMS)
            or term(first(node.get("eligiblecustomertype"))) in ("business", "reseller")
            or term(first(node.get("businessfunction"))) == "leaseout"
        )


def _preferred(nodes: list[Node], *tests: Callable[[Node], bool]) -> list[Node]:
    """Narrows by each test in turn, unless no node passes it."""
    for test in tests:
        nodes = list(filter(test, nodes)) or nodes
    return nodes


def _typed(parts: list[Node], kinds: frozenset[str]) -> list[Node]:
    return [part for part in parts if term(first(part.get("pricetype"))) in kinds]


def _currency(node: Node) -> str:
    return (text_of(node.get("pricecurrency")) or "").upper()


def _has_tax(part: Node) -> bool:
    return str(first(part.get("valueaddedtaxincluded"))).lower() != "false"


def _is_plain_sale(part: Node) -> bool:
    """Such a price beats the offer's own. One with dates may be over, or yet to come."""
    is_sale = term(first(part.get("pricetype"))) == "saleprice"
    return is_sale and _has_tax(part) and not part.keys() & (_BY_MEASURE | _DATES)
