"""The one search for a field's rules, from values that are known to stand in some areas.

The values are a person's examples, the cards that `init` has read, or what an earlier run read. Candidates are tried
on them and on other items. Rules are then taken one at a time, for as long as each gives more of the values.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from msgspec import structs

from scrapeledger.config.schema import CURRENCY
from scrapeledger.config.source import Rule, Rules
from scrapeledger.errors import UsageError
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.learn.areas import Area, loosely, spread
from scrapeledger.learn.booleans import is_about_the_field, presence_candidates, texts_found
from scrapeledger.learn.candidates import Candidate, candidates_for, truth_of
from scrapeledger.learn.targets import KnownValue, Target, words_in
from scrapeledger.page.markup import Selector

FEWEST_AGREEING = 2
"""How many of an earlier run's values a new rule must give. One alone may be on the page by chance."""

CHANGES_HISTORY = "each rule that was found would also change what earlier pages read"

_ONLY_MISLEADING = "the earlier values stand only where they are struck out, called former, or among other items"
_MOST_RULES = 3
_MOST_STARTS = 4
_MOST_CANDIDATES = 1200
_MOST_FITS = 80
_MOST_OTHERS = 30
_WIDEST_CUT = 2500
_HIGHEST_COST_FOR_ONE = 3.3
_MISLEADING = object()

# What each of these adds to a rule's cost.
_FITTING_NAME = -0.8
_NOTHING_ELSEWHERE = 6.0
_EVER_MISLED = 1.2
_ALWAYS_MISLED = 3.0
_NEVER_VARIES = 3.0
_INEXACT = 1.5
_HOPELESS = 3.0
_ALL_LEFT_OUT = 12.0


class EarlierRun(NamedTuple):
    """The run that the known values come from, where no person has given them."""

    items: list[Area]
    """Some of its items."""
    reads_alike: Callable[[Rules], bool]
    """Whether its pages, and those before it, read under these rules as they did."""
    is_redesigned: bool
    """Other rules of the source have stopped working since."""


def find_rules(
    target: Target, known: list[KnownValue], others: list[Area], earlier: EarlierRun | None = None
) -> tuple[Rules, str | None]:
    """Rules that give the `known` values, and values like them in the `others`. If none is new, also why not.

    The values of an `earlier` run may have changed since, and nobody has checked them. So the field then keeps its
    rules, several items must agree with a new one, and a struck-out price is never taken for today's.
    """
    return _Search(target, known, spread(others, _MOST_OTHERS), earlier).run()


def missed(target: Target, known: list[KnownValue], values: list[Any]) -> list[KnownValue]:
    """Those of an earlier run's values that are no longer read: they are lost, or most of their kind now differ."""

    def kind(each: KnownValue) -> object:
        return each.value if target.kind == "boolean" else each.branch

    differing = [(each, value) for each, value in zip(known, values, strict=True) if not target.agrees(value, each)]
    sizes = Counter(map(kind, known))
    changed = Counter(kind(each) for each, _ in differing)
    return [
        each for each, value in differing if value in (None, _MISLEADING) or changed[kind(each)] * 2 > sizes[kind(each)]
    ]


@dataclass
class _Fit:
    """A candidate that gives some of the values that are sought."""

    rule: Rule
    own_cost: float
    cost: float
    """Its own cost, adjusted by what it reads."""
    values: list[Any]
    agreeing: int


class _Search:
    """The state of one call of `find_rules`."""

    def __init__(self, target: Target, known: list[KnownValue], others: list[Area], earlier: EarlierRun | None) -> None:
        self._target = target
        self._known = known
        self._others = others
        self._earlier = earlier
        self._areas = [each.area for each in known]
        self._own = target.rules if earlier else ()
        self._problem = "no rule gives most of the examples"
        self._old_texts: set[str] = set()
        self._refuses_misleading = False
        if earlier:
            self._problem = "no rule gives the earlier values of two or more items, beyond chance"
            self._old_texts = texts_found(target, earlier.items)
            # A field that always read a struck-out price, under whatever name, is meant to.
            was_misled = [any(target.is_misled(rule, area) for rule in self._own) for area in earlier.items[:6]]
            self._refuses_misleading = sum(was_misled) * 2 <= len(was_misled)

    def run(self) -> tuple[Rules, str | None]:
        rules = self._own
        for _ in range(1 if self._target.kind == "boolean" else _MOST_RULES):
            choices = (choice for *_, choice in sorted(self._choices(rules), key=lambda each: each[:2]))
            more = next(filter(self._keeps_history, choices), None)
            if more is None:
                break
            rules = more
        if _MISLEADING in self._values(rules, [*self._areas, *self._others]):
            return self._own, _ONLY_MISLEADING
        return rules, self._problem if rules == self._own else None

    def _keeps_history(self, rules: Rules) -> bool:
        if self._earlier is None or self._earlier.reads_alike(rules):
            return True
        self._problem = CHANGES_HISTORY
        return False

    def _choices(self, rules: Rules) -> Iterator[tuple[int, float, Rules]]:
        """Each useful way to add one rule, with how many `none` examples it contradicts, and its cost."""
        target, known = self._target, self._known
        before = self._values(rules, self._areas)
        wrong = [each for each, value in zip(known, before, strict=True) if not target.agrees(value, each)]
        sought = [
            each for each in (missed(target, known, before) if self._earlier else wrong) if each.value is not None
        ]
        is_first = rules == self._own
        for fit in self._fits(sought) if sought else []:
            # Some rule gives any one value. Only a good one says that the site has a second way of showing it.
            needs_two = bool(self._earlier) if is_first else fit.own_cost > _HIGHEST_COST_FOR_ONE
            # The new rule goes last, unless one before it would find something else.
            for place in range(len(rules), -1, -1):
                choice = (*rules[:place], fit.rule, *rules[place:])
                after = self._values(choice, self._areas)
                gain = self._agreeing(after) - self._agreeing(before)
                if after.count(_MISLEADING) >= FEWEST_AGREEING:
                    self._problem = _ONLY_MISLEADING
                if gain >= (FEWEST_AGREEING if needs_two else 1) and self._is_no_chance(fit.rule, before, after, gain):
                    broken = sum(
                        each.value is None and value is not None for each, value in zip(known, after, strict=True)
                    )
                    yield broken, fit.cost + _ALL_LEFT_OUT * (1 - gain / len(sought)), choice

    def _is_no_chance(self, rule: Rule, before: list[Any], after: list[Any], gain: int) -> bool:
        """Whether a rule has found the field, and not a constant, a counter or an element that is there anyway."""
        target = self._target
        if target.kind == "boolean" or rule.exists:
            is_doubted = self._earlier is not None and not self._earlier.is_redesigned
            return is_about_the_field(target, rule, self._known, after, self._others, self._old_texts, is_doubted)
        if self._earlier is None or gain < FEWEST_AGREEING:
            return True
        decided = [(each, new) for each, old, new in zip(self._known, before, after, strict=True) if new != old]
        agreeing = [each.value for each, value in decided if target.agrees(value, each)]
        if target.is_named_by(rule) or target.name == CURRENCY or rule.map:
            return len(agreeing) * 4 >= len(decided)
        are_small = all(len(str(value)) < 3 for value in agreeing)
        return len(agreeing) * 2 >= len(decided) and len(set(agreeing)) >= (4 if are_small else 2)

    def _agreeing(self, values: list[Any]) -> int:
        return sum(map(self._target.agrees, values, self._known))

    def _values(self, rules: Rules, areas: list[Area]) -> list[Any]:
        """What the rules give. A misleading value that a new rule takes is marked, where those are refused."""
        if not rules:
            return [None] * len(areas)
        readings = list(map(self._target.reader(rules), areas))
        values = [each.value for each in readings]
        for number, rule in enumerate(rules):
            if self._refuses_misleading and rule not in self._own:
                for at, area in enumerate(areas):
                    if readings[at].branch == (rule.name or str(number)) and self._target.is_misled(rule, area):
                        values[at] = _MISLEADING
        return values

    def _fits(self, sought: list[KnownValue]) -> list[_Fit]:
        """The rules that give most of these values, best first."""
        target = self._target
        starts = spread(list({str(each.value): each for each in sought}.values()), _MOST_STARTS)
        candidates = presence_candidates(target, self._known, self._old_texts)
        if target.name == CURRENCY and not self._earlier:
            candidates.append(Candidate(Rule(value=sought[0].value), 2.0))
        for start in starts:
            candidates += candidates_for(target, start)
        # A rule is judged also by where it must find nothing.
        is_presence = any(rule.exists for rule in target.rules)
        judged_by = self._known if is_presence else [*sought, *(each for each in self._known if each.value is None)]
        fits = _varied(self._tried_on(judged_by, starts, _distinct(target, candidates)))
        for fit in fits:
            fit.cost += self._cost_of_readings(fit, judged_by)
        return sorted(fits, key=lambda fit: (-fit.agreeing, fit.cost))

    def _tried_on(
        self, known: list[KnownValue], starts: list[KnownValue], candidates: list[Candidate]
    ) -> Iterator[_Fit]:
        target = self._target
        areas = [*self._areas, *self._others]
        limit = _WIDEST_CUT + 3 * max(len(str(each.value)) for each in known)
        is_too_wide = cache(lambda css: any(_length_of(css, area) > limit for area in areas))
        bound = math.inf
        for rule, cost in candidates:
            try:
                # Patterns are many and slow, and in a long text they match by chance.
                cuts_text = rule.css and not (rule.json or rule.attr)
                if rule.regex and (cost > bound or (cuts_text and is_too_wide(rule.css))):
                    continue
                if target.kind == "boolean" and rule.map and not rule.exists:
                    rule = _with_whole_map(target, rule, areas)
                read = target.reader((rule,))
            except (UsageError, ValueError):
                continue  # A page can have names that no selector can spell.
            if not any(target.agrees(read(each.area).value, each) for each in starts):
                continue
            values = [read(each.area).value for each in known]
            pairs = zip(values, known, strict=True)
            are_exact = [value == each.value for value, each in pairs if target.agrees(value, each)]
            yield _Fit(rule, cost, cost + _INEXACT * are_exact.count(False) / len(are_exact), values, len(are_exact))
            if len(are_exact) == len(known):
                bound = min(bound, cost + _HOPELESS)

    def _cost_of_readings(self, fit: _Fit, known: list[KnownValue]) -> float:
        """What its readings add to a rule's cost. In other items, it should find values like the known ones."""
        target, others = self._target, self._others
        given = [each for each in self._known if each.value is not None]
        # If each known text stands by itself between two tags, a rule that gives more or less than that is wrong.
        stand_alone = target.kind == "text" and all(loosely(each.value) in each.area.pieces for each in given)
        elsewhere = [reading.value for reading in map(target.reader((fit.rule,)), others)]
        faults = 0.0
        for value, area in zip(elsewhere, others, strict=True):
            if value is None:
                faults += len(given) == len(self._known)
            elif not _is_like(value, given) or (stand_alone and loosely(value) not in area.pieces):
                faults += 1.5
        cost = _NOTHING_ELSEWHERE * faults / max(len(others), 1)
        values = [*fit.values, *elsewhere]
        areas = [*(each.area for each in known), *others]
        filled = [area for area, value in zip(areas, values, strict=True) if value is not None]
        if len(filled) > 3 and len(set(values) - {None}) == 1 and target.kind != "boolean":
            cost += _NEVER_VARIES
        misled = [target.is_misled(fit.rule, area) for area in (filled if target.is_number else filled[:3])]
        if any(misled):
            cost += _EVER_MISLED + _ALWAYS_MISLED * sum(misled) / len(misled)
        return cost


def _distinct(target: Target, candidates: list[Candidate]) -> list[Candidate]:
    by_text: dict[str, Candidate] = {}
    for rule, cost in sorted(candidates, key=lambda each: each.cost):
        if target.words & words_in(rule):
            cost += _FITTING_NAME
        by_text.setdefault(repr(rule), Candidate(rule, cost + len(f"{rule.css}{rule.json}{rule.regex}") / 200))
    return sorted(by_text.values(), key=lambda each: each.cost)[:_MOST_CANDIDATES]


def _length_of(css: str, area: Area) -> int:
    return sum(len(node.text(strip=True)) for node in Selector.of(css).select(area.node)) if area.node else 0


def _with_whole_map(target: Target, rule: Rule, areas: list[Area]) -> Rule:
    """The rule with each wording of the stock that it meets."""
    as_text = Target(target.source, SOURCE_ID)  # The key takes any text as it stands.
    read = as_text.reader((structs.replace(rule, map=None),))
    texts = {read(area).value or "" for area in areas}
    texts |= {text.replace("/InStock", "/OutOfStock") for text in texts}
    truths = {text: truth_of(text) for text in sorted(texts) if truth_of(text) is not None}
    return structs.replace(rule, map=truths | (rule.map or {}))


def _varied(fits: Iterator[_Fit]) -> list[_Fit]:
    """The best few of each way of reading the known values, so that a rule for only some items is not crowded out."""
    ranked = sorted(fits, key=lambda fit: (-fit.agreeing, fit.cost))
    seen: Counter[str] = Counter()
    kept = []
    for fit in ranked:
        reading = repr(fit.values)
        seen[reading] += 1
        if seen[reading] <= (_MOST_FITS if fit.agreeing == ranked[0].agreeing else 8):
            kept.append(fit)
    return kept[: 2 * _MOST_FITS]


def _is_like(value: Any, known: list[KnownValue]) -> bool:
    """Whether a text has about the length and the share of digits of some known one."""
    if not isinstance(value, str):
        return True
    for each in known:
        is_as_long = len(each.value) / 6 <= len(value) <= 4 * len(each.value) + 20
        if is_as_long and abs(_digit_share(value) - _digit_share(each.value)) < 0.4:
            return True
    return False


def _digit_share(text: str) -> float:
    return sum(map(str.isdigit, text)) / max(sum(map(str.isalnum, text)), 1)
