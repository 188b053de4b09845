"""Rows from schema.org products, whether they were written as JSON-LD, microdata or RDFa."""

from collections import ChainMap

from scrapeledger.products.graph import Graph, GraphNode, types
from scrapeledger.products.identity import Identity
from scrapeledger.products.offers import Offers, is_second_hand_item, is_used
from scrapeledger.products.values import (
    FoundValue,
    ProductValues,
    ValueReader,
    best_offer,
    filled,
    is_priced,
    row_of,
    shared_part,
    sku_of,
    text_of,
    value_in,
)

_GTINS = ("gtin13", "gtin", "gtin12", "gtin14", "gtin8", "isbn")


class SchemaOrg:
    """Reads a product out of one graph."""

    def __init__(self, graph: Graph, identity: Identity, read: ValueReader) -> None:
        self._graph = graph
        self._identity = identity
        self._read = read
        self._offers = Offers(graph, identity, read)

    def rows(self, products: list[GraphNode]) -> list[ProductValues]:
        """A row for each variant of the product that these nodes describe, or for each SKU that is on offer."""
        products = _new_before_used(products)
        if len(products) > 1:
            products.sort(key=self._precedence)
        variants = _new_before_used([node for product in products for node in self._variants(product)])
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
        """A product's variants, without those that are only links to other pages."""
        variants = [node for node in self._graph.nodes(product.get("hasvariant")) if "offers" in node or "sku" in node]
        return variants or [node for node in self._graph.nodes(product.get("model")) if "offers" in node]

    def _sold(self, products: list[GraphNode]) -> list[GraphNode]:
        """One node for each SKU that is on offer. A group counts only if none of its members does."""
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
        return dict(ChainMap({"offers": offers}, *copies))

    def _precedence(self, product: GraphNode) -> tuple[bool, int, str]:
        """A sort key that puts this page's URL first. The order on the page is ignored, since sites shuffle it."""
        url = self._identity.address(product.get("url")) or ""
        details = self._details(product)
        return not (url and self._identity.is_requested(url)), -len(details), repr(details)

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
            # A used copy with a SKU of its own is an item of its own.
            may_be_used = not is_itself or is_second_hand_item(product, self._identity.titles)
            chosen = self._offers.comparable(offers)
            rows.append(inherited | best_offer(self._offer(offer, sku, may_be_used=may_be_used) for offer in chosen))
        rows = rows or [details]
        return [self._keyed(row, product) for row in rows] if is_variant else rows

    def _keyed(self, row: ProductValues, variant: GraphNode) -> ProductValues:
        """The row with a key that tells this variant from the others, in case it has no SKU or shares one."""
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

    def _offer(self, offer: GraphNode, sku: str | None, *, may_be_used: bool) -> ProductValues:
        read = self._read
        own = row_of(sku=read.text(sku), gtin=read.gtin(*map(offer.get, _GTINS)))
        if sku and (url := self._identity.address(offer.get("url"))):
            own["product_url"] = FoundValue(url, read.branch)
        return self._offers.price(offer, may_be_used=may_be_used) | read.stock(offer.get("availability")) | own

    def _details(self, product: GraphNode) -> ProductValues:
        """A product's own fields, apart from its offers."""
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


def _new_before_used(products: list[GraphNode]) -> list[GraphNode]:
    """Leaves out a used product that shares its SKU with a new one."""
    new = {sku_of(node.get("sku")) for node in products if node.get("offers") and not is_used(node)}
    return [node for node in products if not (is_used(node) and sku_of(node.get("sku")) in new)]
