"""Rows from schema.org products, whether they were written as JSON-LD, microdata or RDFa."""

from collections import ChainMap
from collections.abc import Callable

from scrapeledger.products.graph import Graph, GraphNode, listed, term, types
from scrapeledger.products.identity import Identity
from scrapeledger.products.values import (
    FoundValue,
    ProductValues,
    ValueReader,
    best_offer,
    filled,
    first,
    is_priced,
    row_of,
    shared_part,
    sku_of,
    text_of,
    value_in,
)

_USUAL_PRICES = frozenset({"listprice", "regularprice"})
_FORMER_PRICES = _USUAL_PRICES | {"strikethroughprice", "msrp", "srp"}
_OWN_PRICES = frozenset({"", "saleprice"})
_CHARGES = frozenset({"deliverychargespecification", "paymentchargespecification"})
_NOT_NEW = ("used", "refurbished", "damaged")
_STATEMENTS = frozenset({"price", "pricespecification", "availability"})
_TERMS = frozenset({"validformembertier", "billingduration", "pricecomponenttype", "leaselength"})
_BY_MEASURE = frozenset({"referencequantity", "unitcode", "unittext"})
_DATES = frozenset({"validfrom", "validthrough"})

_GTINS = ("gtin13", "gtin", "gtin12", "gtin14", "gtin8", "isbn")


class SchemaOrg:
    """Reads the page's own product out of one graph."""

    def __init__(self, graph: Graph, identity: Identity, read: ValueReader) -> None:
        self._graph = graph
        self._identity = identity
        self._read = read
        self._offers = _Offers(graph, identity, read)

    def rows(self) -> list[ProductValues]:
        """A row for each variant, or for each SKU that is on offer."""
        products = self._graph.own_products(self._identity)
        variants = [node for product in products for node in self._variants(product)]
        sold = variants or self._sold(products) or products[:1]
        common: ProductValues = {}
        for product in products:
            common = self._details(product) | common
        rows = [row for node in sold for row in self._offered(node, is_variant=bool(variants))]
        if variants and not any(map(is_priced, rows)):
            # A group's offer stands for its variants only if it has one price for them all.
            offers = [offer for node in products for offer in self._graph.nodes(node.get("offers"))]
            if len(offers) == 1 and "price" in offers[0]:
                rows = [filled(row, self._offers.price(offers[0])) for row in rows]
        if not variants:
            # Where two templates describe one product, one of them often leaves the SKU out.
            named = [row for row in rows if "sku" in row]
            if not named:
                return [common | row for row in rows]
            rows = [filled(named[0], best_offer(rows))] if len(named) == 1 else named
        common = shared_part(common)
        return [common | row for row in rows]

    def _variants(self, product: GraphNode) -> list[GraphNode]:
        """Leaves out those that are only links to other pages."""
        variants = [node for node in self._graph.nodes(product.get("hasvariant")) if "offers" in node or "sku" in node]
        return variants or [node for node in self._graph.nodes(product.get("model")) if "offers" in node]

    def _sold(self, products: list[GraphNode]) -> list[GraphNode]:
        """One node for each SKU that is on offer. A group gives way to its members."""
        offered = [node for node in products if node.get("offers")]
        by_sku: dict[str | None, list[GraphNode]] = {}
        for node in [node for node in offered if "productgroup" not in types(node)] or offered:
            by_sku.setdefault(sku_of(node.get("sku")), []).append(node)
        return list(map(self._pooled, by_sku.values()))

    def _pooled(self, copies: list[GraphNode]) -> GraphNode:
        """The offers of all blocks about one product. A review widget's copy of the price is often stale."""
        if len(copies) == 1:
            return copies[0]
        offers = [offer for node in copies for offer in self._offers.of(node)]
        plain = [offer for node in copies if "aggregaterating" not in node for offer in self._offers.of(node)]
        if len(set(map(self._sku, offers))) == 1 and any(text_of(offer.get("price")) for offer in plain):
            offers = plain
        return dict(ChainMap({"offers": offers}, *sorted(copies, key=self._precedence)))

    def _precedence(self, product: GraphNode) -> tuple[bool, str, str]:
        """The block with this page's URL comes first. The order on the page never decides, since sites shuffle it."""
        url = self._identity.address(product.get("url")) or ""
        return not (url and self._identity.is_requested(url)), url, repr(self._read.gtin(*map(product.get, _GTINS)))

    def _offered(self, product: GraphNode, *, is_variant: bool) -> list[ProductValues]:
        """A row for each SKU among a product's offers."""
        details = self._details(product)
        by_sku: dict[str | None, list[GraphNode]] = {}
        for offer in self._offers.of(product):
            by_sku.setdefault(self._sku(offer), []).append(offer)
        if len(by_sku) > 1 and None in by_sku:
            unnamed = by_sku.pop(None)
            if own := sku_of(product.get("sku")):
                by_sku.setdefault(own, unnamed)
        rows = []
        for sku, offers in by_sku.items():
            is_itself = sku in (None, value_in(details, "sku")) or ("sku" not in details and len(by_sku) == 1)
            inherited = details if is_itself else shared_part(details)
            rows.append(inherited | best_offer(self._offer(offer, sku) for offer in self._offers.comparable(offers)))
        rows = rows or [details]
        return [self._keyed(row, product) for row in rows] if is_variant else rows

    def _keyed(self, row: ProductValues, variant: GraphNode) -> ProductValues:
        """Gives a variant something to be told apart by, in case it has no SKU or shares one."""
        here = self._identity.canonical
        traits = "/".join(filter(None, (text_of(variant.get(name)) for name in ("color", "size"))))
        if "sku" in row:
            if not traits:
                return row
            return row | row_of(source_id=self._read.text(f"{here}#{traits}"))
        url = value_in(row, "product_url") or here
        mark = value_in(row, "gtin") or text_of(variant.get("mpn")) or traits
        if url == here and mark:
            url = f"{here}#{mark}"
        if url == here:
            offered = (self._identity.address(offer.get("url")) for offer in self._offers.of(variant))
            url = min(filter(None, offered), default=here)
        if url == here and "title" in row:
            url = f"{here}#{row['title'].value}"
        return row | {"source_id": FoundValue(url, self._read.branch)}

    def _sku(self, offer: GraphNode) -> str | None:
        return sku_of(offer.get("sku") or self._graph.node(offer.get("itemoffered")).get("sku"))

    def _offer(self, offer: GraphNode, sku: str | None) -> ProductValues:
        read = self._read
        own = row_of(sku=read.text(sku), gtin=read.gtin(*map(offer.get, _GTINS)))
        if sku and (url := self._identity.address(offer.get("url"))):
            own["product_url"] = FoundValue(url, read.branch)
        return self._offers.price(offer) | read.stock(offer.get("availability")) | own

    def _details(self, product: GraphNode) -> ProductValues:
        """All that a product says of itself apart from its offers."""
        read = self._read
        node = self._graph.node
        rating = node(product.get("aggregaterating"))
        score = read.number(rating.get("ratingvalue"))
        image = node(product.get("image"))
        maker = product.get("brand") or product.get("manufacturer")
        return row_of(
            title=read.text(product.get("name")),
            sku=read.text(sku_of(product.get("sku"))),
            gtin=read.gtin(*map(product.get, _GTINS)),
            brand=read.text(node(maker) or maker),
            category=read.text(product.get("category")),
            description=read.text(product.get("description")),
            rating=score if score and score.value != 0 else None,
            review_count=read.number(rating.get("reviewcount") or rating.get("ratingcount"), whole=True),
            image_url=read.text(
                self._identity.link(image.get("url") or image.get("contenturl") or product.get("image"))
            ),
            product_url=read.text(self._identity.address(product.get("url"))),
        )


class _Offers:
    """Finds a product's offers, and the price that an ordinary buyer would pay in each."""

    def __init__(self, graph: Graph, identity: Identity, read: ValueReader) -> None:
        self._graph = graph
        self._read = read
        meta = identity.scan.meta
        self._shown_currency = meta.get("product:price:currency") or meta.get("og:price:currency")

    def of(self, product: GraphNode) -> list[GraphNode]:
        """A product's offers, with those inside an aggregate offer in place of it."""
        offers = []
        for offer in self._graph.nodes(product.get("offers")):
            inherited = {name: offer[name] for name in ("pricecurrency", "availability") if name in offer}
            inner = [inherited | each for each in self._graph.nodes(offer.get("offers"))]
            offers += [each for each in inner if "price" in each or "pricespecification" in each] or [offer]
        if not offers and "price" in product:
            return [product]
        return offers

    def comparable(self, offers: list[GraphNode]) -> list[GraphNode]:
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

    def price(self, offer: GraphNode) -> ProductValues:
        """An offer's price, list price and currency."""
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

    def _is_conditional(self, node: GraphNode) -> bool:
        """Whether a price is only for members, the trade or bulk orders, or is an instalment or a rent."""
        least = text_of(self._graph.node(node.get("eligiblequantity")).get("minvalue"))
        return (
            least not in (None, "0", "1")
            or any(node.get(name) for name in _TERMS)
            or term(first(node.get("eligiblecustomertype"))) in ("business", "reseller")
            or term(first(node.get("businessfunction"))) == "leaseout"
        )


def _preferred(nodes: list[GraphNode], *tests: Callable[[GraphNode], bool]) -> list[GraphNode]:
    """Narrows by each test in turn, unless no node passes it."""
    for test in tests:
        nodes = list(filter(test, nodes)) or nodes
    return nodes


def _typed(parts: list[GraphNode], kinds: frozenset[str]) -> list[GraphNode]:
    return [part for part in parts if term(first(part.get("pricetype"))) in kinds]


def _currency(node: GraphNode) -> str:
    return (text_of(node.get("pricecurrency")) or "").upper()


def _has_tax(part: GraphNode) -> bool:
    return str(first(part.get("valueaddedtaxincluded"))).lower() != "false"


def _is_plain_sale(part: GraphNode) -> bool:
    """Such a price beats the offer's own. One with dates may be over, or yet to come."""
    is_sale = term(first(part.get("pricetype"))) == "saleprice"
    return is_sale and _has_tax(part) and not part.keys() & (_BY_MEASURE | _DATES)
