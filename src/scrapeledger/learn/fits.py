"""Trying candidates on the known values and on other items, and putting them in order of merit."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec import structs

from scrapeledger.config.source import Rule
from scrapeledger.errors import UsageError
from scrapeledger.learn.areas import Area, loosely
from scrapeledger.learn.candidates import Candidate, candidates_for, truth_of
from scrapeledger.learn.decoys import words_of
from scrapeledger.learn.targets import Known, Target
from scrapeledger.page.markup import Selector

_Member = TypeVar("_Member")

_MOST_SEEDS = 4
_MOST_CANDIDATES = 1200
_MOST_FITS = 80
_MOST_OTHERS = 30
_WIDEST_CUT = 2500

# What each of these adds to a rule's cost.
_FITTING_NAME = -0.8
_NOTHING_ELSEWHERE = 6.0
_ANY_DECOY = 1.2
_ALL_DECOYS = 3.0
_NEVER_VARIES = 3.0
_INEXACT = 1.5
_HOPELESS = 3.0


@dataclass
class Fit:
    """A candidate that gives some of the known values."""

    rule: Rule
    cost: float
    values: list[Any]
    """What it reads for each known value."""
    agreeing: int
    own_cost: float
    """Its cost before what it reads elsewhere is weighed."""
    elsewhere: list[Any] = field(default_factory=list)
    """What it reads in the other areas."""


def spread(members: Sequence[_Member], count: int) -> list[_Member]:
    """At most so many of them, evenly spaced."""
    if len(members) <= count:
        return list(members)
    return [members[number * len(members) // count] for number in range(count)]


def words_in(rule: Rule) -> set[str]:
    """The words by which a rule calls its value."""
    last_step = re.split(r"(?<!\)) (?![^(\[]*[)\]])", rule.css or "")[-2:]
    names = " ".join([rule.json or " ".join(last_step), rule.attr or ""])
    words = set(words_of(names).split())
    return words - {"div", "span", "class", "data", "lexbor", "contains", "has", "not", "nth", "of", "type", "first"}


def fits_for(
    target: Target, known: list[Known], others: list[Area], *, seeds: list[Known], more: Iterable[Candidate] = ()
) -> list[Fit]:
    """The rules that give most of the known values, best first. They are sought where the `seeds` stand."""
    by_value = {str(each.value): each for each in reversed(seeds)}
    found = list(more)
    seeds = spread(list(by_value.values())[::-1], _MOST_SEEDS)
    for seed in seeds:
        found += candidates_for(target, seed)
    others = spread(others, _MOST_OTHERS)
    fits = _tried(target, _distinct(target, found), known, seeds, [*(each.area for each in known), *others])
    fits.sort(key=lambda fit: (-fit.agreeing, fit.cost))
    fits = _varied(fits)
    for fit in fits:
        read = target.reader((fit.rule,))
        fit.elsewhere = [read(area).value for area in others]
    _weigh(target, fits, known, others)
    return sorted(fits, key=lambda fit: (-fit.agreeing, fit.cost))


def _distinct(target: Target, candidates: list[Candidate]) -> list[Candidate]:
    by_text: dict[str, Candidate] = {}
    for rule, cost in sorted(candidates, key=lambda each: each.cost):
        if target.words & words_in(rule):
            cost += _FITTING_NAME
        by_text.setdefault(repr(rule), Candidate(rule, cost + len(f"{rule.css}{rule.json}{rule.regex}") / 200))
    return sorted(by_text.values(), key=lambda each: each.cost)[:_MOST_CANDIDATES]


def _tried(
    target: Target, candidates: list[Candidate], known: list[Known], seeds: list[Known], areas: list[Area]
) -> list[Fit]:
    fits = []
    bound = math.inf
    too_wide: dict[str | None, bool] = {}
    for rule, cost in candidates:
        if cost > bound and rule.regex:
            continue  # These are many and slow, and too dear to win.
        try:
            if rule.regex and rule.css not in (None, "script") and not (rule.json or rule.attr):
                if rule.css not in too_wide:
                    too_wide[rule.css] = _is_too_wide(rule, known, areas)
                if too_wide[rule.css]:
                    continue
            if target.kind == "boolean" and rule.map and not rule.exists:
                rule = _with_whole_map(target, rule, areas)
            read = target.reader((rule,))
        except (UsageError, ValueError):
            continue  # A page can have names that no selector can spell.
        if len(known) > len(seeds) and not any(target.agrees(read(each.area).value, each) for each in seeds):
            continue
        values = [read(each.area).value for each in known]
        agreeing = [(value, each) for value, each in zip(values, known, strict=True) if target.agrees(value, each)]
        if agreeing:
            inexact = sum(value != each.value for value, each in agreeing) / len(agreeing)
            fits.append(Fit(rule, cost + _INEXACT * inexact, values, len(agreeing), cost))
        if len(agreeing) == len(known):
            bound = min(bound, cost + _HOPELESS)
    return fits


def _is_too_wide(rule: Rule, known: list[Known], areas: list[Area]) -> bool:
    """Whether a selector takes in so much text somewhere that a pattern would be slow there, and a lottery."""
    limit = _WIDEST_CUT + 3 * max(len(str(each.value)) for each in known)
    for area in areas:
        length = 0
        for node in Selector.of(rule.css or "*").select(area.node) if area.node else ():
            length += len(node.text(strip=True))
            if length > limit:
                return True
    return False


def _with_whole_map(target: Target, rule: Rule, areas: list[Area]) -> Rule:
    """The rule with each wording of the stock that it meets."""
    read = target.as_text().reader((structs.replace(rule, map=None),))
    texts = {read(area).value or "" for area in areas}
    texts |= {text.replace("/InStock", "/OutOfStock") for text in texts}
    truths = {text: truth_of(text) for text in sorted(texts) if truth_of(text) is not None}
    return structs.replace(rule, map=truths | (rule.map or {}))


def _varied(fits: list[Fit]) -> list[Fit]:
    """The best few of each way of reading the known values, so that a rule for only some items is not crowded out."""
    seen: Counter[str] = Counter()
    kept = []
    for fit in fits:
        reading = repr(fit.values)
        seen[reading] += 1
        if seen[reading] <= (_MOST_FITS if fit.agreeing == fits[0].agreeing else 8):
            kept.append(fit)
    return kept[: 2 * _MOST_FITS]


def _weigh(target: Target, fits: list[Fit], known: list[Known], others: list[Area]) -> None:
    """Adds to each cost by what the rule reads elsewhere: a value like the known ones, on which good rules concur."""
    if not fits:
        return
    best = [fit for fit in fits if fit.agreeing == fits[0].agreeing]
    support = [_support(best, number) for number in range(len(others))]
    areas = [*(each.area for each in known), *others]
    # If each known text stands by itself between two tags, a cut that gives more or less than that is wrong.
    stand_alone = target.kind == "text" and all(loosely(each.value) in each.area.pieces for each in known)
    for fit in fits:
        merit = 0.0
        for value, area, shares in zip(fit.elsewhere, others, support, strict=True):
            if value is None:
                continue
            is_torn = stand_alone and fit.rule.regex and loosely(value) not in area.pieces
            if is_torn or not _is_like(value, known):
                merit -= 0.5
            else:
                merit += 0.5 + 0.5 * shares.get(_plain(value), 0.0)
        if others:
            fit.cost += _NOTHING_ELSEWHERE * (1 - merit / len(others))
        values = [*fit.values, *fit.elsewhere]
        filled = [area for area, value in zip(areas, values, strict=True) if value is not None]
        if len(filled) > 3 and len(set(values) - {None}) == 1 and target.kind != "boolean":
            fit.cost += _NEVER_VARIES
        decoys = [target.reads_decoy(fit.rule, area) for area in (filled if target.is_number else filled[:3])]
        if any(decoys):
            fit.cost += _ANY_DECOY + _ALL_DECOYS * sum(decoys) / len(decoys)


def _support(fits: list[Fit], number: int) -> dict[Any, float]:
    """How much each value that is read in one other area is to be believed, from 0 to 1."""
    # Rules that read alike everywhere are one witness.
    witnesses: dict[str, Fit] = {}
    for fit in fits:
        witnesses.setdefault(repr(fit.elsewhere), fit)
    weights: defaultdict[Any, float] = defaultdict(float)
    for fit in witnesses.values():
        if fit.elsewhere[number] is not None:
            weights[_plain(fit.elsewhere[number])] += math.exp(-fit.cost / 2)
    return {value: weight / max(weights.values()) for value, weight in weights.items()}


def _plain(value: Any) -> Any:
    return loosely(value) if isinstance(value, str) else value


def _is_like(value: Any, known: list[Known]) -> bool:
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
