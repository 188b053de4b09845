"""One field's rules: which value each picks, and which of them wins."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from scrapeledger.extract.checks import check_field_rule
from scrapeledger.extract.field_types import Notation
from scrapeledger.extract.rows import Row
from scrapeledger.page.json_text import write_json
from scrapeledger.page.rules import Matcher, Place, flattened, is_something, keyed
from scrapeledger.workspace.schema import CURRENCY, FieldType
from scrapeledger.workspace.settings import Rule
from scrapeledger.workspace.source import Source


class _UnusableError(ValueError):
    """The rule matched, but what it matched gives no value."""

    def __init__(self, problem: str, raw: object) -> None:
        super().__init__(problem)
        self.raw = raw


class FieldRules:
    def __init__(self, source: Source, name: str, kind: FieldType) -> None:
        self._name = name
        rules = keyed(f"extract.fields.{name}", source.extract.fields[name])
        self._branches = [_Branch(source, key, rule, name, kind, number) for number, (key, rule) in enumerate(rules)]
        # `exists` always has an answer, so of several in a row, one that matches must come before one that doesn't.
        for branch, following in zip(self._branches, self._branches[1:], strict=False):
            if branch.rule.exists and following.rule.exists:
                branch.gives_way_to = following

    def read(self, place: Place, row: Row) -> bool:
        """Fills the field from the first rule with a usable value. Says whether any matched the page's content."""
        matched, trouble = False, None
        for branch in self._branches:
            value = None
            try:
                value, raw = branch.pick(place, row)
                if value is not None:
                    matched |= branch.reads_content and (value is True or not branch.rule.exists)
                    branch.fill(row, value, raw)
                    return matched
            except _UnusableError as error:
                matched |= branch.reads_content and not branch.rule.exists
                trouble = trouble or (str(error), error.raw)
            except ValueError as error:
                trouble = trouble or (str(error), value)
        if trouble:
            row.mark_unreadable(self._name, *trouble)
        return matched


class _Branch:
    def __init__(self, source: Source, key: str, rule: Rule, field: str, kind: FieldType, number: int) -> None:
        check_field_rule(source, key, rule, field, kind)
        self.rule = rule
        self.reads_content = bool(rule.css or rule.json or rule.product)
        self.gives_way_to: _Branch | None = None
        self._name = rule.name or str(number)
        self._field = field
        self._kind = kind
        self._locale = source.extract.locale
        self._matcher = Matcher(source, key, rule, mark_raised=kind == "money")
        self._by_folded_key = {text.casefold(): value for text, value in (rule.map or {}).items()}
        scale = None if rule.scale is None else Decimal(str(rule.scale))
        structured = bool(rule.product or rule.map or rule.value is not None)
        self._convert = Notation(self._locale, structured, scale, rule.format).converter(field, kind)

    def pick(self, place: Place, row: Row) -> tuple[Any, str | None]:
        """What the rule finds, or None, and the text that it is written as."""
        rule = self.rule
        if rule.product:
            return self._from_product(place, row)
        if rule.exists:
            return (self._exists(place, row) or (None if self._a_later_one_exists(place, row) else False)), None
        value = self._chosen(self._matcher.values(place))
        return value, value if type(value) is str and rule.value is None else None

    def fill(self, row: Row, value: Any, raw: str | None) -> None:
        if self.rule.map:
            value = [self._mapped(each) for each in value] if self.rule.all else self._mapped(value)
        row.fill(self._field, self._kind, self._convert, value, self._name, raw)

    def _exists(self, place: Place, row: Row) -> bool:
        return bool(self._from_product(place, row)[0]) if self.rule.product else self._matcher.matches(place)

    def _a_later_one_exists(self, place: Place, row: Row) -> bool:
        later = self.gives_way_to
        return later is not None and (later._exists(place, row) or later._a_later_one_exists(place, row))

    def _chosen(self, values: Iterable[Any]) -> Any:
        if self.rule.all:
            return [value for value in flattened(values) if value != ""] or None
        for value in values:
            if isinstance(value, list) and self._kind != "json":
                value = _only_member(value)
            if type(value) is str:
                value = value.strip()
            if value is not None and value != "":
                return value
        return None

    def _mapped(self, value: Any) -> Any:
        text = value if isinstance(value, str) else write_json(value)
        mapped = (self.rule.map or {}).get(text, self._by_folded_key.get(text.casefold()))
        if mapped is None:
            raise ValueError("not in the rule's `map`")
        return mapped

    def _from_product(self, place: Place, row: Row) -> tuple[Any, str | None]:
        from scrapeledger.extract.products import own_product

        product = own_product(place.page, self._locale)
        found = product.get(self.rule.product or "")
        if found and found.problem:
            raise _UnusableError(found.problem, found.raw)
        values = self._matcher.searched([found.value] if found and found.value is not None else [])
        if self.rule.exists:
            return any(map(is_something, values)), None
        value, theirs, ours = self._chosen(values), product.get(CURRENCY), row.values.get(CURRENCY)
        if value is not None and self._kind == "money" and ours and theirs and theirs.value not in (None, ours):
            raise _UnusableError(f"the page gives it in {theirs.value}, and the row's currency is {ours}", value)
        return value, found.raw if found else None


def _only_member(values: list[Any]) -> Any:
    members = list(flattened(values))
    if any(member != members[0] for member in members):
        raise _UnusableError("several values; end the rule with `| [0]` for the first", write_json(members[:10]))
    return members[0] if members else None
