"""Collecting everything that the report says, as data for the templates."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any

from scrapeledger.archive.storage import archives_with_stubs
from scrapeledger.audit.report.gaps import DataGap, find_gaps
from scrapeledger.audit.stats import Stats, measure_rates
from scrapeledger.batch.files import run_order
from scrapeledger.batch.info import Batch
from scrapeledger.errors import Error
from scrapeledger.sql import Connection, in_memory
from scrapeledger.store import connection
from scrapeledger.store.ingested import IngestedBatch, ingested_batches
from scrapeledger.store.read.counts import SourceCounts, source_counts
from scrapeledger.store.read.item import TimedValue, read_item
from scrapeledger.store.read.listings import TableListings, read_listings
from scrapeledger.store.rivals import read_rivals, schema_of, stored_pairs
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window, now

_DEFAULT_DAYS = 7
_HISTORY_SHOWN = timedelta(days=90)
_HEALTH_SHOWN = timedelta(days=30)

_MOST_CHARTS, _MOST_RIVALS_DRAWN = 6, 3


@dataclass
class SourceRuns:
    """One source's runs into one table."""

    source: str
    table: str
    runs: list[IngestedBatch]
    """The batch that counts for each, oldest first."""
    items_stored: int
    days: Stats = field(default_factory=Stats)
    """The rates of its fields on the recent days."""

    def runs_since(self, since: datetime) -> list[IngestedBatch]:
        return [entry for entry in self.runs if _ended(entry.batch) >= since]


@dataclass(frozen=True)
class DiskUse:
    """The disk space that the chosen sources take. `captures`, `rows` and `store` are in bytes."""

    captures: int
    in_cold_storage: int
    """How many archives."""
    rows: int
    store: int
    store_is_shared: bool
    rows_read: int
    rows_stored: int


@dataclass(frozen=True)
class PriceChart:
    """One of our items, with the row of `rivals` for its cheapest rival, and each shop's prices, ours first."""

    line: dict[str, Any]
    prices: dict[str, list[TimedValue]]


@dataclass(frozen=True)
class RivalSummary:
    """How one of our sources compares with its rivals. The numbers count its items, and `undercuts` has pairs."""

    source: str
    matched: int
    undercut: int
    cheapest: int
    undercuts: list[dict[str, Any]]
    charts: list[PriceChart]


@dataclass(frozen=True)
class Report:
    """What the page shows of one period."""

    since: datetime
    until: datetime
    """The end of the newest run."""
    made_at: datetime
    gaps: list[DataGap]
    """Those that go on come first."""
    sections: list[TableListings]
    rivals: list[RivalSummary]
    sources: list[SourceRuns]
    storage: DiskUse


def gather(workspace: Layout, names: Collection[str], period: Window, reporter: Reporter) -> Report:
    """The report on the sources of these names, or else on all. By default it covers the last seven days of runs."""
    for name in names:
        workspace.check_source(name)
    with locks.using_files(workspace):
        with connection.reading(workspace) as db:
            all_counts = source_counts(db)
            sources = _source_runs(db, workspace, all_counts, names, period.until)
            until = max(_ended(source.runs[-1].batch) for source in sources)
            until = min(until, period.until or until)
            since = period.since or datetime.combine(until - timedelta(days=_DEFAULT_DAYS - 1), time.min, until.tzinfo)
            gaps = _gaps(db, workspace, sources, Window(since, period.until), until)
            history_start = min(since, until - _HISTORY_SHOWN)
            sections = []
            for table in sorted({source.table for source in sources}):
                first_runs = {source.source: _end_of_first_run(source) for source in sources if source.table == table}
                sections.append(
                    read_listings(db, workspace, table, first_runs, Window(since, period.until), history_start)
                )
            # Matches are of today, and say nothing of a period that is over.
            matched = set() if period.until else {pair.source for pair in stored_pairs(db) or ()}
            ours = sorted(matched.intersection(names or matched))
            rivals = [_compare_with_rivals(db, workspace, source, history_start) for source in ours]
        storage = _disk_use(workspace, sources, store_is_shared=len(all_counts) > len(sources))
        health_start = min(since, until - _HEALTH_SHOWN)
        with in_memory(workspace) as db:
            for source in sources:
                batches = [entry.batch for entry in source.runs_since(health_start) if entry.batch.exists()]
                source.days = measure_rates(db, workspace, batches, "day", Window(health_start, period.until), reporter)
    return Report(since, until, now(), gaps, sections, rivals, sources, storage)


def _source_runs(
    db: Connection, workspace: Layout, all_counts: list[SourceCounts], names: Collection[str], until: datetime | None
) -> list[SourceRuns]:
    sources = []
    for counts in all_counts:
        if names and counts.source not in names:
            continue
        runs = [
            entry
            for entry in _begun_by(until, ingested_batches(db, workspace, counts.source))
            if entry.standing == "counted" and entry.batch.run.ended_at and entry.batch.table == counts.table
        ]
        if runs:
            runs.sort(key=lambda entry: _ended(entry.batch))
            sources.append(SourceRuns(counts.source, counts.table, runs, counts.count_items()))
    if not sources:
        of_sources = f" of {' or '.join(map(repr, names))}" if names else ""
        if until:
            raise Error(f"The store has no runs{of_sources} from before --until. Give a later time.")
        raise Error(f"The store has no runs{of_sources} yet. Run `scrape-cli run` first.")
    return sources


def _begun_by(until: datetime | None, known: list[IngestedBatch]) -> list[IngestedBatch]:
    return [entry for entry in known if not until or run_order(entry.batch) <= until]


def _gaps(
    db: Connection, workspace: Layout, sources: list[SourceRuns], period: Window, last_run: datetime
) -> list[DataGap]:
    """The gaps of all sources. A crawl is expected until the period ends, other runs until `last_run`.

    Nothing is expected of a source whose file was removed.
    """
    assert period.since
    gaps = []
    for name in dict.fromkeys(source.source for source in sources):
        known = _begun_by(period.until, ingested_batches(db, workspace, name))
        due_by = None
        if workspace.source_file(name).exists():
            crawls = any(entry.batch.run.origin == "fetch" for entry in known)
            due_by = min(now(), period.until or now()) if crawls else last_run
        gaps += find_gaps(name, known, period.since, due_by)
    return sorted(gaps, key=lambda gap: (not gap.goes_on, gap.source, gap.times[0]))


def _ended(batch: Batch) -> datetime:
    return batch.run.ended_at or batch.info.parsed_at


def _end_of_first_run(source: SourceRuns) -> datetime:
    """When the first run that found anything ended. Of an import that holds many days, the first day counts."""
    first = next((entry for entry in source.runs if entry.batch.info.counts.items), source.runs[0]).batch
    if first.run.origin == "fetch" or not first.run.started_at:
        return _ended(first)
    return min(_ended(first), first.run.started_at + timedelta(hours=23))


def _disk_use(workspace: Layout, sources: list[SourceRuns], *, store_is_shared: bool) -> DiskUse:
    names = {source.source for source in sources}
    runs = [entry for source in sources for entry in source.runs]
    changes = sum(entry.outcome.changes for entry in runs if entry.outcome)
    return DiskUse(
        captures=sum(_folder_size(workspace.captures(name)) for name in names),
        in_cold_storage=sum(len(archives_with_stubs(workspace, name)) for name in names),
        rows=sum(_folder_size(workspace.rows(name)) + _folder_size(workspace.base(name)) for name in names),
        store=_size(workspace.store),
        store_is_shared=store_is_shared,
        rows_read=sum(entry.batch.info.counts.items for entry in runs),
        rows_stored=sum(source.items_stored for source in sources) + changes,
    )


def _folder_size(folder: Path) -> int:
    return sum(_size(path) for path in folder.rglob("[!.]*") if path.is_file())


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0  # A crawl has just finished, and renamed its file.


def _compare_with_rivals(db: Connection, workspace: Layout, source: str, start: datetime) -> RivalSummary:
    """The charts go back to `start`."""
    schema = schema_of(db, workspace, source)
    rows = read_rivals(db, schema, source).to_pylist()
    compared = [row for row in rows if not row["left_out"] and row["gap_percent"] is not None]
    undercuts = [row for row in compared if row["cheaper_since"]]
    charts = []
    for key in list(dict.fromkeys(row["source_id"] for row in undercuts or compared[::-1]))[:_MOST_CHARTS]:
        own = [row for row in compared if row["source_id"] == key][:_MOST_RIVALS_DRAWN]
        currency = own[0]["currency"]
        keys = {source: key}
        for row in own:
            keys.setdefault(row["other_source"], row["other_source_id"])
        prices = {
            shop: read_item(db, schema, shop, its_key).values_over_time("price_cents", currency, Window(start))
            for shop, its_key in keys.items()
        }
        # Our list may be imported rarely, and its price holds until the next.
        end = max(points[-1][0] for points in prices.values())
        prices[source].append((end, prices[source][-1][1]))
        charts.append(PriceChart(own[0], prices))
    matched = {row["source_id"] for row in rows}
    undercut = {row["source_id"] for row in undercuts}
    cheapest = {row["source_id"] for row in compared} - undercut
    return RivalSummary(source, len(matched), len(undercut), len(cheapest), undercuts, charts)
