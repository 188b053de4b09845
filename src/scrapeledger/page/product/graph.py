"""The schema.org nodes of a page, and which of them describe the page's own product."""

import re
from collections.abc import Iterator
from typing import Any

from scrapeledger.page.product.fields import first, text_of
from scrapeledger.page.product.identity import Identity, likeness

Node = dict[str, Any]

_PRODUCTS = frozenset(
    {"product", "productgroup", "productmodel", "individualproduct", "someproducts", "vehicle", "car", "motorcycle"}
)
# These are products only where they are on offer.
_WARES = frozenset({"book", "softwareapplication", "mobileapplication", "videogame", "musicalbum"})
_STORIES = frozenset({"article", "newsarticle", "blogposting", "review", "recipe"})
_LISTINGS = frozenset({"collectionpage", "searchresultspage"})
# Any other property, such as isRelatedTo or itemListElement, leads away from the page's subject.
_TOWARDS_SUBJECT = ("@graph", "mainentity", "object", "itemoffered")
_PREFIX = re.compile(".*[/:#]")
_MAX_DEPTH = 6
_SAME_NAME = 0.7
_HALF_THE_NAME = 0.4


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def term(value: object) -> str:
    """A type, property or state in lower case, without its vocabulary's prefix."""
    value = value.get("@id") if isinstance(value, dict) else value
    return _PREFIX.sub("", value.strip().rstrip("/")[-100:]).lower() if isinstance(value, str) else ""


def types(node: Node) -> set[str]:
    return set(map(term, listed(node.get("@type"))))


class Graph:
    """Gives out nodes with their property names in lower case, and with references by @id followed."""

    def __init__(self, roots: list[Any], beside: "Graph | None" = None) -> None:
        """What kind of page this is may also be declared in the graph `beside` it."""
        self._by_id: dict[str, Node] = {}
        self._top = list(self._walk(roots, 0))
        self._kinds: set[str] = set().union(*map(types, self._top), beside._kinds if beside else ())
        for node in self._top:
            if isinstance(name := node.get("@id"), str):
                self._by_id[name] = node | self._by_id.get(name, {})

    def nodes(self, value: object) -> list[Node]:
        flat = [each for item in listed(value) for each in listed(item)]
        return [self._resolved(_lowered(node)) for node in flat if isinstance(node, dict)]

    def node(self, value: object) -> Node:
        return next(iter(self.nodes(first(value))), {})

    def own_products(self, page: Identity) -> list[Node]:
        """The nodes for the page's product. Several may describe it, or each describe one of its variants."""
        products = [self._resolved(node) for node in self._top if _is_product(node)]
        groups = _by_product(products, self)
        if len(groups) > 1:
            groups = self._closest(groups, page)
        if len(groups) != 1 or self._is_only_mentioned(groups[0], page):
            return []
        return groups[0]

    def is_listing(self, page: Identity) -> bool:
        return page.kind == "product.group" or (bool(self._kinds & _LISTINGS) and not page.claims_product)

    def is_story(self, page: Identity) -> bool:
        return bool(self._kinds & _STORIES) and not page.claims_product

    def _walk(self, value: object, depth: int) -> Iterator[Node]:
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

    def _resolved(self, node: Node) -> Node:
        name = node.get("@id")
        return self._by_id.get(name, {}) | node if isinstance(name, str) and node.keys() <= {"@id", "@type"} else node

    def _closest(self, groups: list[list[Node]], page: Identity) -> list[list[Node]]:
        """Narrow several products down by their URLs, then by their names."""
        places = [self._is_here(group, page) for group in groups]
        wanted = True if True in places else None
        near = [group for group, place in zip(groups, places, strict=True) if place is wanted]
        if wanted:
            # A review widget names the page, but may leave the offer to a node that has no URL.
            unplaced = [group for group, place in zip(groups, places, strict=True) if place is None]
            near += [] if any(map(_on_offer, near)) else unplaced
        near = [group for group in near if _on_offer(group)] or near
        if len(near) <= 1:
            return near
        scores = [max(likeness(_name(node), page.titles + page.headings) for node in group) for group in near]
        best = [group for group, score in zip(near, scores, strict=True) if score == max(scores) >= _SAME_NAME]
        return best or (near[:1] if page.claims_product else [])

    def _is_here(self, group: list[Node], page: Identity) -> bool | None:
        """None if the nodes name no page."""
        offers = [offer for node in group for offer in self.nodes(node.get("offers"))]
        place = None
        for holder in group + offers:
            if (url := page.address(holder.get("url"))) and (place := page.is_here(url)):
                break
        return place

    def _is_only_mentioned(self, group: list[Node], page: Identity) -> bool:
        if self.is_listing(page):
            return not (self._is_here(group, page) and any("sku" in node for node in group))
        here = self._is_here(group, page)
        if here or page.claims_product:
            return False
        name = _name(group[0])
        if self.is_story(page):
            return not any(likeness(title, [name]) >= _SAME_NAME for title in page.titles + page.headings)
        # A home page or a category may feature one product, which has a page and a name of its own.
        if here is None or likeness(name, page.titles) >= _HALF_THE_NAME:
            return False
        return bool(page.headings) and likeness(name, page.headings) < _HALF_THE_NAME


def _lowered(node: Node) -> Node:
    return {term(name) if ":" in name else name.lower(): value for name, value in node.items()}


def _is_product(node: Node) -> bool:
    kinds = types(node)
    return bool(kinds & _PRODUCTS or (kinds & _WARES and "offers" in node))


def _name(node: Node) -> str:
    return text_of(node.get("name")) or ""


def _on_offer(group: list[Node]) -> bool:
    return any(node.get("offers") or node.get("hasvariant") for node in group)


def _by_product(products: list[Node], graph: Graph) -> list[list[Node]]:
    """Nodes belong together if they share a name, a SKU, an @id or a product group."""
    groups: list[list[Node]] = []
    by_mark: dict[str, list[Node]] = {}
    for node in sorted(products, key=lambda node: "productgroup" not in types(node)):
        parent = graph.node(node.get("isvariantof"))
        values = [node.get(name) for name in ("@id", "sku", "productgroupid", "inproductgroupwithid", "name")]
        values += [parent.get("@id"), parent.get("productgroupid"), parent.get("name")]
        values += [variant.get("@id") for variant in listed(node.get("hasvariant")) if isinstance(variant, dict)]
        marks = [text.lower() for text in map(text_of, filter(None, values)) if text]
        group = next((by_mark[mark] for mark in marks if mark in by_mark), [])
        if not group:
            groups.append(group)
        group.append(node)
        by_mark.update(dict.fromkeys(marks, group))
    return groups
