"""The learner's result: rules for a source file, with the evidence for each."""

from dataclasses import dataclass, field
from typing import Any, Literal

from scrapeledger.config.source import Rules, Source
from scrapeledger.learn.areas import Area
from scrapeledger.learn.targets import FIELDS, KnownValue, Target, with_rules
from scrapeledger.showing import show_value

_MOST_SHOWN = 3


@dataclass(frozen=True)
class Disagreement:
    """An item for which a rule does not give the known value. Both values are as a person reads them."""

    item: str
    """Its key or its page."""
    known: str
    read: str


@dataclass(frozen=True)
class RuleEvidence:
    """The outcome of learning for one key of the source file, such as `extract.fields.title`."""

    key: str
    outcome: Literal["found", "kept", "not found", "unchecked"]
    """`kept` rules give the examples already. `unchecked` ones find nothing after a redesign, which may be right."""
    known: int = 0
    """How many examples there are, or items whose last good value is known."""
    agreeing: int = 0
    disagreeing: list[Disagreement] = field(default_factory=list)
    """A few of those that don't agree."""
    others: int = 0
    """How many other items the rule was tried on."""
    others_filled: int = 0
    samples: list[str] = field(default_factory=list)
    """A few of the values that it gives there."""
    problem: str | None = None

    @property
    def field(self) -> str | None:
        """The field's name, if the key is one's."""
        return self.key.removeprefix(FIELDS) if self.key.startswith(FIELDS) else None


@dataclass
class LearnedRules:
    """A source with the rules that were found."""

    source: Source
    rules: dict[str, Rules] = field(default_factory=dict)
    """All the rules of each key that has changed."""
    evidence: list[RuleEvidence] = field(default_factory=list)
    pages_checked: int = 0
    """How many earlier pages were found to read as before."""

    def adopt(self, key: str, rules: Rules) -> None:
        """Makes these the rules under a key of the source file."""
        self.rules[key] = rules
        self.source = with_rules(self.source, key, rules)

    def give_up(self, key: str, known: int, problem: str) -> None:
        """Records why no rule was found for a key, of which so many values were `known`."""
        self.evidence.append(RuleEvidence(key, "not found", known, problem=problem))


def evidence_for(
    target: Target,
    rules: Rules,
    known: list[KnownValue],
    names: list[str],
    others: list[Area],
    problem: str | None = None,
) -> RuleEvidence:
    """How a field's rules fare on the known values, whose items have these `names`, and in the other areas."""
    read = target.reader(rules)

    def shown(value: Any, area: Area) -> str:
        if target.name not in target.source.schema.fields:
            return str(value)
        return show_value(target.source.schema, target.name, value, target.currency(area))

    disagreeing = [
        Disagreement(name, shown(each.value, each.area), shown(read(each.area).value, each.area))
        for each, name in zip(known, names, strict=True)
        if not target.agrees(read(each.area).value, each)
    ]
    elsewhere = [(read(area).value, area) for area in others]
    filled = [shown(value, area) for value, area in elsewhere if value is not None]
    return RuleEvidence(
        key=target.key,
        outcome="kept" if rules == target.rules else "found",
        known=len(known),
        agreeing=len(known) - len(disagreeing),
        disagreeing=disagreeing[:_MOST_SHOWN],
        others=len(others),
        others_filled=len(filled),
        samples=list(dict.fromkeys(filled))[:_MOST_SHOWN],
        problem=problem,
    )
