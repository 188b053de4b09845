"""What can be wrong with one run, and the warning for each thing. `parse`, `ingest` and `status` all use these."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from scrapeledger.batch.base import Outcome
from scrapeledger.batch.files import accept_command, run_order
from scrapeledger.batch.info import Batch
from scrapeledger.config.schema import CURRENCY
from scrapeledger.results import Finding, remedy_for
from scrapeledger.showing import counted, show_time
from scrapeledger.store.apply.absence import EXTRA_GRACE


class _Wording(NamedTuple):
    rule: str
    problem: str
    remedy: str


_NO_ITEMS_LISTED = (
    "In the run of {when}, {example} gave no item or redirected away, so {number} will not be marked as delisted yet."
)
_WORDING = {
    "partial": _Wording(
        "partial run",
        "The run of {when} was partial: {example}. Items that it did not reach are not marked as delisted.",
        "{for_cause}",
    ),
    "damaged": _Wording(
        "damaged run",
        "The file of saved pages from the run of {when} is damaged in {number}.",
        "Run `scrape-cli verify` to see where.",
    ),
    "failed": _Wording(
        "failed run",
        "In the run of {when}, {number} of {example} could not be read.",
        "Run `scrape-cli try {source}` to see what the site sends now. The batch's `errors` column has each cause.",
    ),
    "turned": _Wording(
        "held field",
        "{field} turned to {example} in {number} at once in the run of {when}. Their old values are kept for now.",
        "{mend} If the site is right, run {accept}.",
    ),
    "jumped": _Wording(
        "held field",
        "{field} more than halved or doubled in {number} at once in the run of {when}. "
        "Their old values are kept for now.",
        "A column may have shifted, or a unit changed. {mend} If the site is right, run {accept}.",
    ),
    "blocked": _Wording(
        "hollow page",
        "In the run of {when}, the page of {number}, such as {example!r}, had another title and no values, "
        "as a block or error page does. The old values are kept for now.",
        "If the site was redesigned, run `scrape-cli mend {source}`. If it is a block page, add a `blocked` rule that "
        "matches it. If the pages are right, run {accept}.",
    ),
    "vanished": _Wording(
        "held misses",
        "{number} went missing at once in the run of {when}, so none is marked as delisted for {days} more days.",
        "Check that the crawl still reaches the whole site. If they are really gone, run {accept}.",
    ),
    "empty list": _Wording(
        "held misses",
        _NO_ITEMS_LISTED,
        "If the list is really empty, add an `empty` rule to [extract] that matches the page, or run {accept}. "
        "Otherwise they are delisted {days} days later than usual.",
    ),
    "all lists empty": _Wording(
        "held misses",
        _NO_ITEMS_LISTED,
        "No page gave any item, so they stay listed however long this lasts. If the site was down, the next run "
        "catches up. If it was redesigned, correct the rules. If all are really gone, run {accept}.",
    ),
    "shared": _Wording(
        "shared key",
        "In the run of {when}, different things had the same source_id ({number}, such as {example!r}), "
        "so only one of each is kept.",
        "Give source_id a rule that tells them apart, such as {{ url = true }}, and reparse. "
        "If they are really the same, run {accept}.",
    ),
}
_COUNTED = {"damaged": "place", "empty list": "missing item", "all lists empty": "missing item", "shared": "key"}


@dataclass(frozen=True)
class Trouble:
    """One thing that is wrong with a run, or one kind of suspicious change in it that was held back."""

    kind: str
    batch: Batch
    number: int = 0
    example: str = ""
    """For a held field, the value that it turned to, as `Outcome.suspect_value` gives it."""
    field: str | None = None

    @property
    def is_held(self) -> bool:
        """Whether changes were held back, which the user can accept. This shows only once the run is ingested."""
        return self.kind not in ("partial", "damaged", "failed")

    @property
    def is_of_a_field(self) -> bool:
        return _WORDING[self.kind].rule == "held field"

    @property
    def is_of_empty_lists(self) -> bool:
        return self.kind in ("empty list", "all lists empty")

    def finding(self, accept: str | None = None) -> Finding:
        """The warning. `accept` is the command that accepts this run, if the one for the whole source will not do."""
        batch, wording = self.batch, _WORDING[self.kind]
        source = batch.info.source
        number = f"{self.number:,}" if self.kind == "failed" else counted(self.number, _COUNTED.get(self.kind, "item"))
        if self.is_of_empty_lists and batch.run.problem:
            number = f"at least {number}"  # Those on the pages behind it were not even missed.
        words = {"source": source, "when": show_time(run_order(batch)), "days": EXTRA_GRACE.days}
        words |= {"number": number, "example": self.example, "field": self.field, "mend": how_to_mend(batch)}
        words |= {"accept": accept or accept_command(source), "for_cause": remedy_for(source, batch.run.cause)}
        problem, remedy = wording.problem.format_map(words), wording.remedy.format_map(words)
        return Finding(wording.rule, problem, remedy, self.field, source)


def troubles(batch: Batch, outcome: Outcome | None = None, *, partial_is_told: bool = True) -> Iterator[Trouble]:
    """The troubles of a run. `outcome` is what came of it in the store, if it has been ingested.

    One fault gives one warning. So if a partial run is reported, the failed rows or the empty list page that made it
    partial are not reported again.
    """
    run, counts = batch.run, batch.info.counts
    is_outage = bool(run.problem) and not counts.items
    rows = counts.attempted
    if run.problem:
        yield Trouble("partial", batch, example=run.problem.rstrip("."))
    elif run.damaged:
        yield Trouble("damaged", batch, run.damaged)
    if counts.failed * 2 > rows and not is_outage:
        yield Trouble("failed", batch, counts.failed, counted(rows, "row"))
    if outcome is None:
        return

    lost_prices = max(
        (items for field, items in outcome.held_fields.items() if batch.info.schema.is_priced(field)), default=-1
    )
    for field, items in outcome.held_fields.items():
        # A currency that went with its prices is no second problem.
        if field != CURRENCY or items > lost_prices:
            kind = "jumped" if field in outcome.held_jumps else "turned"
            yield Trouble(kind, batch, items, outcome.suspect_value(field), field)
    if outcome.blocked:
        yield Trouble("blocked", batch, outcome.blocked, outcome.blocked_example or "")
    if outcome.shared_keys and not batch.accepted:
        yield Trouble("shared", batch, outcome.shared_keys, outcome.shared_example or "", "source_id")
    on_empty_lists = sum(outcome.itemless_pages.values())
    if outcome.held_misses > on_empty_lists:
        yield Trouble("vanished", batch, outcome.held_misses - on_empty_lists)
    made_it_partial = is_outage or any(f"{page}: " in (run.problem or "") for page in outcome.itemless_pages)
    if on_empty_lists and not (partial_is_told and made_it_partial):
        pages, *others = outcome.itemless_pages
        if others:
            pages += f" and {counted(len(others), 'other list page')}"
        yield Trouble("empty list" if counts.items else "all lists empty", batch, on_empty_lists, pages)


def how_to_mend(batch: Batch) -> str:
    """The remedy for a field that the site has broken."""
    source = batch.info.source
    if batch.run.origin == "import":
        return f"Check that column of {batch.run.file}."
    if batch.info.extractor.extract.get("fields"):
        return f"See `scrape-cli try {source}` and `scrape-cli mend {source}`, then reparse."
    return f"See `scrape-cli try {source}`, then correct the extractor and reparse."
