"""Learning rules from examples: pages, with the values that a person sees on them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from msgspec import structs

from scrapeledger.config.schema import CURRENCY
from scrapeledger.config.source import Rule, Rules, Source
from scrapeledger.errors import UsageError
from scrapeledger.extract.field_types import ValueFormat, field_types
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.formats.dates import doubtful_readings
from scrapeledger.formats.json import read_json
from scrapeledger.formats.money import SIGN, currency_of_sign
from scrapeledger.learn.areas import Area, spread
from scrapeledger.learn.candidates import occurrences_of, truth_of
from scrapeledger.learn.keys import key_for
from scrapeledger.learn.lists import Values, lists_for, locate
from scrapeledger.learn.results import LearnedRules, RuleEvidence, evidence_for
from scrapeledger.learn.search import find_rules
from scrapeledger.learn.targets import ITEMS, KnownValue, Target, with_rules
from scrapeledger.page.page import Page

_MOST_OTHERS = 200
_SHORTEST_LIST = 3


@dataclass(frozen=True)
class Example:
    """One item's values, as they stand on its page: `$1,299.00`, `1299`, or `none` for one that it lacks.

    Examples from one page share its `Page`.
    """

    page: Page
    values: Mapping[str, Any]
    origin: str = "The example"
    """Where it was given, for a message."""


def learn_rules(
    source: Source,
    examples: Sequence[Example],
    others: Sequence[Page] = (),
    *,
    is_list: bool | None = None,
    reader_works: bool = False,
) -> LearnedRules:
    """Find a rule for each field that the examples give, and `items` if they lie in a list.

    The rules are tried on the `others`, and on the other items of a list. Without `is_list`, the source and the pages
    say whether a page holds many items. With `reader_works`, the product reader gives the source's items: their keys
    stay, and it goes on filling what the rules don't. Raises UsageError for a value that does not suit its field.
    """
    learner = _ExampleLearner(source, examples, others)
    learner.find_items(is_list)
    for name in field_types(source.schema):
        if any(name in example.values for example in examples):
            learner.find_field(name)
    learned = learner.learned
    if not reader_works or ITEMS in learned.rules:
        learner.find_key()
    if reader_works and not learned.source.extract.uses_reader:
        learned.source = replace(learned.source, extract=structs.replace(learned.source.extract, reader="product"))
    return learned


def says_none(written: object, *, is_text: bool) -> bool:
    """Whether an example says that its item has no such value. In a text field, `None` is the word itself."""
    return isinstance(written, str) and (written if is_text else written.lower()).strip() == "none"


class _ExampleLearner:
    """Finds the examples' items on their pages, and hands each field's values to the search."""

    def __init__(self, source: Source, examples: Sequence[Example], others: Sequence[Page]) -> None:
        self.learned = LearnedRules(source)
        self._examples = examples
        self._pages = {page: Area.of(page) for page in [*(example.page for example in examples), *others]}
        self._values = self._typed_values()
        self._areas: list[Area | None] = []
        """Where each example's item is."""
        self._items: dict[Page, list[Area]] = {}

    @property
    def source(self) -> Source:
        return self.learned.source

    def find_items(self, is_list: bool | None) -> None:
        self._place_examples()
        pages = [example.page for example in self._examples]
        located = {area for area in self._areas if area}
        if self.source.extract.items and len(located) * 2 > len(pages):
            return
        if is_list is None and (self.source.extract.items or len(set(pages)) < len(pages)):
            is_list = True
        has_item_pages = self.source.extract.fields or (self.source.fetch and self.source.fetch.links)
        if is_list is False or (is_list is None and has_item_pages):
            return
        known = [(self._pages[page], values) for page, values in zip(pages, self._values, strict=True)]
        fits = lists_for(self.source, known)
        if is_list is None and not (fits and self._is_plainly_a_list(fits[0].rule)):
            return
        if not fits:
            self.learned.give_up(ITEMS, len(pages), "no list was found in which each example is an item")
            self._areas = [None] * len(pages)
            return
        best = fits[0]
        finds_nothing = not any(self._items[page] for page in pages)
        self.learned.adopt(ITEMS, (*self.source.extract.items, best.rule) if finds_nothing else (best.rule,))
        self._place_examples()
        others = sum(map(len, self._items.values())) - best.located
        located_count = sum(area is not None for area in self._areas)
        self.learned.evidence.append(RuleEvidence(ITEMS, "found", len(pages), located_count, [], others, others))

    def find_field(self, name: str) -> None:
        target = Target(self.source, name)
        known, names = [], []
        for example, values, area in zip(self._examples, self._values, self._areas, strict=True):
            if area and name in values:
                known.append(KnownValue(area, values[name]))
                names.append(example.origin)
        given = {each.area for each in known}
        others = spread([area for areas in self._items.values() for area in areas if area not in given], _MOST_OTHERS)
        shown = [each for each in known if each.value is not None]
        rules = _rules_for(target, known, others) if known else ()
        if not rules:
            problem = "no rule gives most of the examples"
            if known and not shown:
                problem = "each example says `none`"
            elif not any(occurrences_of(target, each.value, self._pages[each.area.page]) for each in shown):
                problem = "the pages do not show these values"
                if name in self.source.extract.card_fields:
                    problem += ", and their cards are not looked at"
            self.learned.give_up(target.key, len(known), problem)
            return
        self.learned.evidence.append(evidence_for(target, rules, known, names, others))
        if rules != target.rules:
            self.learned.adopt(target.key, rules)

    def find_key(self) -> None:
        """Add a rule for the key, unless the source has one that tells the items apart."""
        target = Target(self.source, SOURCE_ID)
        if not self.learned.rules or any(SOURCE_ID in values for values in self._values):
            return
        items = max(self._items.values(), key=len)
        if target.rules:
            keys = {reading.value for reading in map(target.reader(), items)} - {None}
            if ITEMS not in self.learned.rules or len(keys) >= 0.9 * len(items):
                return
        rules = key_for(self.source, items) if self.source.extract.items else (Rule(url=True),)
        if rules:
            self.learned.evidence.append(evidence_for(target, rules, [], [], items))
            self.learned.adopt(target.key, rules)
        else:
            self.learned.give_up(target.key, 0, "nothing was found that tells the items apart")

    def _place_examples(self) -> None:
        self._items = {page: area.items(self.source) for page, area in self._pages.items()}
        self._areas = []
        for example, values in zip(self._examples, self._values, strict=True):
            items = self._items[example.page]
            self._areas.append(locate(self.source, items, values) if self.source.extract.items else items[0])

    def _is_plainly_a_list(self, rule: Rule) -> bool:
        """Whether the first example is an item of this list. A product's page has lists too, but not around its h1."""
        listed = with_rules(self.source, ITEMS, (rule,))
        page = self._pages[self._examples[0].page]
        items = page.items(listed)
        item = locate(listed, items, self._values[0])
        if item is None or (page.node and len(items) < _SHORTEST_LIST):
            return False
        for name, value in self._values[0].items():
            if value is None:
                continue
            target = Target(listed, name)
            on_page = occurrences_of(target, value, page)
            if any(each.spot.node and each.spot.node.tag == "h1" and not each.span for each in on_page):
                return False
            is_shared = name == CURRENCY or target.kind == "boolean" or (item.outer and item.outer.outer)
            if on_page and not is_shared and not occurrences_of(target, value, item):
                return False
        return True

    def _typed_values(self) -> list[Values]:
        typed: list[Values] = [{} for _ in self._examples]
        for name in field_types(self.source.schema):
            target = Target(self.source, name)
            given = []
            for example, values in zip(self._examples, typed, strict=True):
                if says_none(example.values.get(name), is_text=target.kind == "text"):
                    values[name] = None
                elif name in example.values:
                    given.append((example, values))
            pattern = _time_format([each for each, _ in given], target)
            counts_minor_units = self._counts_minor_units(target, given)
            for example, values in given:
                written = example.values[name]
                try:
                    values[name] = _typed(target, written, self._currency(target, example, values), pattern)
                except ValueError as error:
                    problem = f"{str(written)!r} does not suit the {target.kind} field {name}: {error}"
                    raise UsageError(f"{example.origin}: {problem}. Correct it.") from None
                if counts_minor_units:
                    values[name] = int(written)
        return typed

    def _currency(self, target: Target, example: Example, values: Values) -> str | None:
        """The currency in which the rules that are found will count the example's money."""
        if values.get(CURRENCY):
            return str(values[CURRENCY])
        items = self._pages[example.page].items(self.source) if target.kind == "money" else []
        return target.currency(items[0]) if items else None

    def _counts_minor_units(self, target: Target, given: list[tuple[Example, Values]]) -> bool:
        """Whether examples such as 1299 mean 12.99: the pages show that, or call the number cents."""
        if target.kind != "money" or not all(str(each.values[target.name]).isdecimal() for each, _ in given):
            return False
        advantage = 0
        for example, values in given:
            page = self._pages[example.page]
            written = example.values[target.name]
            with suppress(ValueError):
                amount = _typed(target, written, self._currency(target, example, values), None)
                advantage += _how_plainly_shown(target, int(written), page) - _how_plainly_shown(target, amount, page)
        return advantage > 0


def _how_plainly_shown(target: Target, minor_units: int, page: Area) -> int:
    best = 0
    for spot, options, _ in occurrences_of(target, minor_units, page):
        is_in_cents = re.search(r"cents|minor|pence", f"{spot.path[-1:]}{spot.attr}", re.IGNORECASE)
        if re.search(SIGN, spot.text) or (is_in_cents and "scale" in options):
            return 2
        if "scale" not in options:
            best = 1
    return best


def _typed(target: Target, written: Any, currency: str | None, pattern: str | None) -> Any:
    """An example's value as the field stores it. Raises ValueError."""
    if isinstance(written, str):
        written = " ".join(written.split())
        if target.kind == "boolean" and truth_of(written) is not None:
            return truth_of(written)
        if target.kind == "json":
            with suppress(ValueError):
                written = read_json(written)
        if target.name == CURRENCY and not currency_of_sign(written):
            raise ValueError("write its code, such as USD")
    elif isinstance(written, float):
        written = Decimal(str(written))
    value_format = ValueFormat(target.source.extract.locale, format=pattern)
    return value_format.converter(target.name, target.kind)(written, currency)


def _time_format(examples: list[Example], target: Target) -> str | None:
    """The one pattern that fits all the dates, if they are written like 25/03/2026."""
    if target.kind != "timestamp" or not examples:
        return None
    readings = [dict(doubtful_readings(str(each.values[target.name]))) for each in examples]
    patterns = [pattern for pattern in readings[0] if all(pattern in each for each in readings)]
    if len(patterns) > 1:
        raise UsageError(
            f"{examples[0].origin}: in {examples[0].values[target.name]!r}, the day or the month could come first. "
            f"Write the dates of {target.name} as 2026-12-31."
        )
    return patterns[0] if patterns else None


def _rules_for(target: Target, known: list[KnownValue], others: list[Area]) -> Rules:
    """The field's rules once it has learned: its own if they are right, and none if nothing fits."""
    if target.rules and _agreeing(target, target.rules, known) == len(known):
        return target.rules
    rules, _ = find_rules(target, known, others)
    shown = [each for each in known if each.value is not None]
    if not rules or _agreeing(target, rules, shown) * 2 <= len(shown):
        return ()
    # Rules that find nothing here may be those of an earlier layout, so they stay.
    kept = (*target.rules, *rules)
    finds_nothing = not target.rules or all(target.reader()(each.area).value is None for each in known)
    return kept if finds_nothing or _agreeing(target, kept, known) > _agreeing(target, rules, known) else rules


def _agreeing(target: Target, rules: Rules, known: list[KnownValue]) -> int:
    read = target.reader(rules)
    return sum(target.agrees(read(each.area).value, each) for each in known)
