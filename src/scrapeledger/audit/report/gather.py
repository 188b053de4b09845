"""Everything that the report says, before it is put into words."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from pathlib import Path

from scrapeledger.archive.storage import archives_with_stubs
from scrapeledger.audit.stats import Stats, measure_rates
from scrapeledger.batch.info import Batch
from scrapeledger.config.schema import Schema
from scrapeledger.errors import Error
from scrapeledger.sql import Connection, count, in_memory
from scrapeledger.store import connection, ledger
from scrapeledger.store.ingested import IngestedBatch, ingested_batches
from scrapeledger.store.ledger import Timeline
from scrapeledger.store.read.listings import Line, Listing, Listings, Reading
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window, now

DEFAULT_DAYS = 7
HISTORY_SHOWN = timedelta(days=90)
HEALTH_SHOWN = timedelta(days=30)
MOST_CHARTS = 6


@dataclass(frozen=True)
class History:
    item: Line
    points: list[Reading]


@dataclass(frozen=True)
class Section:
    """One table of the store."""

    schema: Schema
    headline: str | None
    listed: int
    drops: Listing
    rises: Listing
    new: Listing
    delisted: Listing
    other_changes: Listing
    corrections: Listing
    histories: list[History]


@dataclass
class Feed:
    """One source's runs into one table."""

    timeline: Timeline
    runs: list[IngestedBatch]
    """All that count, oldest first."""
    days: Stats = field(default_factory=Stats)

    def runs_since(self, since: datetime) -> list[IngestedBatch]:
        return [entry for entry in self.runs if _ended(entry.batch) >= since]


@dataclass(frozen=True)
class Storage:
    captures: int
    in_cold_storage: int
    rows: int
    store: int
    store_is_shared: bool
    rows_read: int
    rows_stored: int


@dataclass(frozen=True)
class Report:
    since: datetime
    until: datetime
    """The end of the newest run."""
    made_at: datetime
    sections: list[Section]
    feeds: list[Feed]
    storage: Storage


def gather(workspace: Layout, sources: Collection[str], since: datetime | None, reporter: Reporter) -> Report:
    for source in sources:
        workspace.check_source(source)
    with locks.using_files(workspace):
        with connection.reading(workspace) as db:
            feeds = _feeds(db, workspace, sources)
            until = max(_ended(entry.batch) for feed in feeds for entry in feed.runs)
            since = since or datetime.combine(until - timedelta(days=DEFAULT_DAYS - 1), time.min, until.tzinfo)
            sections = [
                _section(db, schema, sharing, since, until)
                for schema in ledger.schemas(db).values()
                if (sharing := [feed for feed in feeds if feed.timeline.table == schema.table])
            ]
            storage = _storage(db, workspace, feeds)
        _add_health(workspace, feeds, min(since, until - HEALTH_SHOWN), reporter)
    return Report(since, until, now(), sections, feeds, storage)


def _ended(batch: Batch) -> datetime:
    return batch.run.ended_at or batch.info.parsed_at


def _feeds(db: Connection, workspace: Layout, sources: Collection[str]) -> list[Feed]:
    feeds = []
    for timeline in ledger.timelines(db):
        if not sources or timeline.source in sources:
            known = ingested_batches(db, workspace, timeline.source)
            counting = (entry for entry in known if entry.standing == "counted" and entry.batch.run.ended_at)
            if runs := [entry for entry in counting if entry.batch.table == timeline.table]:
                feeds.append(Feed(timeline, sorted(runs, key=lambda entry: _ended(entry.batch))))
    if not feeds:
        of_sources = f" of {' or '.join(map(repr, sources))}" if sources else ""
        raise Error(f"The store has no runs{of_sources} yet. Run `scrape-cli run` first.")
    return feeds


def _section(db: Connection, schema: Schema, feeds: list[Feed], since: datetime, until: datetime) -> Section:
    listings = Listings(db, schema, [feed.timeline for feed in feeds], since)
    drops, rises = listings.drops(), listings.rises()
    movers: dict[int, Line] = {}
    for line in (*drops.lines, *rises.lines):
        movers.setdefault(line["item_id"], line)
    start = min(since, until - HISTORY_SHOWN)
    histories = [History(line, listings.history(line, start)) for line in list(movers.values())[:MOST_CHARTS]]
    return Section(
        schema=schema,
        headline=listings.headline,
        listed=listings.listed(),
        drops=drops,
        rises=rises,
        new=listings.new({feed.timeline.source: _first_look(feed) for feed in feeds}),
        delisted=listings.delisted(),
        other_changes=listings.other_changes(),
        corrections=listings.corrections(),
        histories=[history for history in histories if any(value is not None for _, value in history.points)],
    )


def _first_look(feed: Feed) -> datetime:
    """The end of the first run that found anything. An import or archive may hold many days: its first one counts."""
    first = next((entry for entry in feed.runs if entry.batch.info.counts.items), feed.runs[0]).batch
    if first.run.origin == "fetch" or not first.run.started_at:
        return _ended(first)
    return min(_ended(first), first.run.started_at + timedelta(hours=23))


def _add_health(workspace: Layout, feeds: list[Feed], start: datetime, reporter: Reporter) -> None:
    with in_memory(workspace) as db:
        for feed in feeds:
            batches = [entry.batch for entry in feed.runs_since(start) if entry.batch.exists()]
            feed.days = measure_rates(db, workspace, batches, "day", Window(start), reporter)


def _storage(db: Connection, workspace: Layout, feeds: list[Feed]) -> Storage:
    sources = {feed.timeline.source for feed in feeds}
    captures = [path for source in sources for path in _files(workspace.captures(source))]
    rows = [path for source in sources for top in (workspace.rows, workspace.base) for path in _files(top(source))]
    items = sum(count(db, f"SELECT count(*) FROM {feed.timeline.items}") for feed in feeds)
    changes = sum(entry.outcome.changes for feed in feeds for entry in feed.runs if entry.outcome)
    return Storage(
        captures=sum(map(_size, captures)),
        in_cold_storage=sum(len(archives_with_stubs(workspace, source)) for source in sources),
        rows=sum(map(_size, rows)),
        store=_size(workspace.store),
        store_is_shared=len(ledger.timelines(db)) > len(feeds),
        rows_read=sum(entry.batch.info.counts.items for feed in feeds for entry in feed.runs),
        rows_stored=items + changes,
    )


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("[!.]*") if path.is_file()]


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0  # A crawl has just finished, and renamed its file.
