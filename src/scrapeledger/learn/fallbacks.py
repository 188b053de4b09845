"""The fallbacks with which one field gives its last good values again."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from scrapeledger.config.source import Rule, Rules
from scrapeledger.extract.field_types import Notation
from scrapeledger.learn import decoys
from scrapeledger.learn.areas import Area
from scrapeledger.learn.candidates import sightings_of
from scrapeledger.learn.fits import fits_for, spread
from scrapeledger.learn.presence import presence_candidates
from scrapeledger.learn.targets import FieldReading, Known, Target
from scrapeledger.learn.trust import FEWEST_AGREEING, ItemPair, Suspicion

_MOST_FALLBACKS = 3
_MOST_PAIRS = 40
# These add to a rule's cost. Two plain rules, for sales and for the rest, are better than one clever one for both.
_ALL_LEFT_OUT = 12.0
_CUT = 1.0
_DECOY = "(decoy)"
_ONLY_DECOYS = "the earlier values stand only where they are struck out, called former, or among other items"


def astray(target: Target, pairs: list[ItemPair], readings: list[FieldReading]) -> list[ItemPair]:
    """The items that lost their value, and those that changed it along with most that their rule used to read."""

    def group(pair: ItemPair) -> object:
        return pair.known.value if target.kind == "boolean" else pair.branch_then

    differing = [(pair, now) for pair, now in zip(pairs, readings, strict=True) if now.value != pair.known.value]
    sizes = Counter(map(group, pairs))
    moved = Counter(group(pair) for pair, _ in differing)
    return [pair for pair, now in differing if now.value is None or moved[group(pair)] * 2 > sizes[group(pair)]]


def sampled(target: Target, pairs: list[ItemPair]) -> list[ItemPair]:
    """A few dozen of them, with some of each kind."""
    groups: dict[object, list[ItemPair]] = {}
    for pair in pairs:
        truth = pair.known.value if target.kind == "boolean" else None
        groups.setdefault((truth, pair.branch_then, pair.now.branch), []).append(pair)
    return [pair for each in groups.values() for pair in spread(each, max(_MOST_PAIRS * len(each) // len(pairs), 6))]


def with_sales(target: Target, pairs: list[ItemPair]) -> list[ItemPair]:
    """Where an item's earlier price is struck out and a lower one stands beside it, that is the one to find."""
    if target.kind != "money" or decoys.names_former(target.name):
        return pairs
    return [pair._replace(known=_on_sale(target, pair.known)) if pair.now.value is None else pair for pair in pairs]


class FallbackSearch:
    """Adds rules to a field's own, one at a time, while each brings back the values of more items.

    `keeps_the_past` says whether earlier pages read as before under some rules.
    """

    def __init__(self, suspicion: Suspicion, others: list[Area], keeps_the_past: Callable[[Rules], bool]) -> None:
        self.obstacle = "no rule gives the earlier values of two or more items, beyond chance"
        """Why there is no fallback, if there is none."""
        self._suspicion = suspicion
        self._target = target = suspicion.target
        self._pairs = suspicion.pairs
        self._others = others
        self._keeps_the_past = keeps_the_past
        self._decoys: dict[tuple[str, Area], bool] = {}
        # A field that always read a struck-out price, under whatever name, is meant to.
        thens = [pair.then for pair in self._pairs[:6] if pair.then]
        was_decoy = sum(any(target.reads_decoy(rule, area) for rule in target.rules) for area in thens)
        self._minds_decoys = was_decoy * 2 <= len(thens)

    def rules(self) -> Rules:
        """All the field's rules, which are its own if nothing was found."""
        own = rules = self._target.rules
        for _ in range(_MOST_FALLBACKS):
            more = self._with_one_more(rules)
            if more is None:
                break
            rules = more
        areas = [*(pair.known.area for pair in self._pairs), *spread(self._others, _MOST_PAIRS)]
        if rules != own and any(each.branch == _DECOY for each in self._readings(rules, areas)):
            self.obstacle = _ONLY_DECOYS
            return own
        return rules

    def _with_one_more(self, rules: Rules) -> Rules | None:
        target, pairs = self._target, self._pairs
        areas = [pair.known.area for pair in pairs]
        before = self._readings(rules, areas)
        lost = astray(target, pairs, before)
        fewest = 1 if lost and self._is_a_sale(rules, lost) else FEWEST_AGREEING
        if len(lost) < fewest:
            return None
        known = [pair.known for pair in pairs]
        more = presence_candidates(target, known, self._suspicion.old_texts())
        is_presence = any(rule.exists for rule in target.rules)
        sought = known if is_presence else [pair.known for pair in lost]
        fits = fits_for(target, sought, self._others, seeds=[pair.known for pair in lost], more=more)
        choices = []
        for rank, fit in enumerate(fit for fit in fits if fit.agreeing >= fewest):
            for order, choice in enumerate(self._orders(rules, fit.rule)):
                after = self._readings(choice, areas)
                gain = self._agreeing(after) - self._agreeing(before)
                if gain < fewest:
                    if sum(each.branch == _DECOY for each in after) >= FEWEST_AGREEING:
                        self.obstacle = _ONLY_DECOYS
                    continue
                changed = zip(pairs, before, after, strict=True)
                decided = [(pair, new.value) for pair, old, new in changed if new.value not in (None, old.value)]
                if gain == 1 or self._suspicion.trusts(fit.rule, decided):
                    cost = fit.cost + _ALL_LEFT_OUT * (1 - gain / len(lost)) + (_CUT if fit.rule.regex else 0)
                    choices.append((cost, rank, order, choice))
        for *_, choice in sorted(choices, key=lambda each: each[:3]):
            if self._keeps_the_past(choice):
                return choice
            self.obstacle = "each rule that gives the earlier values would also change what earlier pages read"
        return None

    def _orders(self, rules: Rules, rule: Rule) -> list[Rules]:
        """The new rule goes last, unless the old ones find something else where it finds the value."""
        last, first = (*rules, rule), (rule, *rules)
        if rules != self._target.rules:
            return [last, first, (*rules[:-1], rule, rules[-1])]
        read = [pair for pair in self._pairs if pair.now.value is not None]
        is_misled = read and not any(pair.now.value == pair.known.value for pair in read)
        return [first, last] if is_misled and not rule.exists else [last, first]

    def _is_a_sale(self, rules: Rules, lost: list[ItemPair]) -> bool:
        """One item is enough for a second rule, if its price stands beside the struck-out one that the first finds."""
        return rules != self._target.rules and all(isinstance(pair.known.value, _SalePrice) for pair in lost)

    def _agreeing(self, readings: list[FieldReading]) -> int:
        pairs = zip(self._pairs, readings, strict=True)
        return sum(self._target.agrees(each.value, pair.known) for pair, each in pairs)

    def _readings(self, rules: Rules, areas: list[Area]) -> list[FieldReading]:
        """What the rules give. A decoy that a new rule takes counts as no value."""
        read = self._target.reader(rules)
        by_branch = {rule.name or str(number): rule for number, rule in enumerate(rules)}
        readings = []
        for area in areas:
            reading = read(area)
            rule = by_branch.get(reading.branch or "")
            if rule and rule not in self._target.rules and self._is_decoy(rule, area):
                reading = FieldReading(None, _DECOY)
            readings.append(reading)
        return readings

    def _is_decoy(self, rule: Rule, area: Area) -> bool:
        key = repr(rule), area
        if key not in self._decoys:
            self._decoys[key] = self._minds_decoys and self._target.reads_decoy(rule, area)
        return self._decoys[key]


class _SalePrice(int):
    """A price that was not stored, and is known from the struck-out one beside it."""


def _on_sale(target: Target, known: Known) -> Known:
    area = known.area
    nodes = [each.spot.node for each in sightings_of(target, known.value, area) if each.spot.node and not each.span]
    for node in nodes:
        text = decoys.lower_price_beside(node, area)
        if text and decoys.is_struck(node, area) and not decoys.is_of_others(node, area):
            with suppress(ValueError):
                price = Notation(target.source.extract.locale).money(text, target.currency(area))
                return Known(area, _SalePrice(price))
    return known
