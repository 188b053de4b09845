"""The schema.org nodes of a page, and which of them describe the page's own product."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from scrapeledger.products.identity import Identity, likeness
from scrapeledger.products.regions import regions_if_sold_out
from scrapeledger.products.values import one_of, sku_of, text_of

GraphNode = dict[str, Any]
"""A schema.org thing, such as a product or an offer, in the shape that JSON-LD gives it."""
CARD_LINK = "@link"
"""Our own property, for where a product's name links to."""

_PRODUCTS = frozenset(
    {"product", "productgroup", "productmodel", "individualproduct", "someproducts", "vehicle", "car", "motorcycle"}
)
# These are products only where they are on offer.
_PRODUCTS_IF_OFFERED = frozenset({"book", "softwareapplication", "mobileapplication", "videogame", "musicalbum"})
_ARTICLES = frozenset({"article", "newsarticle", "blogposting", "review", "recipe"})
_LISTINGS = frozenset({"collectionpage", "searchresultspage"})
# Any other property, such as isRelatedTo or itemListElement, leads away from the page's subject.
_TOWARDS_SUBJECT = ("@graph", "mainentity", "about", "object", "itemoffered")
_PREFIX = re.compile(".*[/:#]")
_MAX_DEPTH = 6
_NOTHING_ADDED = 0.9
_SAME_NAME = 0.7
_HALF_THE_NAME = 0.4
_IDENTIFIERS = ("sku", "gtin", "mpn", "isbn", "productid")
_A_CATEGORY_OF_OFFERS = 20


class Graph:
    """A page's schema.org markup. It gives out nodes with property names in lower case."""

    def __init__(self, roots: list[Any], beside: "Graph | None" = None) -> None:
        """`beside` is the page's markup in another syntax, which may also declare the kind of page."""
        self._top = list(self._walk(roots, 0))
        self._kinds: set[str] = set().union(*map(types, self._top), beside._kinds if beside else ())
        # A review page has one Review, with an itemReviewed. Any others are customers' reviews.
        reviews = [node for node in self._top if "review" in types(node)]
        if reviews and (len(reviews) > 1 or "itemreviewed" not in reviews[0]):
            self._kinds.discard("review")

    def nodes(self, value: object) -> list[GraphNode]:
        """The nodes that a property's value holds."""
        return [_lowered(node) for item in listed(value) for node in listed(item) if isinstance(node, dict)]

    def node(self, value: object) -> GraphNode:
        """One of those nodes, or an empty node."""
        return next(iter(self.nodes(one_of(value))), {})

    def products(self) -> list[GraphNode]:
        """The nodes for any product that may be the subject."""
        return list(filter(_is_product, self._top))

    def own_products(self, identity: Identity) -> list[GraphNode]:
        """The nodes for the page's product. Several may describe it, or each describe one of its variants."""
        groups = _by_product(self.products(), self)
        if len(groups) > 1:
            groups = self._closest(groups, identity)
        if len(groups) != 1 or self._is_only_mentioned(groups[0], identity):
            return []
        return groups[0]

    def is_listing(self, identity: Identity) -> bool:
        """Whether the page calls itself a collection or a search result."""
        return identity.kind == "product.group" or (bool(self._kinds & _LISTINGS) and not identity.claims_product)

    def is_article(self, identity: Identity) -> bool:
        """Whether the page calls itself an article, a review or a recipe."""
        return bool(self._kinds & _ARTICLES) and not identity.claims_product

    def _walk(self, value: object, depth: int) -> Iterator[GraphNode]:
        """The nodes that may be the page's subject."""
        if depth > _MAX_DEPTH:
            return
        for item in listed(value):
            if isinstance(item, list):
                yield from self._walk(item, depth + 1)
            elif isinstance(item, dict):
                node = _lowered(item)
                yield node
                if "price" in node and isinstance(offered := node.get("itemoffered"), dict):
                    node["itemoffered"] = {"offers": item} | offered
                for name in _TOWARDS_SUBJECT:
                    if name in node:
                        yield from self._walk(node[name], depth + 1)

    def _closest(self, groups: list[list[GraphNode]], identity: Identity) -> list[list[GraphNode]]:
        """Narrow several products down by their URLs, then by their names."""
        places = [self._is_here(group, identity) for group in groups]
        here = [group for group, place in zip(groups, places, strict=True) if place]
        unplaced = [group for group, place in zip(groups, places, strict=True) if place is None]
        sold_out = [group for group in here + unplaced if not _on_offer(group) and _is_named(group, identity)]
        if len(sold_out) == 1 and not any(_on_offer(group) and _may_be_same(group, sold_out[0]) for group in groups):
            return sold_out
        # A review widget names the page, but may leave the offer to a node that has no URL.
        near = here if any(map(_on_offer, here)) else here + unplaced
        near = [group for group in near if _on_offer(group)] or near
        near = [group for group in near if any(self._is_subject(node, identity) for node in group)] or near
        if len(near) <= 1:
            return near
        scores = [max(likeness(_name(node), identity.titles + identity.headings) for node in group) for group in near]
        least = _HALF_THE_NAME if identity.claims_product else _SAME_NAME
        best = [group for group, score in zip(near, scores, strict=True) if score == max(scores) >= least]
        if len(best) == 1:
            return best
        if best or here:
            return list(filter(_is_identified, best or near))
        return []

    def _is_subject(self, product: GraphNode, identity: Identity) -> bool:
        """Whether the product is a page's main entity, or has this page in its @id."""
        name = product.get("@id")
        if isinstance(name, str) and name.startswith("http") and identity.is_here(name):
            return True
        return _mark(product) in self._main_entities

    @cached_property
    def _main_entities(self) -> set[tuple[str | None, ...]]:
        return {_mark(main) for node in self._top for main in self.nodes(node.get("mainentity"))}

    def _is_here(self, group: list[GraphNode], identity: Identity) -> bool | None:
        """Whether the nodes have this page's URL. None if they have no URL."""
        offers = [offer for node in group for offer in self.nodes(node.get("offers"))]
        place = None
        for holder in group + offers:
            url = identity.address(holder.get("url") or holder.get(CARD_LINK))
            if url:
                if identity.is_here(url):
                    return True
                place = False
        return place

    def _is_only_mentioned(self, group: list[GraphNode], identity: Identity) -> bool:
        """Whether the page is about something else, though this is its likeliest product."""
        here = self._is_here(group, identity)
        if self.is_listing(identity):
            return not (here and any("sku" in node for node in group))
        if not identity.claims_product and self._is_category(group):
            return True
        if not here and _is_substitute(group, identity):
            return True
        if here or (here is None and identity.claims_product):
            return False
        name = max(map(_name, group))
        has_customer_reviews = self._kinds & _ARTICLES == {"review"} and _is_identified(group)
        if self.is_article(identity) and not has_customer_reviews:
            # An article's heading adds to the name, if only the word "review".
            return not any(likeness(title, [name]) >= _NOTHING_ADDED for title in identity.titles + identity.headings)
        # A home page or a category may feature one product, which has a page and a name of its own.
        if here is None or likeness(name, identity.titles) >= _HALF_THE_NAME:
            return False
        return bool(identity.headings) and likeness(name, identity.headings) < _HALF_THE_NAME

    def _is_category(self, group: list[GraphNode]) -> bool:
        """Shops mark up a whole category as one product with many offers, to get a price range in search results."""
        counts = [text_of(offer.get("offercount")) or "" for node in group for offer in self.nodes(node.get("offers"))]
        many = any(count.isdecimal() and int(count[:9]) >= _A_CATEGORY_OF_OFFERS for count in counts)
        return many and not _is_identified(group)


def listed(value: object) -> list[Any]:
    """A property's values, whether it has none, one or many."""
    if isinstance(value, dict) and value and all(map(str.isdecimal, value)):
        # PHP writes a list with gaps as an object.
        return list(value.values())
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def term(value: object) -> str:
    """A type, property or state in lower case, without its vocabulary's prefix."""
    value = value.get("@id") if isinstance(value, dict) else value
    return _PREFIX.sub("", value.strip().rstrip("/")[-100:]).lower() if isinstance(value, str) else ""


def types(node: GraphNode) -> set[str]:
    """A node's types, each as a `term`."""
    return set(map(term, listed(node.get("@type"))))


def _is_identified(group: list[GraphNode]) -> bool:
    return any(name.startswith(_IDENTIFIERS) and value for node in group for name, value in node.items())


def _is_named(group: list[GraphNode], identity: Identity) -> bool:
    """Whether the page's title or heading has the product's whole name."""
    names = list(map(_name, group))
    if any(likeness(name, identity.titles) >= _NOTHING_ADDED for name in names):
        return True
    return any(likeness(name, identity.headings) >= _NOTHING_ADDED for name in names)


def _may_be_same(group: list[GraphNode], other: list[GraphNode]) -> bool:
    """Whether two sets of nodes may be one product: nothing in their SKUs or names tells them apart."""
    if all(any(sku_of(node.get("sku")) for node in nodes) for nodes in (group, other)):
        return False
    names = list(filter(None, map(_name, group)))
    return not names or any(likeness(_name(node), names) >= _SAME_NAME for node in other)


def _is_substitute(group: list[GraphNode], identity: Identity) -> bool:
    """Whether the page says that its product is sold out, and this one has another name."""
    names = list(filter(None, map(_name, group)))
    if not names or any(likeness(name, identity.titles) >= _SAME_NAME for name in names):
        return False
    regions = regions_if_sold_out(identity)
    if regions is None or any(likeness(name, identity.headings) >= _SAME_NAME for name in names):
        return False
    if any(likeness(text, names) >= _SAME_NAME for text in identity.headings):
        return False
    return regions.offers_instead(names)


def _lowered(node: GraphNode) -> GraphNode:
    return {term(name) if ":" in name else name.lower(): value for name, value in node.items()}


def _is_product(node: GraphNode) -> bool:
    kinds = types(node)
    return bool(kinds & _PRODUCTS or (kinds & _PRODUCTS_IF_OFFERED and "offers" in node))


def _name(node: GraphNode) -> str:
    return text_of(node.get("name")) or ""


def _mark(node: GraphNode) -> tuple[str | None, ...]:
    return tuple(text_of(node.get(name)) for name in ("@id", "name", "sku"))


def _on_offer(group: list[GraphNode]) -> bool:
    return any(node.get("offers") or node.get("hasvariant") for node in group)


def _by_product(products: list[GraphNode], graph: Graph) -> list[list[GraphNode]]:
    """Nodes belong together if they share a name, a SKU, an @id or a product group."""
    by_mark: dict[str, list[GraphNode]] = {}
    groups: dict[int, list[GraphNode]] = {}
    for node in products:
        parent = graph.node(node.get("isvariantof"))
        values = [node.get(name) for name in ("@id", "productgroupid", "inproductgroupwithid", "name")]
        values += [sku_of(node.get("sku")), parent.get("@id"), parent.get("productgroupid"), parent.get("name")]
        values += [variant.get("@id") for variant in listed(node.get("hasvariant")) if isinstance(variant, dict)]
        marks = [text.lower() for text in map(text_of, filter(None, values)) if text]
        joined = {id(by_mark[mark]): by_mark[mark] for mark in marks if mark in by_mark}
        group, *others = list(joined.values()) or [[]]
        for other in others:
            group += groups.pop(id(other))
            by_mark.update({mark: group for mark, known in by_mark.items() if known is other})
        group.append(node)
        groups[id(group)] = group
        by_mark.update(dict.fromkeys(marks, group))
    return list(groups.values())
