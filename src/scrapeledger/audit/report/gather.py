"""Everything that the report says, before it is put into words."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from pathlib import Path

from scrapeledger.archive.storage import archives_with_stubs
from scrapeledger.audit.report.lapses import Lapse, find_lapses
from scrapeledger.audit.report.standing import OurStanding, find_standings
from scrapeledger.audit.stats import Stats, measure_rates
from scrapeledger.batch.files import run_order
from scrapeledger.batch.info import Batch
from scrapeledger.errors import Error
from scrapeledger.sql import Connection, in_memory
from scrapeledger.store import connection
from scrapeledger.store.ingested import IngestedBatch, ingested_batches
from scrapeledger.store.read.listings import TableListings, read_listings
from scrapeledger.store.read.timelines import TimelineReader, read_timelines
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window, now

_DEFAULT_DAYS = 7
_HISTORY_SHOWN = timedelta(days=90)
_HEALTH_SHOWN = timedelta(days=30)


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
    """The room that the chosen sources take. `captures`, `rows` and `store` are in bytes."""

    captures: int
    in_cold_storage: int
    """How many archives."""
    rows: int
    store: int
    store_is_shared: bool
    rows_read: int
    rows_stored: int


@dataclass(frozen=True)
class Report:
    """What the page shows of one period."""

    since: datetime
    until: datetime
    """The end of the newest run."""
    made_at: datetime
    lapses: list[Lapse]
    """Those that go on come first."""
    sections: list[TableListings]
    standings: list[OurStanding]
    sources: list[SourceRuns]
    storage: DiskUse


def gather(workspace: Layout, names: Collection[str], period: Window, reporter: Reporter) -> Report:
    """The report on the sources of these names, or else on all. By default it covers the last seven days of runs."""
    for name in names:
        workspace.check_source(name)
    with locks.using_files(workspace):
        with connection.reading(workspace) as db:
            timelines = read_timelines(db)
            sources = _source_runs(db, workspace, timelines, names, period.until)
            until = max(_ended(source.runs[-1].batch) for source in sources)
            until = min(until, period.until or until)
            since = period.since or datetime.combine(until - timedelta(days=_DEFAULT_DAYS - 1), time.min, until.tzinfo)
            lapses = _lapses(db, workspace, sources, Window(since, period.until), until)
            history_start = min(since, until - _HISTORY_SHOWN)
            sections = []
            for table in sorted({source.table for source in sources}):
                first_looks = {source.source: _first_look(source) for source in sources if source.table == table}
                sections.append(
                    read_listings(db, workspace, table, first_looks, Window(since, period.until), history_start)
                )
            # Matches are of today, and say nothing of a period that is over.
            standings = [] if period.until else list(find_standings(db, workspace, names, history_start))
        storage = _disk_use(workspace, sources, store_is_shared=len(timelines) > len(sources))
        _add_health(workspace, sources, Window(min(since, until - _HEALTH_SHOWN), period.until), reporter)
    return Report(since, until, now(), lapses, sections, standings, sources, storage)


def _source_runs(
    db: Connection, workspace: Layout, timelines: list[TimelineReader], names: Collection[str], until: datetime | None
) -> list[SourceRuns]:
    sources = []
    for timeline in timelines:
        if names and timeline.source not in names:
            continue
        runs = [
            entry
            for entry in _begun_by(until, ingested_batches(db, workspace, timeline.source))
            if entry.standing == "counted" and entry.batch.run.ended_at and entry.batch.table == timeline.table
        ]
        if runs:
            runs.sort(key=lambda entry: _ended(entry.batch))
            sources.append(SourceRuns(timeline.source, timeline.table, runs, timeline.count_items()))
    if not sources:
        of_sources = f" of {' or '.join(map(repr, names))}" if names else ""
        if until:
            raise Error(f"The store has no runs{of_sources} from before --until. Give a later time.")
        raise Error(f"The store has no runs{of_sources} yet. Run `scrape-cli run` first.")
    return sources


def _begun_by(until: datetime | None, known: list[IngestedBatch]) -> list[IngestedBatch]:
    return [entry for entry in known if not until or run_order(entry.batch) <= until]


def _lapses(
    db: Connection, workspace: Layout, sources: list[SourceRuns], period: Window, last_run: datetime
) -> list[Lapse]:
    """Crawls are expected up to the period's end, other files up to `last_run`, and nothing of a retired source."""
    assert period.since
    lapses = []
    for name in dict.fromkeys(source.source for source in sources):
        known = _begun_by(period.until, ingested_batches(db, workspace, name))
        due_by = None
        if workspace.source_file(name).exists():
            crawls = any(entry.batch.run.origin == "fetch" for entry in known)
            due_by = min(now(), period.until or now()) if crawls else last_run
        lapses += find_lapses(name, known, period.since, due_by)
    return sorted(lapses, key=lambda lapse: (not lapse.goes_on, lapse.source, lapse.times[0]))


def _ended(batch: Batch) -> datetime:
    return batch.run.ended_at or batch.info.parsed_at


def _first_look(source: SourceRuns) -> datetime:
    """The end of the first run that found anything. An import or archive may hold many days: its first one counts."""
    first = next((entry for entry in source.runs if entry.batch.info.counts.items), source.runs[0]).batch
    if first.run.origin == "fetch" or not first.run.started_at:
        return _ended(first)
    return min(_ended(first), first.run.started_at + timedelta(hours=23))


def _add_health(workspace: Layout, sources: list[SourceRuns], period: Window, reporter: Reporter) -> None:
    assert period.since
    with in_memory(workspace) as db:
        for source in sources:
            batches = [entry.batch for entry in source.runs_since(period.since) if entry.batch.exists()]
            source.days = measure_rates(db, workspace, batches, "day", period, reporter)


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
