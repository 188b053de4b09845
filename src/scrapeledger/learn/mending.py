"""Mending: finding which rules stopped working, and learning new ones from what the last good run read."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from statistics import median
from typing import Any, NamedTuple

from msgspec import structs

from scrapeledger.config.source import Rule, Rules, Source
from scrapeledger.extract.field_types import ValueFormat, field_types
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.learn import misleading
from scrapeledger.learn.areas import Area, spread
from scrapeledger.learn.candidates import occurrences_of, truth_of
from scrapeledger.learn.history import RunHistory, SeenItem
from scrapeledger.learn.links import link_rules_for, links_on, still_shown
from scrapeledger.learn.lists import Values, lists_for, locate
from scrapeledger.learn.results import LearnedRules, RuleEvidence, evidence_for
from scrapeledger.learn.search import CHANGES_HISTORY, FEWEST_AGREEING, EarlierRun, find_rules, missed
from scrapeledger.learn.targets import FIELDS, FOLLOW, ITEMS, LINKS, KnownValue, Target, rules_under, with_rules
from scrapeledger.page.page import Page

EarlierPages = Callable[[int], Iterable[Page]]
"""Gives pages of the runs from that number back."""

_MOST_KNOWN = 40
_MOST_OTHERS = 200
_MOST_LOCATED = 24
_CLASS = re.compile(r"""\bclass=["']?([^"'<>]*)""")


def mend_rules(source: Source, history: RunHistory, earlier: EarlierPages = lambda _: ()) -> LearnedRules:
    """Add a fallback to each rule that stopped working, such that the `earlier` pages read as before."""
    mender = _Mender(source, history, earlier)
    mender.mend()
    return mender.learned


class _Pair(NamedTuple):
    """One item in the newest run, with what it was in the last good one."""

    known: KnownValue
    """Its earlier value, in its area of today."""
    name: str
    then: Area | None
    now: Any
    """What the field's own rules give today."""


class _Mender:
    """The state of one call of `mend_rules`. Runs go by their numbers in the history."""

    def __init__(self, source: Source, history: RunHistory, earlier: EarlierPages) -> None:
        self.learned = LearnedRules(source)
        self._history = history
        self._earlier = earlier
        self._changed_pages: list[tuple[int, Area]] = []
        """Earlier pages that some rule would have changed, with the run from which they count. They are tried first."""
        self._uses_store = False
        self._newest = 0

    @property
    def source(self) -> Source:
        return self.learned.source

    def mend(self) -> None:
        source, history = self.source, self._history
        numbers = range(min(len(history.runs), 8))
        for key in (FOLLOW, LINKS):
            if any(map(_reads_content, rules_under(source, key))):
                newest = next((number for number in numbers if history.list_pages(source, number)), None)
                if newest is not None:
                    self._mend_links(key, newest)
        newest = next((number for number in numbers if history.item_pages(source, number)), None)
        if newest is None:
            return
        self._newest = newest
        if source.extract.items and not self._mend_items():
            return
        kinds = field_types(source.schema)
        names = [name for name in kinds if name in source.extract.fields]
        # The key pairs the items. Booleans come last, since they need to know whether the layout has changed.
        unchecked = []
        for name in sorted(names, key=lambda name: (name != SOURCE_ID, kinds[name] == "boolean")):
            unchecked += self._mend_field(Target(self.source, name))
        if self.learned.evidence:
            self.learned.evidence += unchecked

    # What all keys share

    def _history_check(
        self, key: str, good: int, new_pages: list[Area], working: Iterable[Area]
    ) -> Callable[[Rules], bool]:
        """A test of whether the pages of the `good` run and before read under new rules as they did.

        A redesign may reach some pages before the rest, and those are meant to read differently. They are known by
        the class names that the `new_pages` have and the `working` ones lack.
        """
        source, history = self.source, self._history
        names = Counter(name for page in new_pages for name in _class_names(page))
        new_names = {name for name, pages in names.items() if pages * 2 >= len(new_pages)}
        new_names.difference_update(*map(_class_names, working))

        def reads_alike(rules: Rules) -> bool:
            before, after = _reader(source, key, rules_under(source, key)), _reader(source, key, rules)

            def is_changed(page: Area) -> bool:
                is_new = len(new_names) >= 3 and len(new_names & _class_names(page)) >= 0.8 * len(new_names)
                return not is_new and before(page) != after(page)

            if key in (LINKS, FOLLOW):
                return not any(map(is_changed, history.list_pages(source, good)))  # A crawl reads links only once.
            changed_before = [page for number, page in self._changed_pages if number >= good]
            if any(map(is_changed, [*changed_before, *history.item_pages(source, good)])):
                return False
            for count, page in enumerate(map(Area.of, self._earlier(good)), 1):
                if is_changed(page):
                    self._changed_pages.append((good, page))
                    return False
                self.learned.pages_checked = max(count, self.learned.pages_checked)
            return True

        return reads_alike

    def _adopt(self, good: int, rules: Rules, evidence: RuleEvidence) -> None:
        """Take the rules. A new one is named after the new layout's first day, and one that moves keeps its name."""
        old = rules_under(self.source, evidence.key)
        day = self._history.runs[min(good, len(self._history.runs)) - 1].day
        taken = {rule.name for rule in old}
        free = (name for name in (day, *(f"{day}-{number}" for number in range(2, 99))) if name not in taken)
        named = []
        for place, rule in enumerate(rules):
            name = rule.name if rule in old else next(free)
            if name is None and evidence.field and old.index(rule) != place:
                name = str(old.index(rule))
            named.append(structs.replace(rule, name=name))
        self.learned.adopt(evidence.key, tuple(named))
        self.learned.evidence.append(evidence)

    def _from_store(self) -> int | None:
        """The store's number, if it has values."""
        number = self._history.store_number
        return number if self._history.items(self.source, number) else None

    # Links

    def _mend_links(self, key: str, newest: int) -> None:
        source, history = self.source, self._history
        old = rules_under(source, key)

        @cache
        def given(number: int) -> dict[Area, set[str]]:
            return {page: links_on(source, key, old, page) for page in history.list_pages(source, number)}

        def lost_since(number: int) -> dict[Area, set[str]]:
            """The links of each page that gives less than half of them, and no others in their place."""
            then = {page.page.url: links for page, links in given(number).items()}
            pages = {page: then.get(page.page.url, set()) for page in given(newest)}
            return {page: links for page, links in pages.items() if len(given(newest)[page]) * 2 < len(links)}

        good = history.last_good(newest, lambda number: bool(lost_since(number)))
        if good is None:
            return
        lost = lost_since(good)
        known = {page: shown for page, links in lost.items() if (shown := still_shown(page, links))}
        missing = sum(len(links - given(newest)[page]) for page, links in known.items())
        total = sum(map(len, known.values()))
        finds_nothing = not any(given(newest).values())
        if missing < (1 if key == FOLLOW else FEWEST_AGREEING):
            # A list that has shrunk to one page rightly has no next page.
            if finds_nothing and (key == LINKS or sum(map(bool, given(good).values())) > 2):
                self.learned.give_up(key, sum(map(len, lost.values())), "the pages do not show the earlier links")
            return
        working = [page for page, links in given(good).items() if links]
        reads_alike = self._history_check(key, good, list(known), working)
        choices = link_rules_for(source, key, known, set().union(*given(good).values()))
        rule = next((rule for rule in choices if reads_alike((*old, rule))), None)
        if rule:
            agreeing = sum(len(links & links_on(source, key, (*old, rule), page)) for page, links in known.items())
            self._adopt(good, (*old, rule), RuleEvidence(key, "found", total, agreeing))
        elif finds_nothing:
            self.learned.give_up(key, total, CHANGES_HISTORY if choices else "no rule gives just the earlier links")

    # Items

    def _mend_items(self) -> bool:
        """Mend `items` if need be, and say whether the newest run has items whose fields can be looked at."""
        source, history = self.source, self._history
        pages = history.item_pages(source, self._newest)
        urls = {page.page.url for page in pages}

        def read_well(number: int) -> int:
            items = history.items(source, number)
            on_the_same_pages = [item for item in items if item.url in urls]
            return len({values.get(SOURCE_ID) for values in self._values_of(on_the_same_pages or items)} - {None})

        now = read_well(self._newest)
        good = history.last_good(self._newest, lambda number: read_well(number) > 2 * now)
        if good is None and not now:
            good = self._from_store()
            self._uses_store = good is not None
        has_items = bool(history.items(source, self._newest))
        if good is None:
            return has_items
        known = self._shown_items(history.items(source, good), pages)
        located = len({locate(source, history.items_on(source, page), values) for page, values in known} - {None})
        problem = "the pages show fewer than two of the earlier items"
        if len(known) >= FEWEST_AGREEING and located * 2 <= len(known):
            problem = "no list was found that has the earlier items"
            working = {history.area(item.area.page) for item in history.items(source, good) if item.area}
            reads_alike = self._history_check(ITEMS, good, pages, working)
            for fit in lists_for(source, known):
                if fit.is_related or fit.located < max(FEWEST_AGREEING, min(len(known), 12) * 0.6, located + 1):
                    continue
                problem = CHANGES_HISTORY
                rules = (fit.rule, *source.extract.items) if has_items else (*source.extract.items, fit.rule)
                if reads_alike(rules):
                    listed = with_rules(source, ITEMS, rules)
                    agreeing = sum(bool(locate(listed, history.items_on(listed, page), each)) for page, each in known)
                    self._adopt(good, rules, RuleEvidence(ITEMS, "found", len(known), agreeing))
                    return True
        if not has_items:
            self.learned.give_up(ITEMS, len(known), problem)
        return has_items

    def _values_of(self, items: list[SeenItem], names: Iterable[str] = (SOURCE_ID,)) -> list[Values]:
        readers = {name: Target(self.source, name).reader() for name in names}
        return [{name: item.reading(name, read).value for name, read in readers.items()} for item in items]

    def _shown_items(self, items: list[SeenItem], pages: list[Area]) -> list[tuple[Area, Values]]:
        """Some of the earlier items, each with the page that seems to show it today."""
        fields = self.source.extract.fields
        names = [name for name, rules in fields.items() if any(map(_reads_content, rules))]
        urls = {page.page.url for page in pages}
        items = spread([item for item in items if item.url in urls] or items, 8 * _MOST_LOCATED)
        all_values = self._values_of(items, names)
        uses = Counter(value for values in all_values for value in set(values.values()))
        shown = []
        for item, values in zip(items, all_values, strict=True):
            texts = [value for value in values.values() if isinstance(value, str) and uses[value] == 1]
            for page in sorted(pages, key=lambda page: page.page.url != item.url):
                if any(text in page.page.text for text in texts):
                    shown.append((page, values))
                    break
        return spread(shown, _MOST_LOCATED)

    # Fields

    def _mend_field(self, target: Target) -> list[RuleEvidence]:
        """Mend one field. The evidence that it returns is to be shown only if the layout proves to have changed."""
        if not any(_reads_content(rule) and rule.scope != "card" for rule in target.rules):
            return []
        history = self._history
        pairs_since = cache(partial(self._pairs, target))
        share_found = cache(partial(self._share_found, target))

        def is_emptied(number: int) -> bool:
            return share_found(self._newest) * 2 < share_found(number)

        def has_lost(share: float, number: int) -> bool:
            pairs = pairs_since(number)
            return len(_lost(target, pairs)) >= max(FEWEST_AGREEING, share * len(pairs))

        good = history.last_good(self._newest, lambda number: is_emptied(number) or has_lost(0.5, number))
        if good is None:
            good = history.last_good(self._newest, partial(has_lost, 0))
        # A stored value may be from a card, which these pages lack.
        is_comparable = target.name not in self.source.extract.card_fields
        is_comparable &= self._uses_store or target.kind != "boolean"
        if good is None and not share_found(self._newest) and is_comparable:
            good = self._from_store()
            self._uses_store |= good is not None and is_emptied(good)
        if good is None or not share_found(good):
            return [] if share_found(self._newest) else [RuleEvidence(target.key, "unchecked")]
        pairs = pairs_since(good)
        problem = self._learn(target, good, pairs)
        if problem is None or not is_emptied(good):
            return []
        evidence = RuleEvidence(target.key, "not found", len(pairs), problem=problem)
        # Sales end and stock runs out, so a rule that found few values, or found a button, may rightly find none.
        if share_found(good) < 0.5 or (_is_presence(target) and self._may_be_so(pairs)):
            return [replace(evidence, outcome="unchecked")]
        self.learned.evidence.append(evidence)
        return []

    def _learn(self, target: Target, good: int, pairs: list[_Pair]) -> str | None:
        """Search for a rule that gives the earlier values, and take it. If there is none, say why."""
        if len(pairs) < FEWEST_AGREEING:
            return "fewer than two items have an earlier value to go by"
        history = self._history
        lost = _lost(target, pairs)
        new_pages = list({history.area(pair.known.area.page) for pair in lost})
        working = {history.area(pair.then.page) for pair in lost if pair.then}
        paired = {pair.known.area for pair in pairs}
        areas = [item.area for item in history.items(self.source, self._newest) if item.area]
        others = spread([area for area in areas if area not in paired], _MOST_OTHERS)
        sample = _sample(target, pairs)
        reads_alike = self._history_check(target.key, good, new_pages, working)
        earlier = EarlierRun([pair.then for pair in sample if pair.then], reads_alike, bool(self.learned.evidence))
        rules, problem = find_rules(target, [_value_to_find(target, pair) for pair in sample], others, earlier)
        if problem is None:
            known, names = [pair.known for pair in pairs], [pair.name for pair in pairs]
            self._adopt(good, rules, evidence_for(target, rules, known, names, others))
        return problem

    def _share_found(self, target: Target, number: int) -> float:
        """The share of a run's items in which the field's rules find anything."""
        read = target.reader()
        values = [item.reading(target.name, read).value for item in self._history.items(self.source, number)]
        nothing = (target.rules[0].map or {}).get("false", False) if _is_presence(target) else None
        return sum(value is not None and value != nothing for value in values) / max(len(values), 1)

    def _may_be_so(self, pairs: list[_Pair]) -> bool:
        """Whether the items may really have lost an element: they are few, or say that they are sold out."""
        if self.learned.evidence:
            return False
        spots = (spot for pair in pairs[:3] for spot in pair.known.area.spots)
        return len(pairs) < 5 or any(truth_of(spot.text) is False for spot in spots)

    def _pairs(self, target: Target, old: int) -> list[_Pair]:
        """The items of the newest run that had a value in an earlier one."""
        read = target.reader()
        pairs = []
        for name, before, after in self._same_items(old, by_key=target.name != SOURCE_ID):
            then = before.reading(target.name, read)
            if then.value is not None:
                pairs.append(_Pair(KnownValue(after, then.value, then.branch), name, before.area, read(after).value))
        return pairs

    def _same_items(self, old: int, *, by_key: bool) -> list[tuple[str, SeenItem, Area]]:
        """Each item of an earlier run, with its name and its area in the newest."""
        source, history = self.source, self._history
        before, after = history.items(source, old), history.items(source, self._newest)
        keys_before = [values[SOURCE_ID] for values in self._values_of(before)]
        keys_after = [values[SOURCE_ID] for values in self._values_of(after)]
        areas = {key: item.area for key, item in zip(keys_after, after, strict=True) if key is not None}
        keyed = {key: item for key, item in zip(keys_before, before, strict=True) if key is not None}
        same = [(key, item, area) for key, item in keyed.items() if (area := areas.get(key))]
        are_distinct = len(areas) >= 0.9 * len(after)
        keys_work = len(same) * 2 >= min(len(keyed), len(after)) or (are_distinct and len(same) >= FEWEST_AGREEING)
        if keys_work and (by_key or None not in keys_after):
            return same
        if not source.extract.items:
            by_url = {item.url: item.area for item in after}
            return [(key, item, area) for key, item in keyed.items() if (area := by_url.get(item.url))]
        located = []
        for page, values in self._shown_items(before, history.item_pages(source, self._newest)):
            area = locate(source, history.items_on(source, page), values)
            if area and values.get(SOURCE_ID) in keyed:
                located.append((values[SOURCE_ID], keyed[values[SOURCE_ID]], area))
        return located


def _lost(target: Target, pairs: list[_Pair]) -> list[_Pair]:
    """The items whose value the field's rules no longer find. Prices that have all fallen a little are a sale."""
    areas = {each.area for each in missed(target, [pair.known for pair in pairs], [pair.now for pair in pairs])}
    lost = [pair for pair in pairs if pair.known.area in areas]
    read = [pair for pair in lost if pair.now is not None]
    if target.kind == "money" and len({pair.now for pair in read}) > 1:
        has_fallen = 0.3 <= median(pair.now / (pair.known.value or 1) for pair in read) <= 1
        if has_fallen and not any(target.is_misled(rule, read[0].known.area) for rule in target.rules):
            return [pair for pair in lost if pair.now is None]
    return lost


def _sample(target: Target, pairs: list[_Pair]) -> list[_Pair]:
    """A few dozen of the pairs, with some of each kind."""
    kinds: dict[object, list[_Pair]] = {}
    for pair in pairs:
        truth = pair.known.value if target.kind == "boolean" else None
        kinds.setdefault((truth, pair.known.branch, pair.now is None), []).append(pair)
    return [pair for each in kinds.values() for pair in spread(each, max(_MOST_KNOWN * len(each) // len(pairs), 6))]


def _value_to_find(target: Target, pair: _Pair) -> KnownValue:
    """The earlier value, unless that is a price which is now struck out beside a lower one."""
    area = pair.known.area
    if target.kind != "money" or pair.now is not None or misleading.names_former(target.name):
        return pair.known
    for spot, _, span in occurrences_of(target, pair.known.value, area):
        if spot.node and not span and misleading.is_struck(spot.node, area):
            with suppress(ValueError):
                lower = misleading.lower_price_beside(spot.node, area) or ""
                return pair.known._replace(
                    value=ValueFormat(target.source.extract.locale).money(lower, target.currency(area))
                )
    return pair.known


def _reader(source: Source, key: str, rules: Rules) -> Callable[[Area], object]:
    """All that these rules read on a page."""
    if key in (LINKS, FOLLOW):
        return partial(links_on, source, key, rules)
    if key == ITEMS:
        return lambda page: [item.identity for item in page.items(with_rules(source, key, rules))]
    read = Target(source, key.removeprefix(FIELDS)).reader(rules)
    return lambda page: [read(item)._replace(branch=None) for item in page.items(source)]


def _reads_content(rule: Rule) -> bool:
    return bool(rule.css or rule.xpath or rule.json)


def _is_presence(target: Target) -> bool:
    return all(rule.exists for rule in target.rules)


def _class_names(page: Area) -> set[str]:
    return {name for names in _CLASS.findall(page.page.text) for name in names.split()}
