"""Rows from schema.org products, whether they were written as JSON-LD or as microdata."""

from scrapeledger.page.product.fields import Fields, first, text_of
from scrapeledger.page.product.found import Found, Row, best_offer, filled, is_priced, row_of, shared_part, value_in
from scrapeledger.page.product.graph import Graph, Node, listed, term, types
from scrapeledger.page.product.identity import Identity

_GTINS = ("gtin13", "gtin", "gtin12", "gtin14", "gtin8", "isbn")
_LIST_PRICES = frozenset({"listprice", "strikethroughprice", "msrp", "srp", "regularprice"})
_OWN_PRICES = frozenset({"", "saleprice"})
_CHARGES = frozenset({"deliverychargespecification", "paymentchargespecification"})
_NOT_NEW = frozenset({"usedcondition", "refurbishedcondition", "damagedcondition"})


class SchemaOrg:
    def __init__(self, graph: Graph, page: Identity, read: Fields) -> None:
        self._graph = graph
        self._page = page
        self._read = read

    def rows(self) -> list[Row]:
        products = self._graph.own_products(self._page)
        variants = [node for product in products for node in self._variants(product)]
        sold = variants or [node for node in products if node.get("offers")] or products[:1]
        common: Row = {}
        for product in products:
            common = self._details(product) | common
        rows = [row for node in sold for row in self._offered(node, is_variant=bool(variants))]
        if variants and not any(map(is_priced, rows)):
            # A group's offer stands for its variants only if it has one price for them all.
            offers = [offer for node in products for offer in self._graph.nodes(node.get("offers"))]
            if len(offers) == 1 and "price" in offers[0]:
                rows = [filled(row, self._price(offers[0])) for row in rows]
        if not variants:
            # Where two templates describe one product, one of them often leaves the SKU out.
            named = [row for row in rows if "sku" in row]
            if not named:
                return [common | row for row in rows]
            rows = [filled(named[0], best_offer(rows))] if len(named) == 1 else named
        common = shared_part(common)
        return [common | row for row in rows]

    def _variants(self, product: Node) -> list[Node]:
        """Leaves out those that are only links to other pages."""
        return [node for node in self._graph.nodes(product.get("hasvariant")) if "offers" in node or "sku" in node]

    def _offered(self, product: Node, *, is_variant: bool) -> list[Row]:
        """A row for each SKU among a product's offers."""
        details = self._details(product)
        by_sku: dict[str | None, list[Node]] = {}
        for offer in self._offers(product):
            by_sku.setdefault(self._sku(offer), []).append(offer)
        if len(by_sku) > 1 and None in by_sku:
            unnamed = by_sku.pop(None)
            if own := text_of(product.get("sku")):
                by_sku.setdefault(own, unnamed)
        rows = []
        for sku, offers in by_sku.items():
            is_itself = sku in (None, value_in(details, "sku")) or ("sku" not in details and len(by_sku) == 1)
            inherited = details if is_itself else shared_part(details)
            rows.append(inherited | best_offer(self._offer(offer, sku) for offer in self._comparable(offers)))
        rows = rows or [details]
        return [self._keyed(row, product) for row in rows] if is_variant else rows

    def _keyed(self, row: Row, variant: Node) -> Row:
        """Gives a variant that has no SKU something else to be told apart by."""
        if "sku" in row:
            return row
        url = value_in(row, "product_url")
        if not url or url == self._page.canonical:
            traits = "/".join(filter(None, (text_of(variant.get(name)) for name in ("color", "size"))))
            mark = value_in(row, "gtin") or text_of(variant.get("mpn")) or traits or value_in(row, "title")
            url = f"{self._page.canonical}#{mark}" if mark else self._page.canonical
        return row | {"source_id": Found(url, self._read.branch)}

    def _sku(self, offer: Node) -> str | None:
        return text_of(offer.get("sku") or self._graph.node(offer.get("itemoffered")).get("sku"))

    def _offers(self, product: Node) -> list[Node]:
        offers = []
        for offer in self._graph.nodes(product.get("offers")):
            inherited = {name: offer[name] for name in ("pricecurrency", "availability") if name in offer}
            inner = [inherited | each for each in self._graph.nodes(offer.get("offers"))]
            offers += [each for each in inner if "price" in each or "pricespecification" in each] or [offer]
        return offers or ([product] if "price" in product else [])

    def _comparable(self, offers: list[Node]) -> list[Node]:
        """The offers of one new item to anyone, in one currency, as far as there are such."""
        if len(offers) == 1:
            return offers
        offers = [offer for offer in offers if "lowprice" not in offer and is_priced(self._price(offer))] or offers
        offers = [offer for offer in offers if term(first(offer.get("itemcondition"))) not in _NOT_NEW] or offers
        offers = [offer for offer in offers if not self._is_conditional(offer)] or offers
        codes = [str(value_in(self._price(offer), "currency") or "~") for offer in offers]
        meta = self._page.scan.meta
        shown = meta.get("product:price:currency") or meta.get("og:price:currency")
        wanted = shown if shown in codes else min(codes)
        return [offer for offer, code in zip(offers, codes, strict=True) if code == wanted]

    def _is_conditional(self, node: Node) -> bool:
        """Whether a price is only for members, for bulk orders or by instalment."""
        least = text_of(self._graph.node(node.get("eligiblequantity")).get("minvalue"))
        return least not in (None, "0", "1") or "validformembertier" in node or "billingduration" in node

    def _offer(self, offer: Node, sku: str | None) -> Row:
        read = self._read
        own = row_of(sku=read.text(sku), gtin=read.gtin(*map(offer.get, _GTINS)))
        if sku and (url := self._page.address(offer.get("url"))):
            own["product_url"] = Found(url, read.branch)
        return self._price(offer) | read.stock(offer.get("availability")) | own

    def _price(self, offer: Node) -> Row:
        parts = [part for part in self._graph.nodes(offer.get("pricespecification")) if not types(part) & _CHARGES]
        parts = [part for part in parts if not self._is_conditional(part)]
        own = [part for part in parts if term(part.get("pricetype")) in _OWN_PRICES]
        former = [part for part in parts if term(part.get("pricetype")) in _LIST_PRICES]
        # A price by the kilo or without tax counts only where there is no other.
        own = [part for part in own if "referencequantity" not in part] or own
        own = [part for part in own if part.get("valueaddedtaxincluded") not in (False, "false")] or own
        currency = next((node["pricecurrency"] for node in (offer, *own, *former) if node.get("pricecurrency")), None)
        was = former[0].get("price") if former else None
        for holders in ([offer], own, [part for part in former if term(part["pricetype"]) != "strikethroughprice"]):
            prices = [price for holder in holders for price in listed(holder.get("price")) if text_of(price)]
            if prices:
                return best_offer(self._read.prices(price, was, currency) for price in prices)
        lowest = self._read._replace(branch=f"{self._read.branch}-lowest")
        return lowest.prices(offer.get("lowprice"), was, currency) | self._read.prices(None, None, currency)

    def _details(self, product: Node) -> Row:
        read, node = self._read, self._graph.node
        rating = node(product.get("aggregaterating"))
        score = read.number(rating.get("ratingvalue"))
        image = node(product.get("image"))
        maker = product.get("brand") or product.get("manufacturer")
        return row_of(
            title=read.text(product.get("name")),
            sku=read.text(product.get("sku")),
            gtin=read.gtin(*map(product.get, _GTINS)),
            brand=read.text(node(maker) or maker),
            category=read.text(product.get("category")),
            description=read.text(product.get("description")),
            rating=score if score and score.value != 0 else None,
            review_count=read.number(rating.get("reviewcount") or rating.get("ratingcount"), whole=True),
            image_url=read.text(self._page.link(image.get("url") or image.get("contenturl") or product.get("image"))),
            product_url=read.text(self._page.address(product.get("url"))),
        )
