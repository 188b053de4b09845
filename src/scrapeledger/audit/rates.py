"""A field's rates laid side by side over days or versions, for a table or a chart."""

from dataclasses import dataclass

from scrapeledger.audit.stats import Group


@dataclass(frozen=True)
class Rate:
    field: str
    measure: str
    """`filled`, `true`, or `via BRANCH`."""
    values: list[float | None]
    """One for each group; None where there was nothing to measure."""

    @property
    def known(self) -> list[float]:
        return [value for value in self.values if value is not None]

    @property
    def spread(self) -> float:
        return max(self.known) - min(self.known)


def filled_fields(groups: list[Group]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name, found in group.fields.items() if found.fill_rate))


def rates_of(groups: list[Group], field: str) -> list[Rate]:
    """The fill rate first. Branches are left out if only one ever fired."""
    found = [group.fields.get(field) for group in groups]
    rates = [
        Rate(field, "filled", [each.fill_rate if each else None for each in found]),
        Rate(field, "true", [each.true_rate if each else None for each in found]),
    ]
    branches = dict.fromkeys(branch for each in found if each for branch in each.branches)
    for branch in branches if len(branches) > 1 else ():
        shares = [each.branches.get(branch, 0.0) if each and each.branches else None for each in found]
        rates.append(Rate(field, f"via {branch}", shares))
    return [rate for rate in rates if rate.known]


def show_rate(rate: float | None) -> str:
    """Never 0% or 100% unless it is exactly that."""
    if rate is None:
        return "-"
    if rate in (0, 1) or 0.01 <= rate <= 0.99:
        return f"{rate:.0%}"
    return f"{min(max(rate, 0.001), 0.999):.1%}"
