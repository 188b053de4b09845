"""The guards that judge a run against the state before it. The reparse guard is in `batch.choice`."""

from datetime import timedelta

from scrapeledger.batch.base import Outcome
from scrapeledger.batch.rows import (
    has_error,
)
from scrapeledger.showing import counted
from scrapeledger.sql import commas, name, row
from scrapeledger.store.apply.open_run import OpenRun
from scrapeledger.store.plan import GUARD_MINIMUM, trips_guard
from scrapeledger.store.tables import WorkTables

EXTRA_GRACE = timedelta(days=7)


def emptied_fields(work: WorkTables, run: OpenRun) -> dict[str, int]:
    """Tracked fields that the run turns to null in over half of its items, as a broken selector does."""
    info = run.batch.info
    suspects = [
        field
        for field in info.schema.tracked
        if field not in info.omitted and info.counts.items - info.counts.filled[field] >= GUARD_MINIMUM
    ]
    if not suspects or run.batch.accepted:
        return {}
    # Most suspects are fields that the source never fills; this spares the join for them.
    stored = row(work.db, f"SELECT {commas(f'count({name(field)})' for field in suspects)} FROM {work.items}")
    suspects = [field for field, filled in zip(suspects, stored, strict=True) if filled >= GUARD_MINIMUM]
    if not suspects:
        return {}
    absent = commas(
        f"bool_and({name(field)} IS NULL AND NOT {has_error('errors', field)}) AS {name(field)}" for field in suspects
    )
    turned = commas(f"count(item.{name(field)}) FILTER (given.{name(field)})" for field in suspects)
    given, *emptied = row(
        work.db,
        f"""SELECT count(*), {turned}
            FROM (SELECT source_id, {absent} FROM ({run.rows}) GROUP BY source_id) given
            LEFT JOIN {work.items} item USING (source_id)""",
    )
    return {field: number for field, number in zip(suspects, emptied, strict=True) if trips_guard(number, given)}


def doubts_misses(run: OpenRun, newly_missed: int) -> bool:
    """Over half of the catalogue rarely goes in a day; more often the crawl saw only part of it."""
    return not run.batch.accepted and trips_guard(newly_missed, run.present_before)


def reason_held(outcome: Outcome | None) -> str:
    reasons = []
    if outcome and outcome.held_fields:
        fields, most = ", ".join(outcome.held_fields), max(outcome.held_fields.values())
        reasons.append(f"{fields} turned to null in {counted(most, 'item')}, so the stored values are kept")
    if outcome and outcome.held_misses:
        reasons.append(
            f"{counted(outcome.held_misses, 'item')} went missing at once, over half of those listed, "
            f"so delisting them will take {EXTRA_GRACE.days} days more"
        )
    return "; ".join(reasons)
