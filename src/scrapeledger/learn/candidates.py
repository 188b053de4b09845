"""The candidate rules that might read a known value in one area, each with its cost. `search` finds which do."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from msgspec import structs
from selectolax.lexbor import LexborNode

from scrapeledger.config.schema import CURRENCY
from scrapeledger.config.source import Rule
from scrapeledger.extract.field_types import ValueFormat
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.formats.dates import doubtful_readings
from scrapeledger.formats.json import read_json, write_json
from scrapeledger.formats.money import SIGN, currency_of_sign, may_mean, minor_digits
from scrapeledger.learn import misleading
from scrapeledger.learn.areas import Area, Spot, ancestors, loosely
from scrapeledger.learn.cuts import NUMERAL, cuts_for
from scrapeledger.learn.paths import document_rules, path_to_all, paths_to
from scrapeledger.learn.selectors import cell_under, cheapest, headings_above, selectors_for
from scrapeledger.learn.targets import KnownValue, Target
from scrapeledger.page.markup import attribute, folded_text
from scrapeledger.products.words import IN_STOCK, NEGATION, NONE_LEFT, SOLD_OUT

_MOST_OCCURRENCES = 24
_MOST_SELECTORS = 30
_LONGEST_AROUND = 600
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?\.? \w{3,} \d{4}|\w{3,} \d\d?, \d{4}")
_VALUE_ATTRIBUTES = ("content", "datetime", "href", "src", "value")


class Candidate(NamedTuple):
    """A rule that is worth trying. The less likely it is to last, the more it costs."""

    rule: Rule
    cost: float


class Occurrence(NamedTuple):
    """A spot that holds a value, and what a rule must do to its text to get the value."""

    spot: Spot
    options: dict[str, Any]
    span: tuple[int, int] | None = None
    """Where the value is in the text, if it has to be cut out."""


@lru_cache(maxsize=4096)
def truth_of(text: str) -> bool | None:
    """Whether a few words say that an item is in stock. None if they don't plainly say either."""
    if len(text) > 40:
        return None
    # Beside the words of shops, there are those of markup, such as schema.org's OutOfStock.
    if SOLD_OUT.search(text) or NONE_LEFT.search(text) or "outofstock" in text.lower():
        return False
    if (IN_STOCK.search(text) or re.search(r"(?i)\bavailable", text)) and not NEGATION.search(text):
        return True
    return None


def candidates_for(target: Target, known: KnownValue) -> list[Candidate]:
    """Rules that point at the value. One that is not in an item is sought in its parent, and then in the page."""
    area = known.area
    found = list(_within(target, known, area))
    if target.kind == "text" and area.outer is None:
        found += _from_url(target, known)
    outer = area.outer
    while outer and not found and target.name != SOURCE_ID:
        scope = "parent" if outer.outer else "page"
        for rule, cost in _within(target, known, outer):
            if not rule.json or not re.search(r"\[[\d?]", rule.json) or rule.css:
                found.append(Candidate(structs.replace(rule, scope=scope), cost + 1))
        outer = outer.outer
    return found


def occurrences_of(target: Target, value: Any, area: Area) -> list[Occurrence]:
    """Where the area shows a value: first as a spot's whole text, then as a part, shortest first."""
    if target.name == CURRENCY:
        found = _currency_occurrences(value, area)
    elif target.is_number:
        found = _number_occurrences(target, value, area, target.currency(area))
    elif target.kind == "timestamp":
        found = _time_occurrences(target, value, area)
    elif target.kind == "boolean":
        found = _truth_occurrences(value, area)
    elif target.kind == "json":
        found = _first_member_occurrences(value, area)
    else:
        found = _text_occurrences(value, area)
    return sorted(found, key=lambda each: (each.span is not None, len(each.spot.text)))


def _within(target: Target, known: KnownValue, area: Area) -> Iterator[Candidate]:
    occurrences = occurrences_of(target, known.value, area)
    whole = [each for each in occurrences if each.span is None]
    if target.is_number:
        # An item's whole text may have one amount today, and another beside it tomorrow.
        whole = [each for each in whole if each.spot.attr or not _is_all_of(each.spot, area)] or whole
    parts = [each for each in occurrences if each.span]
    numbers = [each for each in whole if not each.spot.attr and NUMERAL.fullmatch(each.spot.text)]
    if numbers and target.kind in ("integer", "decimal"):
        # A short number is also part of other texts, such as "2 Mill Lane".
        whole, parts = numbers, []
    elif area.outer and (area.node is None or area.node.tag == "tr") and any(not each.spot.attr for each in whole):
        # A column outlasts any pattern in the text of its rows.
        parts = []
    for spot, options, span in whole[:_MOST_OCCURRENCES] + parts[: _MOST_OCCURRENCES // 3]:
        cuts = {options.get("regex"): 0.3 * len(options)}
        if span:
            cuts = dict(cheapest(cuts_for(spot.text, *span), 24).items())
        for rule, cost in _pointing_at(target, spot, area, is_cut=bool(span or "regex" in options)):
            for regex, cut_cost in cuts.items():
                yield Candidate(structs.replace(rule, **options | {"regex": regex}), cost + cut_cost)


def _is_all_of(spot: Spot, area: Area) -> bool:
    return bool(spot.node and area.node and spot.node.mem_id == area.node.mem_id)


def _pointing_at(target: Target, spot: Spot, area: Area, *, is_cut: bool) -> Iterator[Candidate]:
    if spot.document:
        paths = paths_to(spot.document.data, spot.path)
        if target.kind == "json":
            paths = _paths_around(spot)
        for rule, cost in document_rules(spot.document, area):
            for path, path_cost in paths.items():
                yield Candidate(structs.replace(rule, json=path), 0.5 + cost + path_cost)
        return
    if spot.xml:
        yield Candidate(Rule(css=spot.xml, attr=spot.attr), 1.0)
        return
    assert spot.node and area.node
    extra = 0.0
    if not spot.attr and (heading := _heading_of(spot.node, area.node)):
        yield Candidate(Rule(xpath=cell_under(heading)), 2.0)
    if spot.attr:
        extra = 0.2 if spot.attr in _VALUE_ATTRIBUTES or spot.attr.startswith("data-") else 1.2
    selectors = _selectors(target, spot, area, is_cut=is_cut)
    for css, cost in islice(selectors, _MOST_SELECTORS // 6 if is_cut else _MOST_SELECTORS):
        yield Candidate(Rule(css=css, attr=spot.attr), cost + extra)
        if target.kind == "money" and not spot.attr:
            yield Candidate(Rule(css=f"{css}:not(del, del *, s, s *)"), cost + 0.8)


def _heading_of(cell: LexborNode, row: LexborNode) -> str | None:
    """The heading of the cell's column, if it names only that, and has no date or count that would change."""
    headings = headings_above(row)
    cells = [each.mem_id for each in row.iter() if each.tag in ("td", "th")]
    has_heading_row = any(box.css_first("th + th") for box in islice(ancestors(row), 2))
    if not (headings and has_heading_row and cell.mem_id in cells):
        return None
    heading = headings[cells.index(cell.mem_id)]
    return heading if headings.count(heading) == 1 and not re.search(r"['\d]", heading) else None


def _selectors(target: Target, spot: Spot, area: Area, *, is_cut: bool) -> Iterator[tuple[str, float]]:
    """The selectors by which a rule would come to the spot's text, and not to another first."""
    assert spot.node and area.node
    for css, cost in islice(selectors_for(spot.node, area.node).items(), 150):
        first = area.node.css_first(css)
        may_come_later = is_cut or target.kind == "money"
        if first is None or (not may_come_later and _text_of(first, spot) not in ("", spot.text)):
            continue
        matches = area.node.css(css)
        texts = list(islice(filter(None, (_text_of(node, spot) for node in matches)), 4))
        if not texts:
            continue
        if texts[0] == spot.text:
            is_one_of_many = len(set(texts)) > 1 and target.kind != "json"
            yield css, cost + (0.8 if is_one_of_many else 0.0)
        elif is_cut and len(matches) <= 30 and spot.text in texts and max(map(len, texts)) < 300:
            yield css, cost + 1.0
        elif target.kind == "money" and len(matches) <= 3 and misleading.is_struck(matches[0], area):
            yield css, cost


def _text_of(node: LexborNode, spot: Spot) -> str:
    if spot.attr:
        return (attribute(node, spot.attr) or "").strip()
    if spot.node and node.mem_id == spot.node.mem_id:
        return spot.text
    # A much longer text is not the spot's, and folding it takes time.
    text = node.text(strip=True)
    return text if len(text) > 2 * len(spot.text) + 300 else folded_text(node, mark_raised=False)


def _paths_around(spot: Spot) -> dict[str, float]:
    """For a `json` field: the objects and lists that hold the spot, and the list of all values at such a path."""
    assert spot.document
    paths = {path_to_all(spot.path): 1.0}
    for length in range(len(spot.path) + 1):
        paths |= paths_to(spot.document.data, spot.path[:length])
    return paths


def _from_url(target: Target, known: KnownValue) -> Iterator[Candidate]:
    url = known.area.page.url
    if url == known.value:
        yield Candidate(Rule(url=True), 0.0)
    elif target.name == SOURCE_ID and known.value in url:
        start = url.rindex(known.value)
        for regex, cost in cuts_for(url, start, start + len(known.value)).items():
            yield Candidate(Rule(url=True, regex=regex), 0.5 + cost)


def _text_occurrences(value: str, area: Area) -> Iterator[Occurrence]:
    loose = loosely(value)
    spaced = r"\s*".join(map(re.escape, value[:2000].split()))
    part = re.compile(rf"(?<![^\W\d]){spaced}(?![^\W\d])" if len(value) < 4 else spaced)
    for spot in area.spots:
        if spot.loose == loose:
            yield Occurrence(spot, {})
        elif spot.attr in ("href", "src") and len(spot.text) > 1 and loose.startswith("http"):
            if spot.text.startswith("/") and loose.endswith(spot.loose):
                yield Occurrence(spot, {})
        elif loose in spot.loose and len(spot.text) <= len(value) + _LONGEST_AROUND and len(value) <= 2000:
            yield from (Occurrence(spot, {}, found.span()) for found in islice(part.finditer(spot.text), 2))


def _number_occurrences(target: Target, value: Any, area: Area, currency: str | None) -> Iterator[Occurrence]:
    digits = re.sub(r"\D", "", f"{Decimal(value):f}").strip("0") or "0"
    scales: list[float | None] = [None]
    if target.kind == "money" and minor_digits(currency):
        scales.append(10.0 ** -minor_digits(currency))
    for spot in area.spots:
        if len(spot.text) > 200 or digits[-1] not in spot.text or digits not in re.sub(r"\D", "", spot.text):
            continue
        written = spot.value if spot.document else spot.text
        if spot.node and not spot.attr:
            written = folded_text(spot.node, mark_raised=target.kind == "money")
        is_for_machines = spot.text.isdecimal() and bool(spot.document or spot.attr)
        for scale in scales if is_for_machines else [None]:
            if _converted(target, written, currency, scale=scale) == value and len(spot.text) <= 60:
                yield Occurrence(spot, {"scale": scale} if scale else {})
                break
        else:
            for numeral in NUMERAL.finditer(spot.text):
                if spot.attr not in ("href", "src") and _converted(target, numeral[0], currency) == value:
                    yield Occurrence(spot, {}, numeral.span())


def _time_occurrences(target: Target, value: datetime, area: Area) -> Iterator[Occurrence]:
    seconds = str(int(value.timestamp()))

    def options_for(text: str) -> Iterator[dict[str, Any]]:
        if _converted(target, text, None) == value:
            yield {}
        else:
            yield from ({"format": pattern} for pattern, moment in doubtful_readings(text) if moment == value)

    for spot in area.spots:
        if spot.text == seconds:
            yield Occurrence(spot, {"format": "%s"})
        elif spot.text.isdecimal() and spot.text[:-3] == seconds:
            yield Occurrence(spot, {"scale": 0.001})
        elif len(spot.text) <= 200 and f"{value:%y}" in spot.text:
            whole = list(options_for(spot.text)) if len(spot.text) <= 40 else []
            yield from (Occurrence(spot, options) for options in whole)
            for date in [] if whole else _DATE.finditer(spot.text):
                yield from (Occurrence(spot, options, date.span()) for options in options_for(date[0]))


def _truth_occurrences(value: bool, area: Area) -> Iterator[Occurrence]:
    plain = ValueFormat()
    for spot in area.spots:
        if truth_of(spot.text) is value:
            yield Occurrence(spot, {"map": {spot.text: value}})
        elif len(spot.text) <= 5:
            with suppress(ValueError):
                if plain.boolean(spot.text, None) is value:
                    yield Occurrence(spot, {})


def _currency_occurrences(code: str, area: Area) -> Iterator[Occurrence]:
    for spot in area.spots:
        if len(spot.text) > 30:
            continue
        if currency_of_sign(spot.text) == code:
            yield Occurrence(spot, {})
            continue
        sign = re.search(SIGN, spot.text)
        if sign and NUMERAL.search(spot.text) and may_mean(sign[0], code):
            options: dict[str, Any] = {"regex": r"[^\d\s.,]+"}
            if not re.match(r"[\d\s.,]*" + re.escape(sign[0]), spot.text):
                options["regex"] = re.escape(sign[0])
            if currency_of_sign(sign[0]) != code:
                options["map"] = {sign[0]: code}
            yield Occurrence(spot, options)


def _first_member_occurrences(value: str, area: Area) -> Iterator[Occurrence]:
    """Where a list or an object is, going by its first plain value."""
    first = whole = read_json(value)
    while first and isinstance(first, dict | list):
        first = next(iter(first.values() if isinstance(first, dict) else first))
    loose = loosely(first if isinstance(first, str) else write_json(first))
    for spot in area.spots:
        if spot.loose == loose:
            yield Occurrence(spot, {"all": True} if isinstance(whole, list) and not spot.document else {})


def _converted(target: Target, written: Any, currency: str | None, scale: float | None = None) -> Any:
    """The value that the field would take from a text, for people or for machines, or None."""
    exact_scale = Decimal(str(scale)) if scale else None
    is_plain = isinstance(written, str) and bool(re.fullmatch(r"\d+\.(\d|\d{4,})", written))
    value_format = ValueFormat(target.source.extract.locale, is_plain, exact_scale)
    try:
        return value_format.converter(target.name, target.kind)(written, currency)
    except ValueError:
        return None
