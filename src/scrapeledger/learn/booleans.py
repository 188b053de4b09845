"""Rules for booleans: `exists` candidates, and whether a rule that agrees with some booleans has found the field."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from selectolax.lexbor import LexborNode

from scrapeledger.config.source import Rule
from scrapeledger.formats.text import words_of
from scrapeledger.learn.areas import Area
from scrapeledger.learn.candidates import Candidate, truth_of
from scrapeledger.learn.selectors import selectors_for, with_text
from scrapeledger.learn.targets import KnownValue, Target
from scrapeledger.page.markup import folded_text
from scrapeledger.products.stock import is_disabled

_OPPOSITE = {"true": False, "false": True}
_BUYING = {"add", "buy", "cart", "basket", "bag", "order"}
_NOT_BUYING = {"wishlist", "wish", "list", "favourites", "favorites", "compare", "review", "view"}
_MOST_ELEMENTS = 25


def presence_candidates(target: Target, known: list[KnownValue], texts: set[str]) -> list[Candidate]:
    """Rules for elements that go with one of the field's values. `texts` are what such an element used to say."""
    maps = [rule.map for rule in target.rules if rule.exists][:1]
    if target.kind == "boolean" and maps:
        # With only "true" in its map, an element that is not there leaves the value to the next rule.
        maps.append({"true": not (maps[0] or {}).get("true", True)})
    elif target.kind == "boolean":
        maps = [None, _OPPOSITE]
    candidates = []
    for mapping in maps:
        when_there = (mapping or {}).get("true", True)
        having = [each.area for each in known if each.value == when_there]
        lacking = [each.area for each in known if each.value != when_there]
        for area in having[:2]:
            for node in islice(_likely_elements(target, area, lacking[:3], texts), _MOST_ELEMENTS):
                for css, cost in _selectors(node, area):
                    extra = 0.5 if mapping else 0.0
                    candidates.append(Candidate(Rule(css=css, exists=True, map=mapping), cost + extra))
    return candidates


def texts_found(target: Target, areas: list[Area]) -> set[str]:
    """What the elements say that the field's `exists` rules find in these areas."""
    nodes = [target.element_read(rule, area) for area in areas for rule in target.rules if rule.exists]
    return {_short_text(node) for node in nodes if node} - {""}


def is_about_the_field(
    target: Target,
    rule: Rule,
    known: list[KnownValue],
    values: list[Any],
    others: list[Area],
    texts: set[str],
    is_doubted: bool,
) -> bool:
    """Whether a rule that reads these `values` has found the field. Nearly any element agrees with a few booleans.

    So its element must say one of the `texts` that the old one said, be called like the field, or speak of stock.
    Failing that, the rule must give many values of both kinds. If it `is_doubted` that the field's own rule is broken,
    since all the items may have sold out, then values of one kind prove nothing.
    """
    kinds = Counter(each.value for each in known)
    wrong = Counter(each.value for each, value in zip(known, values, strict=True) if value != each.value)
    if any(count > 1 and count * 2 >= kinds[kind] for kind, count in wrong.items()):
        return False
    nodes = [target.element_read(rule, area) for area in [*(each.area for each in known), *others]]
    is_stock = "stock" in target.words
    if is_stock and rule.exists and _ignores_what_it_finds(rule, nodes):
        return False
    found = list(filter(None, nodes))
    if not texts.isdisjoint(map(_short_text, found)):
        return True
    says_so = is_stock and (any(map(_speaks_of_stock, found)) or bool(rule.map and not rule.exists))
    if says_so or target.is_named_by(rule):
        return len(kinds) > 1 or not is_doubted
    is_exact = len(kinds) > 1 and all(count >= 2 and wrong[kind] <= count / 10 for kind, count in kinds.items())
    return is_exact and not is_doubted


def _ignores_what_it_finds(rule: Rule, nodes: list[LexborNode | None]) -> bool:
    """Whether an `exists` rule goes by a label of stock, whatever that says, or by a button that cannot be pressed."""
    said = [None if node is None else not is_disabled(node) and truth_of(_short_text(node)) for node in nodes]
    is_always_there = None not in said and "lexbor-contains" not in (rule.css or "")
    return is_always_there or (not (rule.map or {}).get("true", True)) in said


def _speaks_of_stock(node: LexborNode) -> bool:
    """Whether an element is a button for buying, or says whether the item is in stock."""
    text = _short_text(node)
    words = set(words_of(text).split())
    is_for_buying = node.tag in ("button", "input") and words & _BUYING and not words & _NOT_BUYING
    return truth_of(text) is not None or bool(is_for_buying)


def _likely_elements(target: Target, area: Area, lacking: list[Area], texts: set[str]) -> Iterator[LexborNode]:
    """The elements that say what the old one said, then those of a fitting name, then those that the others lack."""
    elements = [node for node in area.elements if area.node and node.mem_id != area.node.mem_id]
    yield from (node for node in elements if _short_text(node) in texts - {""})
    if "stock" in target.words:
        yield from filter(_speaks_of_stock, elements)
    yield from (node for node in elements if target.words & set(words_of(node.attributes.get("class") or "").split()))
    if lacking:
        seen = {_appearance(node) for other in lacking for node in other.elements}
        yield from {_appearance(node): node for node in elements if _appearance(node) not in seen}.values()


def _appearance(node: LexborNode) -> tuple[object, ...]:
    return node.tag, node.attributes.get("class"), is_disabled(node)


def _selectors(node: LexborNode, area: Area) -> Iterator[tuple[str, float]]:
    assert area.node
    selectors = dict(islice(selectors_for(node, area.node).items(), 12))
    text = _short_text(node)
    by_text = with_text(node, text) if text and text.isprintable() and not any(map(str.isdigit, text)) else None
    if by_text:
        selectors[by_text] = 2.4
    for css, cost in selectors.items():
        if node.tag in ("button", "input") and not is_disabled(node):
            # Shops often keep the button of an item that is sold out.
            yield f"{css}:not([disabled])", cost - 0.1
        yield css, cost
        if "disabled" in node.attributes:
            yield f"{css}[disabled]", cost + 0.2


def _short_text(node: LexborNode) -> str:
    """What a button or a label says. It is empty for an element with more than a few words."""
    if node.tag == "input":
        return node.attributes.get("value") or ""
    return folded_text(node, mark_raised=False) if len(node.text(strip=True)) <= 60 else ""
