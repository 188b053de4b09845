"""Finding `items`: the cards, table rows or JSON objects in which known values lie together."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

from msgspec import structs
from selectolax.lexbor import LexborNode

from scrapeledger.config.source import Rule, Source
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.learn import decoys
from scrapeledger.learn.areas import Area, JsonPath, Spot, ancestors, children
from scrapeledger.learn.candidates import Candidate, sightings_of
from scrapeledger.learn.fits import spread
from scrapeledger.learn.paths import document_rules, path_to_all
from scrapeledger.learn.selectors import selectors_for
from scrapeledger.learn.targets import ITEMS, Target, with_rules

Values = dict[str, Any]
"""One item's values, by field."""

_MOST_SEEDS = 3
_MOST_SIGHTINGS = 6
_ID_NAME = re.compile(r"(?:^|[-_.])(?:id|sku|uuid|key|code|slug|handle|url)$|[a-z]Id$", re.IGNORECASE)


@dataclass(frozen=True)
class ListFit:
    """An `items` rule, with how many of the known items it finds, and whether they are only recommended ones."""

    rule: Rule
    cost: float
    located: int
    is_decoy: bool


def lists_for(source: Source, known: list[tuple[Area, Values]]) -> list[ListFit]:
    """The `items` rules under which each known item, given with its page, is one of its own. The best is first."""
    found: list[Candidate] = []
    for page, values in spread(known, _MOST_SEEDS):
        found += _candidates(source, page, values)
    if len(known) > _MOST_SEEDS and not found:
        found = [each for page, values in known[1:8] for each in _candidates(source, page, values)]
    distinct = {repr(each.rule): each for each in sorted(found, key=lambda each: -each.cost)}
    known = spread(known, 12)
    pages = list(dict.fromkeys(page for page, _ in known))
    fits = []
    outcomes: dict[object, tuple[int, bool, float]] = {}
    for rule, cost in sorted(distinct.values(), key=lambda each: each.cost)[:40]:
        listed = with_rules(source, ITEMS, (rule,))
        items = {page: page.items(listed) for page in pages}
        same_items = tuple(identity_of(area) for areas in items.values() for area in areas)
        if same_items not in outcomes:
            places = [locate(listed, items[page], values) for page, values in known]
            located = [(area, values) for area, (_, values) in zip(places, known, strict=True) if area]
            shown = sum(_share_shown(listed, area, values) for area, values in located) / max(len(located), 1)
            others = [area.node and area.outer and decoys.is_of_others(area.node, area.outer) for area, _ in located]
            is_decoy = all(others) or decoys.names_others(rule.json or "")
            outcomes[same_items] = len({area for area, _ in located}), is_decoy, shown
        count, is_decoy, shown = outcomes[same_items]
        if count:
            fits.append(ListFit(rule, cost + 10 * (1 - shown), count, is_decoy))
    return sorted(fits, key=lambda fit: (-fit.located, fit.cost))


def locate(source: Source, items: list[Area], values: Values) -> Area | None:
    """The item that shows most of these values, if they single one out or show in full."""
    wanted = _telling(source, values)
    texts = [str(value) for target, value in wanted if target.kind == "text"]
    if len(items) > 300 and texts:
        # Reading every spot of a long feed is slow.
        items = [area for area in items if any(text in _written(area) for text in texts)]
    scores = [sum(_showing(target, value, area) for target, value in wanted) for area in items]
    best = max(scores, default=0)
    if best < 1 or (scores.count(best) > 1 and best < len(wanted)):
        return None
    return items[scores.index(best)]


def key_for(source: Source, items: list[Area]) -> Rule | None:
    """A rule that gives each of a list's items a key of its own: an id, or else its link."""
    rules = []
    for spot in items[0].spots:
        if spot.document and spot.document.node is None and all(isinstance(key, str) for key in spot.path):
            path = path_to_all(spot.path)
            if _ID_NAME.search(path):
                rules.append((len(spot.path) + ("id" not in path.lower()), Rule(json=path)))
        elif spot.attr and spot.attr.startswith("data-") and _ID_NAME.search(spot.attr):
            rules.append((1, Rule(css=f"[{spot.attr}]", attr=spot.attr)))
        elif spot.node and spot.attr == "href" and items[0].node:
            selectors = ["a", *islice(selectors_for(spot.node, items[0].node), 5)]
            rules += [(3, Rule(css=css, attr="href")) for css in selectors]
    target = Target(source, SOURCE_ID)
    for _, rule in sorted(rules, key=lambda entry: entry[0]):
        if tells_apart(target, (rule,), items):
            return rule
    return None


def tells_apart(target: Target, rules: tuple[Rule, ...], items: list[Area]) -> bool:
    """Whether nearly all of one page's items get different values from these rules."""
    read = target.reader(rules)
    return len({read(area).value for area in items} - {None}) >= 0.9 * len(items)


def _telling(source: Source, values: Values) -> list[tuple[Target, Any]]:
    """The values by which an item can be told from its neighbours."""
    targets = [(Target(source, name), value) for name, value in values.items() if value is not None]
    return [(target, value) for target, value in targets if target.kind != "boolean" and target.name != "currency"]


def _showing(target: Target, value: Any, area: Area) -> float:
    """1 if the area shows a value, and less if only as part of a text: `Case 1` is also in `Case 10`."""
    sightings = sightings_of(target, value, area)
    if not sightings and area.outer and area.outer.outer:
        return _showing(target, value, area.outer) / 2
    if not sightings:
        return 0.0
    return 0.4 if sightings[0].span else 1.0


def _share_shown(source: Source, area: Area, values: Values) -> float:
    wanted = _telling(source, values)
    return sum(_showing(target, value, area) > 0 for target, value in wanted) / len(wanted)


def _written(area: Area) -> str:
    return area.node.html or "" if area.node else str(area.place.own_data)


def identity_of(area: Area) -> object:
    """Equal for one item, whichever rule found it."""
    return area.node.mem_id if area.node else (area.page.url, str(area.place.own_data)[:200])


def _candidates(source: Source, page: Area, values: Values) -> Iterator[Candidate]:
    spots = []
    for target, value in _telling(source, values):
        sightings = sightings_of(target, value, page)
        whole = [each.spot for each in sightings if not each.span]
        if sightings:
            spots.append(whole or [each.spot for each in sightings])
    # The rarest values say best where the item is.
    for rare in sorted(spots, key=len)[:2]:
        for spot in rare[:_MOST_SIGHTINGS]:
            if spot.document:
                yield from _json_lists(spot, page)
            elif spot.node:
                yield from _cards(spot.node, page, spots)


def _json_lists(spot: Spot, page: Area) -> Iterator[Candidate]:
    assert spot.document
    lists = [depth for depth, key in enumerate(spot.path[:-1]) if isinstance(key, int)]
    for rule, cost in document_rules(spot.document, page):
        for depth in lists:
            path: JsonPath = spot.path[:depth]
            extra = 4.0 if decoys.names_others(path_to_all(path)) else 0.0
            # A script often holds only the first few items of a page.
            extra += 1.0 if rule.css else 0.0
            yield Candidate(structs.replace(rule, json=path_to_all(path)), 1.0 + cost + extra + 0.1 * depth)
        for outer, inner in pairwise(lists):
            each = Rule(json=path_to_all(spot.path[outer + 1 : inner]))
            yield Candidate(structs.replace(rule, json=path_to_all(spot.path[:outer]), each=each), 0.9 + cost)


def _cards(node: LexborNode, page: Area, spots: list[list[Spot]]) -> Iterator[Candidate]:
    """Selectors for the widest element around `node` that is one of a kind with others, and holds none of them."""
    assert page.node
    around = [node, *ancestors(node)]
    holders = [{each.mem_id for s in group if s.node for each in [s.node, *ancestors(s.node)]} for group in spots]
    levels = []
    for each in around[:12]:
        if each.tag not in ("td", "th", "body", "html", "head") and each.parent:
            shown = sum(each.mem_id in ids for ids in holders)
            levels.append((each, shown, _kin(each, page.node)))
    levels = [level for level in levels if len(level[2]) > 1] or levels[:3]
    if not levels:
        return
    most_shown = max(shown for _, shown, _ in levels)
    levels = [level for level in levels if level[1] == most_shown]
    most_kin = max(len(kin) for _, _, kin in levels)
    widest_first = [(card, kin) for card, _, kin in reversed(levels) if len(kin) >= 0.9 * most_kin]
    for rank, (card, kin) in enumerate(widest_first[:3]):
        extra = 0.6 * rank + (4.0 if decoys.is_of_others(card, page) else 0.0) + 4 / len(kin)
        yield from sorted(_selecting(card, kin, page, extra), key=lambda each: each.cost)[:8]


def _selecting(card: LexborNode, kin: set[int], page: Area, extra: float) -> Iterator[Candidate]:
    assert page.node
    looks = _looks(card)
    inner = next((child.tag for child in children(card) if child.tag != "th"), None)
    for css, cost in islice(selectors_for(card, page.node).items(), 60):
        if "lexbor-contains" in css.rpartition(" ")[2]:
            continue
        for selector, more in [(css, 0.0), (f"{css}:has(> {inner})", 0.7)][: 2 if inner else 1]:
            matches = page.node.css(selector)
            strangers = [each for each in matches if each.mem_id not in kin]
            missed = len(kin) - (len(matches) - len(strangers))
            # A card like these in another part of the page is an item too, unless it is only recommended.
            wrong = sum(not _is_alike(looks, each) or decoys.is_of_others(each, page) for each in strangers[:40])
            faults = missed + wrong + max(len(strangers) - 40, 0)
            penalty = 2 + 10 * min(faults / len(kin), 2) if faults else 0
            yield Candidate(Rule(css=selector), cost + more + extra + penalty)


def _kin(card: LexborNode, root: LexborNode) -> set[int]:
    """The elements at the same depth of the same tags as `card` that are built like it."""
    tags = [each.tag or "" for each in [card, *ancestors(card)]]
    path = " > ".join(tag if tag.isalnum() else "*" for tag in reversed(tags))
    looks = _looks(card)
    return {each.mem_id for each in root.css(path)[:2000] if _is_alike(looks, each)}


def _looks(node: LexborNode) -> set[tuple[object, ...]]:
    """The tags in an element, each with its first class."""
    elements = (each for each in islice(node.traverse(), 80) if each.is_element_node)
    return {(each.tag, *(each.attributes.get("class") or "").split()[:1]) for each in elements}


def _is_alike(looks: set[tuple[object, ...]], node: LexborNode) -> bool:
    other = _looks(node)
    return len(looks & other) >= 0.5 * max(len(looks), len(other))
