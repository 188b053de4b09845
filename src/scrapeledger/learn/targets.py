"""The target of a search: a field whose rule is sought. What a rule reads is always found by the real extractor."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import structs
from selectolax.lexbor import LexborNode

from scrapeledger.config.schema import CURRENCY
from scrapeledger.config.source import Rule, Rules, Source
from scrapeledger.extract.field_types import field_types
from scrapeledger.extract.rows import Row
from scrapeledger.extract.rule_fields import FieldReader
from scrapeledger.formats.money import SIGN
from scrapeledger.formats.text import words_of
from scrapeledger.learn import misleading
from scrapeledger.learn.areas import Area, loosely
from scrapeledger.page import markup
from scrapeledger.page.page import PageLimitError
from scrapeledger.page.rules import Matcher
from scrapeledger.products.regions import is_among_related

ITEMS, LINKS, FOLLOW = "extract.items", "fetch.links", "fetch.follow"
FIELDS = "extract.fields."

_PRICE = rf"(?:{SIGN}) ?\d[\d.,]*|\d[\d.,]* ?(?:{SIGN})|\d+[.,]\d\d"
_VAGUE_WORDS = {
    *("a", "b", "p", "s", "d", "w", "div", "span", "script", "button", "class", "data", "lexbor", "contains", "has"),
    *("not", "nth", "of", "type", "first", "count", "text", "value", "item", "content"),
}
_OTHER_NAMES = {
    "source_id": "id sku",
    "title": "name headline",
    "name": "title headline",
    "in_stock": "availability available",
    "price_cents": "amount",
    "review_count": "reviews",
}


class KnownValue(NamedTuple):
    """A value that a field is known to have, or to have had, in an area. None says that it has none there."""

    area: Area
    value: Any
    branch: str | None = None
    """The rule that gave it in an earlier run."""


class FieldReading(NamedTuple):
    """What a field's rules give in one area. An absent or unreadable value is None."""

    value: Any
    branch: str | None = None
    is_unreadable: bool = False


def rules_under(source: Source, key: str) -> Rules:
    """The rules under a key of the source file, such as `fetch.links` or `extract.fields.title`."""
    if key.startswith(FIELDS):
        return source.extract.fields.get(key.removeprefix(FIELDS), ())
    if key == ITEMS:
        return source.extract.items
    return getattr(source.fetch, key.removeprefix("fetch."), ())


def with_rules(source: Source, key: str, rules: Rules) -> Source:
    """The source with other rules under one key."""
    if key.startswith(FIELDS):
        fields = source.extract.fields | {key.removeprefix(FIELDS): rules}
        return replace(source, extract=structs.replace(source.extract, fields=fields))
    if key == ITEMS:
        return replace(source, extract=structs.replace(source.extract, items=rules))
    assert source.fetch
    return replace(source, fetch=structs.replace(source.fetch, **{key.removeprefix("fetch."): rules}))


def words_in(rule: Rule) -> set[str]:
    """The words by which a rule calls its value."""
    last_step = re.split(r"(?<!\)) (?![^(\[]*[)\]])", rule.css or "")[-2:]
    names = " ".join([rule.json or " ".join(last_step), rule.attr or ""])
    return set(words_of(names).split())


class Target:
    """One field of a source, and the means to try rules for it."""

    def __init__(self, source: Source, name: str) -> None:
        self.source = source
        self.name = name
        self.key = FIELDS + name
        self.kind = field_types(source.schema)[name]
        self.rules = rules_under(source, self.key)
        """The rules that it has so far."""
        self.is_number = self.kind in ("money", "integer", "decimal")
        names = f"{words_of(name)} {_OTHER_NAMES.get(name, '')}"
        self.words = set(names.split()) - {"cents", "in", "source"}
        """What a page might call it."""
        self._currencies: dict[Area, str | None] = {}
        self._misled: dict[tuple[str, Area], bool] = {}
        self._read_currency = None
        if self.kind == "money" and CURRENCY in source.extract.fields:
            self._read_currency = Target(source, CURRENCY).reader()

    def is_named_by(self, rule: Rule) -> bool:
        """Whether a rule calls its value as the field is called, or as the field's own rules do."""
        return bool(words_in(rule) & (self.words.union(*map(words_in, self.rules)) - _VAGUE_WORDS))

    def currency(self, area: Area) -> str | None:
        """The currency in whose minor unit the field is counted there."""
        if self._read_currency and area not in self._currencies:
            self._currencies[area] = self._read_currency(area).value
        return self._currencies.get(area)

    def reader(self, rules: Rules | None = None) -> Callable[[Area], FieldReading]:
        """These rules, or else its own, compiled. Raises UsageError for a mistaken one."""
        rules = self.rules if rules is None else rules
        field = FieldReader(with_rules(self.source, self.key, rules), self.name, self.kind)

        def read(area: Area) -> FieldReading:
            currency = self.currency(area)
            row = Row({CURRENCY: currency} if currency else {})
            try:
                field.read(area.place, row)
            except PageLimitError:
                return FieldReading(None, is_unreadable=True)
            return FieldReading(row.values.get(self.name), row.branches.get(self.name), self.name in row.errors)

        return read

    def agrees(self, value: Any, known: KnownValue) -> bool:
        """Whether a value that was read is the known one. In text, spacing and case don't count."""
        if not (self.kind == "text" and isinstance(value, str) and known.value):
            return bool(value == known.value)
        if value.startswith("/") and known.value.startswith("http"):
            return len(value) > 1 and bool(known.value.endswith(value))
        return loosely(value) == loosely(known.value)

    def element_read(self, rule: Rule, area: Area) -> LexborNode | None:
        """The element from which a `css` rule takes its value."""
        if not rule.css or rule.json or area.node is None:
            return None
        return Matcher(self.source, self.key, rule).element_read(area.place)

    def is_misled(self, rule: Rule, area: Area) -> bool:
        """Whether a rule takes a former value there, or another item's."""
        key = repr(rule), area
        if key not in self._misled:
            self._misled[key] = self._is_misled(rule, area)
        return self._misled[key]

    def _is_misled(self, rule: Rule, area: Area) -> bool:
        minds_former = self.is_number and not misleading.names_former(self.name)
        names = f"{rule.json or ''} {rule.attr or ''}"
        if misleading.names_others(names) or (minds_former and misleading.names_former(names)):
            return True
        node = self.element_read(rule, area)
        if node is None:
            return False
        before = ""
        if not rule.attr:
            node, before = self._innermost(rule, node)
        if is_among_related(node):
            return True
        return minds_former and bool(
            misleading.is_former_caption(before)
            or misleading.is_struck(node, area)
            or misleading.lower_price_beside(node, area)
        )

    def _innermost(self, rule: Rule, node: LexborNode) -> tuple[LexborNode, str]:
        """The element within `node` that shows the value itself, and the text before the value."""
        text = markup.folded_text(node, mark_raised=False)
        found = re.search(rule.regex or (_PRICE if self.kind == "money" else ".+"), text)
        if not found:
            return node, ""
        start, end = found.span(found.lastindex or 0)
        holders = [each for each in node.css("*") if text[start:end] in each.text()]
        if holders and text.count(text[start:end]) == 1:
            node = holders[-1]
        return node, text[:start]
