"""Fallbacks for the rules that stopped working, learned on the newest run from what the last good one read."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import count

from msgspec import structs

from scrapeledger.config.source import Rule, Rules, Source
from scrapeledger.extract.field_types import field_types
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.learn.areas import Area
from scrapeledger.learn.candidates import truth_of
from scrapeledger.learn.fallbacks import FallbackSearch, astray, sampled, with_sales
from scrapeledger.learn.fits import spread
from scrapeledger.learn.lessons import Lesson, RuleEvidence, evidence_for
from scrapeledger.learn.links import link_rules_for, links_on, still_shown
from scrapeledger.learn.lists import Values, identity_of, lists_for, locate
from scrapeledger.learn.past import RunHistory, SeenItem
from scrapeledger.learn.targets import FIELDS, FOLLOW, ITEMS, LINKS, Known, Target, rules_under, with_rules
from scrapeledger.learn.trust import FEWEST_AGREEING, ItemPair, Suspicion
from scrapeledger.page.page import Page

EarlierPages = Callable[[int], Iterable[tuple[int, Page]]]
"""Gives pages of the runs from that number back, each with its run's number."""

_MOST_ATTEMPTS = 4
_MOST_OTHERS = 200
_MOST_LOCATED = 24
_CHANGES_THE_PAST = "each rule that was found would also change what earlier pages read"
_CLASS = re.compile(r"""\bclass=["']?([^"'<>]*)""")


def mend_rules(source: Source, history: RunHistory, earlier: EarlierPages = lambda _: ()) -> Lesson:
    """Add a fallback to each rule that stopped working, such that the `earlier` pages read as before."""
    witnesses: list[tuple[int, Page]] = []
    given_up: set[str] = set()
    for attempt in count(1):
        mender = _Mender(source, history, witnesses, given_up)
        mender.mend()
        differences = mender.check(earlier)
        if not differences:
            break
        witnesses += [witness for _, witness in differences]
        if attempt >= _MOST_ATTEMPTS:
            given_up |= {key for key, _ in differences}
    return mender.lesson


@dataclass
class _Break:
    """Where a key's rules stopped working."""

    key: str
    good: int
    """The number of the last good run."""
    novel: set[str] = field(default_factory=set)
    """The class names that only the new layout has."""


class _Mender:
    def __init__(
        self, source: Source, history: RunHistory, witnesses: list[tuple[int, Page]], given_up: set[str]
    ) -> None:
        self.lesson = Lesson(source)
        self._original = source
        self._history = history
        self._witnesses = witnesses
        self._given_up = given_up
        self._mended: list[_Break] = []
        self._uses_store = False
        self._newest = 0

    @property
    def source(self) -> Source:
        return self.lesson.source

    def mend(self) -> None:
        source, history = self.source, self._history
        numbers = range(min(len(history.runs), 8))
        for key in (FOLLOW, LINKS):
            if any(_reads_content(rule) for rule in rules_under(source, key)):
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
        quiet = []
        for name in sorted(names, key=lambda name: (name != SOURCE_ID, kinds[name] == "boolean")):
            quiet += self._mend_field(Target(self.source, name))
        if self.lesson.evidence:
            self.lesson.evidence += quiet

    def check(self, earlier: EarlierPages) -> list[tuple[str, tuple[int, Page]]]:
        """The keys under which some earlier page would read differently, each with such a page."""
        differences = {}
        for number, page in earlier(min(each.good for each in self._mended)) if self._mended else ():
            self.lesson.pages_checked += 1
            area = Area.of(page)
            for each in self._mended:
                is_due = number >= each.good and each.key not in differences
                if is_due and not self._reads_alike(each, rules_under(self.source, each.key), area):
                    differences[each.key] = number, page
        return list(differences.items())

    # What all keys share

    def _break_at(self, key: str, good: int, new_pages: list[Area], working: Iterable[Area]) -> _Break:
        names = Counter(name for page in new_pages for name in _class_names(page))
        usual = {name for name, pages in names.items() if pages * 2 >= len(new_pages)}
        return _Break(key, good, usual.difference(*map(_class_names, working)))

    def _keeps_the_past(self, found: _Break, rules: Rules) -> bool:
        if found.key in self._given_up:
            return False
        history = self._history
        pages = [history.area(page) for number, page in self._witnesses if number >= found.good]
        if found.key in (LINKS, FOLLOW):
            pages += history.list_pages(self.source, found.good)
        else:
            pages += history.item_pages(self.source, found.good)
        return all(self._reads_alike(found, rules, page) for page in pages)

    def _reads_alike(self, found: _Break, rules: Rules, page: Area) -> bool:
        key, source = found.key, self.source
        old = rules_under(self._original, key)
        if key in (LINKS, FOLLOW):
            if page not in self._history.list_pages(source, found.good):
                return True  # Links are read once, by the crawl.
            is_alike = links_on(source, key, old, page) == links_on(source, key, rules, page)
        elif key == ITEMS:
            before, after = (list(map(identity_of, page.items(with_rules(source, key, each)))) for each in (old, rules))
            is_alike = before == after
        else:
            target = Target(source, key.removeprefix(FIELDS))
            readers = target.reader(old), target.reader(rules)
            readings = ([read(area)._replace(branch=None) for read in readers] for area in page.items(source))
            is_alike = all(was == now for was, now in readings)
        # A redesign may reach some pages before the rest, and those are meant to read differently.
        return is_alike or (len(found.novel) >= 3 and len(found.novel & _class_names(page)) >= 0.8 * len(found.novel))

    def _adopt(self, found: _Break, rules: Rules, evidence: RuleEvidence) -> None:
        """Names each new rule for the first day of the new layout. An old one that moves keeps its branch's name."""
        old = rules_under(self.source, found.key)
        day = self._history.runs[min(found.good, len(self._history.runs)) - 1].day
        taken = {rule.name for rule in old}
        free = (name for name in (day, *(f"{day}-{number}" for number in range(2, 99))) if name not in taken)
        named = []
        for place, rule in enumerate(rules):
            name = rule.name if rule in old else next(free)
            if name is None and found.key.startswith(FIELDS) and old.index(rule) != place:
                name = str(old.index(rule))
            named.append(structs.replace(rule, name=name))
        self.lesson.rules[found.key] = tuple(named)
        self.lesson.source = with_rules(self.source, found.key, tuple(named))
        self.lesson.evidence.append(evidence)
        self._mended.append(found)

    def _give_up(self, key: str, known: int, problem: str) -> None:
        self.lesson.evidence.append(RuleEvidence(key, "not found", known, problem=problem))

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
        is_dead = not any(given(newest).values())
        if missing < (1 if key == FOLLOW else FEWEST_AGREEING):
            # A list that has shrunk to one page rightly has no way on.
            if is_dead and (key == LINKS or sum(map(bool, given(good).values())) > 2):
                self._give_up(key, sum(map(len, lost.values())), "the pages do not show the earlier links")
            return
        found = self._break_at(key, good, list(known), (page for page, links in given(good).items() if links))
        choices = link_rules_for(source, key, known, set().union(*given(good).values()))
        rule = next((rule for rule in choices if self._keeps_the_past(found, (*old, rule))), None)
        if rule:
            agreeing = sum(len(links & links_on(source, key, (*old, rule), page)) for page, links in known.items())
            self._adopt(found, (*old, rule), RuleEvidence(key, "found", total, agreeing))
        elif is_dead:
            self._give_up(key, total, _CHANGES_THE_PAST if choices else "no rule gives just the earlier links")

    # Items

    def _mend_items(self) -> bool:
        """Says whether the newest run has items whose fields can be looked at."""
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
            found = self._break_at(ITEMS, good, pages, working)
            for fit in lists_for(source, known):
                if fit.is_decoy or fit.located < max(FEWEST_AGREEING, min(len(known), 12) * 0.6, located + 1):
                    continue
                problem = _CHANGES_THE_PAST
                rules = self._items_with(fit.rule, pages)
                if self._keeps_the_past(found, rules):
                    listed = with_rules(source, ITEMS, rules)
                    agreeing = sum(bool(locate(listed, history.items_on(listed, page), each)) for page, each in known)
                    self._adopt(found, rules, RuleEvidence(ITEMS, "found", len(known), agreeing))
                    return True
        if not has_items:
            self._give_up(ITEMS, len(known), problem)
        return has_items

    def _items_with(self, rule: Rule, pages: list[Area]) -> Rules:
        old = self.source.extract.items
        still_matches = any(self._history.items_on(self.source, page) for page in pages)
        return (rule, *old) if still_matches else (*old, rule)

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
        """Gives what is worth saying of the field only if the layout proves to have changed."""
        if not any(_reads_content(rule) and rule.scope != "card" for rule in target.rules):
            return []
        history = self._history
        pairs_since = cache(partial(self._pairs, target, self._newest))
        share_found = cache(partial(self._share_found, target))

        def is_emptied(number: int) -> bool:
            return share_found(self._newest) * 2 < share_found(number)

        def is_astray(share: float, number: int) -> bool:
            pairs = pairs_since(number)
            lost = astray(target, pairs, [pair.now for pair in pairs])
            return len(lost) >= max(FEWEST_AGREEING, share * len(pairs))

        good = history.last_good(self._newest, lambda number: is_emptied(number) or is_astray(0.5, number))
        if good is None:
            good = history.last_good(self._newest, partial(is_astray, 0))
        # A stored value may be from a card, which these pages lack.
        is_comparable = target.name not in self.source.extract.card_fields
        is_comparable &= self._uses_store or target.kind != "boolean"
        if good is None and not share_found(self._newest) and is_comparable:
            good = self._from_store()
            self._uses_store |= good is not None and is_emptied(good)
        if good is None or not share_found(good):
            return [] if share_found(self._newest) else [RuleEvidence(target.key, "unchecked")]
        pairs = pairs_since(good)
        if not is_emptied(good) and self._has_drifted(target, good, pairs):
            return []
        problem = self._add_fallbacks(target, good, pairs)
        if problem is None or not is_emptied(good):
            return []
        evidence = RuleEvidence(target.key, "not found", len(pairs), problem=problem)
        # Sales end and stock runs out, so a rule that found few values, or found a button, may rightly find none.
        if share_found(good) < 0.5 or (_is_presence(target) and self._may_be_so(pairs)):
            return [replace(evidence, outcome="unchecked")]
        self.lesson.evidence.append(evidence)
        return []

    def _add_fallbacks(self, target: Target, good: int, pairs: list[ItemPair]) -> str | None:
        """Gives what stands in the way, if it adds none."""
        if len(pairs) < FEWEST_AGREEING:
            return "fewer than two items have an earlier value to go by"
        history = self._history
        lost = astray(target, pairs, [pair.now for pair in pairs])
        new_pages = list({history.area(pair.known.area.page) for pair in lost})
        found = self._break_at(target.key, good, new_pages, {history.area(p.then.page) for p in lost if p.then})
        paired = {pair.known.area for pair in pairs}
        areas = [item.area for item in history.items(self.source, self._newest) if item.area]
        others = spread([area for area in areas if area not in paired], _MOST_OTHERS)
        suspicion = Suspicion(target, with_sales(target, sampled(target, pairs)), bool(self.lesson.evidence))
        search = FallbackSearch(suspicion, others, partial(self._keeps_the_past, found))
        rules = search.rules()
        if rules == target.rules:
            return search.obstacle
        known, names = [pair.known for pair in pairs], [pair.name for pair in pairs]
        self._adopt(found, rules, evidence_for(target, rules, known, names, others))
        return None

    def _share_found(self, target: Target, number: int) -> float:
        """Of a run's items, the share in which the field's rules find anything."""
        read = target.reader()
        values = [item.reading(target.name, read).value for item in self._history.items(self.source, number)]
        nothing = (target.rules[0].map or {}).get("false", False) if _is_presence(target) else None
        return sum(value is not None and value != nothing for value in values) / max(len(values), 1)

    def _has_drifted(self, target: Target, good: int, pairs: list[ItemPair]) -> bool:
        """Whether the values came apart bit by bit, as prices do, and not from one run to the next."""
        if good - 1 == self._newest or any(pair.now.value is None for pair in pairs):
            return False
        step = self._pairs(target, good - 1, good)
        moved = len(astray(target, step, [pair.now for pair in step]))
        return moved * 2 < len(astray(target, pairs, [pair.now for pair in pairs]))

    def _may_be_so(self, pairs: list[ItemPair]) -> bool:
        """Whether the items may really have lost an element: they are few, or say that they are sold out."""
        if self.lesson.evidence:
            return False
        spots = (spot for pair in pairs[:3] for spot in pair.known.area.spots)
        return len(pairs) < 5 or any(truth_of(spot.text) is False for spot in spots)

    def _pairs(self, target: Target, new: int, old: int) -> list[ItemPair]:
        """The items of one run that had a value in an earlier one."""
        read = target.reader()
        pairs = []
        for name, before, after in self._same_items(new, old, by_key=target.name != SOURCE_ID):
            then = before.reading(target.name, read)
            if then.value is not None:
                pairs.append(ItemPair(Known(after, then.value), name, before.area, then.branch, read(after)))
        return pairs

    def _same_items(self, new: int, old: int, *, by_key: bool) -> list[tuple[str, SeenItem, Area]]:
        """Each item of an earlier run, with its name and its area in a later one."""
        source, history = self.source, self._history
        before, after = history.items(source, old), history.items(source, new)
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
        for page, values in self._shown_items(before, history.item_pages(source, new)):
            area = locate(source, history.items_on(source, page), values)
            if area and values.get(SOURCE_ID) in keyed:
                located.append((values[SOURCE_ID], keyed[values[SOURCE_ID]], area))
        return located


def _reads_content(rule: Rule) -> bool:
    return bool(rule.css or rule.xpath or rule.json)


def _is_presence(target: Target) -> bool:
    return all(rule.exists for rule in target.rules)


def _class_names(page: Area) -> set[str]:
    return {name for names in _CLASS.findall(page.page.text) for name in names.split()}
