"""Whether a rule that gives a field's earlier values has found the field, or agrees with them by chance."""

from collections import Counter
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from scrapeledger.config.schema import CURRENCY
from scrapeledger.config.source import Rule
from scrapeledger.learn.areas import Area, text_beside
from scrapeledger.learn.candidates import truth_of
from scrapeledger.learn.fits import words_in
from scrapeledger.learn.presence import is_disabled, short_text, speaks_of_stock
from scrapeledger.learn.targets import FieldReading, Known, Target

FEWEST_AGREEING = 2

_VAGUE_WORDS = {"count", "text", "value", "item", "content", "button", "a", "b", "p", "d", "w", "s", "script"}
_CURRENT_WORDS = {"current", "now", "final", "sale"}


class ItemPair(NamedTuple):
    """One item in the newest run, with what it was in the last good one."""

    known: Known
    """Its earlier value, in its area of today."""
    name: str
    then: Area | None
    branch_then: str | None
    now: FieldReading
    """What the field's own rules give today."""


@dataclass(frozen=True)
class Suspicion:
    """A field whose rules may have stopped working. `is_redesigned` says that others of the source have."""

    target: Target
    pairs: list[ItemPair]
    is_redesigned: bool

    def trusts(self, rule: Rule, decided: list[tuple[ItemPair, Any]]) -> bool:
        """Whether to take a rule, given each item whose value it would decide, with that value."""
        agreeing = [pair for pair, value in decided if self.target.agrees(value, pair.known)]
        if len(agreeing) < FEWEST_AGREEING:
            return False
        if self.target.kind == "boolean" or rule.exists:
            return self._trusts_truths(rule, decided)
        is_named = self._is_named(rule)
        if len(agreeing) * (4 if is_named else 2) < len(decided):
            return False
        overruled = [pair for pair in agreeing if _is_still_read(pair)]
        if len(overruled) * 2 > len(agreeing):
            return _is_telling(agreeing, decided) and self._old_rule_is_wrong(rule, overruled)
        if _is_telling(agreeing, decided) or self.target.name == CURRENCY or rule.map:
            return True
        return is_named or sum(self._stands_as_before(rule, pair) for pair in agreeing) * 2 > len(agreeing)

    def old_texts(self) -> set[str]:
        """What the elements said that the field's `exists` rules used to find."""
        rules = [rule for rule in self.target.rules if rule.exists]
        nodes = [self.target.element_read(rule, pair.then) for pair in self.pairs if pair.then for rule in rules]
        return {short_text(node) for node in nodes if node} - {""}

    def _is_named(self, rule: Rule) -> bool:
        old_words = self.target.words.union(*map(words_in, self.target.rules))
        return bool((old_words - _VAGUE_WORDS) & words_in(rule))

    def _old_rule_is_wrong(self, rule: Rule, overruled: list[ItemPair]) -> bool:
        """The old rule gives other values, and the earlier ones stand elsewhere. So they do in a sale."""
        target = self.target
        if not target.is_number or len({pair.now.value for pair in overruled}) == 1:
            return True
        if any(target.reads_decoy(old, pair.known.area) for old in target.rules for pair in overruled[:3]):
            return True
        if target.kind != "money":
            return self._is_named(rule)
        ratio = median(pair.now.value / (pair.known.value or 1) for pair in overruled)
        return not 0.3 <= ratio <= 1 or bool(_CURRENT_WORDS & words_in(rule))

    def _stands_as_before(self, rule: Rule, pair: ItemPair) -> bool:
        """Whether the element has the text and the neighbours that the old one had."""
        new = self.target.element_read(rule, pair.known.area)
        olds = [self.target.element_read(each, pair.then) for each in self.target.rules] if pair.then else []
        old = next(filter(None, olds), None)
        if old is None or new is None or pair.then is None or short_text(old) != short_text(new):
            return False
        for after in (False, True):
            beside = text_beside(old, after=after, top=pair.then.node)
            is_same = beside == text_beside(new, after=after, top=pair.known.area.node)
            if beside and is_same and (not after or old.tag == new.tag):
                return True
        # "12 reviews" says what it is, wherever it stands.
        return self.target.is_number and any(map(str.isalpha, short_text(new)))

    def _trusts_truths(self, rule: Rule, decided: list[tuple[ItemPair, Any]]) -> bool:
        """Nearly any element agrees with booleans, so it must also be what the old one was."""
        target = self.target
        pair, value = next((pair, value) for pair, value in decided if target.agrees(value, pair.known))
        node = target.element_read(rule, pair.known.area)
        text = short_text(node) if node else ""
        is_stock = "stock" in target.words
        if is_stock and node and (truth_of(text) not in (None, value) or (value is True and is_disabled(node))):
            return False
        kinds = Counter(each.known.value for each in self.pairs)
        wrong = Counter(each.known.value for each, read in decided if read != each.known.value)
        if any(count > 1 and count * 2 >= kinds[kind] for kind, count in wrong.items()):
            return False
        if text in self.old_texts():
            return True
        says_so = is_stock and (bool(node and speaks_of_stock(node)) or bool(rule.map and not rule.exists))
        if (says_so or self._is_named(rule)) and (self.is_redesigned or len(kinds) > 1):
            return True
        is_exact = len(kinds) > 1 and all(count >= 3 and wrong[kind] <= count / 10 for kind, count in kinds.items())
        return is_exact and self.is_redesigned


def _is_still_read(pair: ItemPair) -> bool:
    return pair.now.value is not None and pair.now.branch == pair.branch_then


def _is_telling(agreeing: list[ItemPair], decided: list[tuple[ItemPair, Any]]) -> bool:
    """Whether the values that agree differ enough among themselves that no constant or counter would."""
    values = Counter(pair.known.value for pair in agreeing)
    commonest, count = values.most_common(1)[0]
    unusual = len(agreeing) - count
    if unusual * 4 < sum(pair.known.value != commonest for pair, _ in decided):
        return False
    are_small = all(len(f"{value}".rstrip("0").rstrip(".")) < 3 and not _is_large(value) for value in values)
    return unusual >= (4 if are_small else 1)


def _is_large(value: Any) -> bool:
    return isinstance(value, int) and value >= 100
