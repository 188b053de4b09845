"""Finding `items`: the cards, table rows, JSON objects or XML elements in which known values lie together."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise
from typing import Any

from msgspec import structs
from selectolax.lexbor import LexborNode

from scrapeledger.config.source import Rule, Source
from scrapeledger.learn import misleading
from scrapeledger.learn.areas import Area, JsonPath, Spot, ancestors, children, spread, xml_name
from scrapeledger.learn.candidates import Candidate, occurrences_of
from scrapeledger.learn.paths import document_rules, path_to_all
from scrapeledger.learn.selectors import POSITION, selectors_for
from scrapeledger.learn.targets import ITEMS, Target, with_rules
from scrapeledger.products.regions import is_among_related

Values = dict[str, Any]
"""One item's values, by field."""

_MOST_STARTS = 3
_MOST_OCCURRENCES = 6
_MOST_LEVELS = 14
_MOST_MEMBERS = 2000
_SPACE_OUTSIDE_QUOTES = re.compile(r' (?=(?:[^"]*"[^"]*")*[^"]*$)')
_CARD_NAME = re.compile("product|card|tile|item", re.IGNORECASE)
_TEMPORARY_STATE = re.compile(r"stock|sale\b|sold|availab|purchasable|discount|taxable|simple|\bnew\b|loaded|-of-type")


@dataclass(frozen=True)
class ListFit:
    """An `items` rule, with how many of the known items it finds, and whether those are only related products."""

    rule: Rule
    cost: float
    located: int
    is_related: bool


def lists_for(source: Source, known: list[tuple[Area, Values]]) -> list[ListFit]:
    """The `items` rules under which each known item, given with its page, is one of its own. The best is first."""
    found: list[Candidate] = []
    for page, values in spread(known, _MOST_STARTS):
        found += _candidates(source, page, values)
    if len(known) > _MOST_STARTS and not found:
        found = [each for page, values in known[1:8] for each in _candidates(source, page, values)]
    distinct = {repr(each.rule): each for each in sorted(found, key=lambda each: -each.cost)}
    known = spread(known, 12)
    pages = list(dict.fromkeys(page for page, _ in known))
    fits = []
    outcomes: dict[object, tuple[int, bool, float]] = {}
    for rule, cost in sorted(distinct.values(), key=lambda each: each.cost)[:40]:
        listed = with_rules(source, ITEMS, (rule,))
        items = {page: page.items(listed) for page in pages}
        same_items = tuple(area.identity for areas in items.values() for area in areas)
        if same_items not in outcomes:
            places = [locate(listed, items[page], values) for page, values in known]
            located = [(area, values) for area, (_, values) in zip(places, known, strict=True) if area]
            shown = sum(_share_shown(listed, area, values) for area, values in located) / max(len(located), 1)
            others = [area.node and is_among_related(area.node) for area, _ in located]
            is_related = all(others) or misleading.names_others(rule.json or "")
            outcomes[same_items] = len({area for area, _ in located}), is_related, shown
        count, is_related, shown = outcomes[same_items]
        if count:
            fits.append(ListFit(rule, cost + 10 * (1 - shown), count, is_related))
    return sorted(fits, key=lambda fit: (-fit.located, fit.cost))


def locate(source: Source, items: list[Area], values: Values) -> Area | None:
    """The item that shows most of these values, if they single one out or show in full."""
    wanted = _distinguishing(source, values)
    texts = [str(value) for target, value in wanted if target.kind == "text"]
    if len(items) > 300 and texts:
        # Reading every spot of a long feed is slow.
        items = [area for area in items if any(text in area.written for text in texts)]
    scores = [sum(_showing(target, value, area) for target, value in wanted) for area in items]
    best = max(scores, default=0)
    if best < 1 or (scores.count(best) > 1 and best < len(wanted)):
        return None
    return items[scores.index(best)]


def lists_around(node: LexborNode, page: Area) -> Iterator[tuple[LexborNode, list[LexborNode]]]:
    """Each element around `node`, nearest first, with its list: the elements of the same tag path and structure."""
    assert page.node
    around = [node, *ancestors(node)]
    for depth, card in enumerate(around[:_MOST_LEVELS]):
        if card.tag not in ("td", "th", "body", "html", "head"):
            tags = [each.tag or "" for each in reversed(around[depth:])]
            path = " > ".join(tag if tag.isalnum() else "*" for tag in tags)
            yield card, list(filter(_likeness_to(card), page.node.css(path)[:_MOST_MEMBERS]))


def items_rules(card: LexborNode, members: list[LexborNode], page: Area) -> list[Candidate]:
    """The best selectors for the list of which `card` is one of the `members`."""
    assert page.node
    wanted = {each.mem_id for each in members}
    is_alike = _likeness_to(card)
    inner = next((child.tag for child in children(card) if child.tag != "th"), None)
    found = []
    costs = dict(islice(selectors_for(card, page.node).items(), 120))
    # The rows of a striped list have one of a few classes.
    classes = sorted({name for each in members for name in _classes(each)[:1]})
    if 1 < len(classes) <= 3 and all(re.fullmatch(r"[A-Za-z][\w-]*", name) for name in classes):
        costs[f":is(.{', .'.join(classes)})"] = POSITION
    for css, cost in costs.items():
        last_step = _SPACE_OUTSIDE_QUOTES.split(css)[-1].lower()
        if "lexbor-contains" in last_step or _TEMPORARY_STATE.search(last_step):
            continue
        if _CARD_NAME.search(last_step):
            cost -= 0.3
        if ":nth-" in css:
            cost += POSITION
        for selector, more in [(css, 0.0), (f"{css}:has(> {inner})", 0.7)][: 2 if inner else 1]:
            matches = page.node.css(selector)[:_MOST_MEMBERS]
            extras = [each for each in matches if each.mem_id not in wanted]
            missed = len(wanted) - (len(matches) - len(extras))
            # A card like these in another part of the page is an item too.
            faults = missed + len(extras) - sum(map(is_alike, extras[:40]))
            penalty = 4 + 20 * min(faults / len(wanted), 2) if faults else 0
            found.append(Candidate(Rule(css=selector), cost + more + penalty + len(selector) / 200))
    return sorted(found, key=lambda each: each.cost)[:8]


def _distinguishing(source: Source, values: Values) -> list[tuple[Target, Any]]:
    """The values by which an item can be told from its neighbours."""
    targets = [(Target(source, name), value) for name, value in values.items() if value is not None]
    return [(target, value) for target, value in targets if target.kind != "boolean" and target.name != "currency"]


def _showing(target: Target, value: Any, area: Area) -> float:
    """1 if the area shows a value, and less if only as part of a text: `Case 1` is also in `Case 10`."""
    occurrences = occurrences_of(target, value, area)
    if not occurrences and area.outer and area.outer.outer:
        return _showing(target, value, area.outer) / 2
    if not occurrences:
        return 0.0
    return 0.4 if occurrences[0].span else 1.0


def _share_shown(source: Source, area: Area, values: Values) -> float:
    wanted = _distinguishing(source, values)
    return sum(_showing(target, value, area) > 0 for target, value in wanted) / len(wanted)


def _candidates(source: Source, page: Area, values: Values) -> Iterator[Candidate]:
    spots = []
    for target, value in _distinguishing(source, values):
        occurrences = occurrences_of(target, value, page)
        whole = [each.spot for each in occurrences if not each.span]
        if occurrences:
            spots.append(whole or [each.spot for each in occurrences])
    # The rarest values say best where the item is.
    for rare in sorted(spots, key=len)[:2]:
        for spot in rare[:_MOST_OCCURRENCES]:
            if spot.document:
                yield from _json_lists(spot, page)
            elif spot.xml:
                yield from _xml_lists(spot)
            elif spot.node:
                yield from _cards(spot.node, page, spots)


def _json_lists(spot: Spot, page: Area) -> Iterator[Candidate]:
    assert spot.document
    lists = [depth for depth, key in enumerate(spot.path[:-1]) if isinstance(key, int)]
    for rule, cost in document_rules(spot.document, page):
        for depth in lists:
            path: JsonPath = spot.path[:depth]
            extra = 4.0 if misleading.names_others(path_to_all(path)) else 0.0
            # A script often holds only the first few items of a page.
            extra += 1.0 if rule.css else 0.0
            yield Candidate(structs.replace(rule, json=path_to_all(path)), 1.0 + cost + extra + 0.1 * depth)
        for outer, inner in pairwise(lists):
            each = Rule(json=path_to_all(spot.path[outer + 1 : inner]))
            yield Candidate(structs.replace(rule, json=path_to_all(spot.path[:outer]), each=each), 0.9 + cost)


def _xml_lists(spot: Spot) -> Iterator[Candidate]:
    """The elements around a value that are repeated, or that feeds name their entries. The nearest comes first."""
    for depth, element in enumerate([spot.value, *spot.value.iterancestors()][:-1]):
        name = xml_name(element)
        if name in ("item", "entry") or len(element.getparent().findall(element.tag)) > 1:
            yield Candidate(Rule(css=name), 1.0 + 0.1 * depth)


def _cards(node: LexborNode, page: Area, spots: list[list[Spot]]) -> Iterator[Candidate]:
    """Selectors for the widest element around `node` that is one of a list, and shows most of the values."""
    holders = [{each.mem_id for s in group if s.node for each in [s.node, *ancestors(s.node)]} for group in spots]
    levels = [(card, sum(card.mem_id in ids for ids in holders), each) for card, each in lists_around(node, page)]
    levels = [level for level in levels if len(level[2]) > 1] or levels[:3]
    most_shown = max((shown for _, shown, _ in levels), default=0)
    lists = [(card, members) for card, shown, members in reversed(levels) if shown == most_shown and members]
    longest = max((len(members) for _, members in lists), default=0)
    for rank, (card, members) in enumerate([each for each in lists if len(each[1]) >= 0.9 * longest][:3]):
        extra = 0.6 * rank + (4.0 if misleading.is_aside(card) else 0.0) + 4 / len(members)
        yield from (Candidate(rule, cost + extra) for rule, cost in items_rules(card, members, page))


def _likeness_to(card: LexborNode) -> Callable[[LexborNode], bool]:
    """The test for a card of the same list: it is built alike, and only in a carousel or the like if this one is."""
    structure, is_aside = _structure(card), misleading.is_aside(card)
    names = set(filter(_CARD_NAME.search, _classes(card)))

    @cache
    def is_alike(node: LexborNode) -> bool:
        other = _structure(node)
        is_built_alike = len(structure & other) >= 0.5 * max(len(structure), len(other))
        # A featured card has other insides, but is called a card too.
        is_featured = node.tag == card.tag and node.css_first("a[href]") and not names.isdisjoint(_classes(node))
        is_heading = card.tag == "tr" and node.css_first("td") is None and card.css_first("td") is not None
        return bool(is_built_alike or is_featured) and not is_heading and misleading.is_aside(node) == is_aside

    return is_alike


def _structure(node: LexborNode) -> set[tuple[object, ...]]:
    """The tags in an element, each with its first class."""
    elements = (each for each in islice(node.traverse(), 80) if each.is_element_node)
    return {(each.tag, *_classes(each)[:1]) for each in elements}


def _classes(node: LexborNode) -> list[str]:
    return (node.attributes.get("class") or "").split()
