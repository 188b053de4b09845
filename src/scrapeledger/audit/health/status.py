"""Gathering each source's facts, and putting them to the rules."""

from bisect import bisect_right
from calendar import FRIDAY
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise, takewhile
from pathlib import Path

from scrapeledger.archive.runs import ParsedFiles, find_runs, open_run
from scrapeledger.archive.storage import all_kept, is_cold, unfinished_files
from scrapeledger.audit.health.items import ItemRules, count_listed
from scrapeledger.audit.health.runs import VISIBLE_FOR, PastRun, past_runs
from scrapeledger.audit.health.steps import FILL_RATE, find_shifts
from scrapeledger.batch.files import accept_command, batch_paths, check_owner, read_batch, run_order
from scrapeledger.batch.info import Batch
from scrapeledger.config.source import load_source
from scrapeledger.errors import Error
from scrapeledger.extract.extractor import load_extractor
from scrapeledger.results import Finding
from scrapeledger.showing import counted, show_days, show_span, show_time
from scrapeledger.sql import in_memory
from scrapeledger.store import connection, ledger
from scrapeledger.store.ingested import IngestedBatch, ingested_batches
from scrapeledger.store.plan import choose
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

HOUR, DAY, WEEK = timedelta(hours=1), timedelta(days=1), timedelta(weeks=1)
RECENT_GAPS = 20
LONGEST_GUESS = timedelta(days=31)
"""One or two longer gaps are more likely outages than a schedule."""


@dataclass(frozen=True)
class Rhythm:
    usual_gap: timedelta | None
    """None until the runs span most of a day: a few trial runs are no schedule."""
    longest_silence: timedelta
    """How long after the last run the next one is overdue."""


def rhythm_of(starts: list[datetime]) -> Rhythm:
    """`starts` is sorted, and not empty."""
    if starts[-1] - starts[0] < DAY * 0.75:
        return Rhythm(None, WEEK + DAY)
    gaps = sorted(later - earlier for earlier, later in pairwise(starts[-RECENT_GAPS - 1 :]))
    usual = gaps[(len(gaps) - 1) // 2]
    if len(gaps) < 3:
        usual = min(usual, LONGEST_GUESS)
    slack = max(usual / 2, HOUR)
    pause = max(usual, *_pauses_before(starts, slack), _first_weekend(starts))
    return Rhythm(usual, pause + max(slack, pause / 8))


def _pauses_before(starts: list[datetime], slack: timedelta) -> list[timedelta]:
    """How long it was to the next run at this time yesterday and in the last three weeks: nights and weekends."""
    pauses = []
    for ago in (DAY, WEEK, 2 * WEEK, 3 * WEEK):
        then = starts[-1] - ago
        following = bisect_right(starts, then + slack / 2)
        if 0 < following < len(starts) and starts[following] - starts[following - 1] <= min(ago, WEEK) + slack:
            pauses.append(starts[following] - then)
    return pauses


def _first_weekend(starts: list[datetime]) -> timedelta:
    """A source that has never run at a weekend is not expected to."""
    weekdays_only = all(start.weekday() <= FRIDAY for start in starts)
    return 3 * DAY if weekdays_only and starts[-1].weekday() == FRIDAY else timedelta(0)


LONG_WAIT = timedelta(hours=6)


@dataclass
class Backlog:
    source: str
    captures: list[datetime] = field(default_factory=list)
    """When each capture without a batch was last written to. One may be a crawl under way."""
    batches: list[Batch] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    @property
    def run_times(self) -> list[datetime]:
        """Signs of life that the store does not know of."""
        return [*self.captures, *(batch.run.ended_at for batch in self.batches if batch.run.ended_at)]

    def findings(self, now: datetime) -> Iterator[Finding]:
        for error in self.unreadable:
            yield Finding("unreadable", error, "`scrape-cli verify` checks the other files.")
        stages = (
            (self.captures, ("capture", "captures"), "parsed", f"parse {self.source}"),
            ([batch.info.parsed_at for batch in self.batches], ("batch", "batches"), "ingested", "ingest"),
        )
        for times, nouns, stage, command in stages:
            if waits := [now - moment for moment in times if now - moment > LONG_WAIT]:
                yield Finding(
                    f"not {stage}",
                    f"{counted(len(waits), *nouns)} still to be {stage}, after up to {show_span(max(waits))}.",
                    f"Run `scrape-cli {command}`, and see why the scheduled job does not.",
                )


def find_backlog(workspace: Layout, source: str, ingested: list[Batch]) -> Backlog:
    """A file that the store knows by name is not opened."""
    backlog = Backlog(source)
    known_paths, known_ids = {batch.path for batch in ingested}, {batch.info.id for batch in ingested}
    for path in batch_paths(workspace, source):
        try:
            if path not in known_paths and (batch := read_batch(path)).info.id not in known_ids:
                backlog.batches.append(batch)
        except Error as error:
            backlog.unreadable.append(str(error))
    runs = [batch.run for batch in (*ingested, *backlog.batches)]
    parsed, parsed_ids = ParsedFiles(workspace, runs), {run.id for run in runs}
    waiting = unfinished_files(workspace, source)
    for path in find_runs(workspace, source):
        try:
            # A second copy of a parsed archive never gets a batch of its own.
            is_new = not parsed.run_in(path) and not is_cold(path)
            if is_new and open_run(workspace, path, Reporter(), source).id not in parsed_ids:
                waiting.append(path)
        except Error as error:
            backlog.unreadable.append(str(error))
    backlog.captures = list(filter(None, map(_last_written, waiting)))
    return backlog


def _last_written(path: Path) -> datetime | None:
    try:
        return datetime.fromtimestamp(path.stat().st_mtime, UTC)
    except FileNotFoundError:
        return None  # The crawl has just finished, and renamed its file.


@dataclass
class SourceStatus:
    source: str
    retired: bool
    """Its source file is gone, so no more runs are expected."""
    runs: int = 0
    last_run_at: datetime | None = None
    usual_gap_seconds: int | None = None
    overdue_at: datetime | None = None
    last_run_items: int | None = None
    last_run_failed: int | None = None
    listed: int = 0
    extractor_version: str | None = None
    repairable_since: datetime | None = None
    """From this run on, every capture is kept and `reparse` can repair history."""
    repairable_runs: int = 0
    findings: list[Finding] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Nobody needs to look."""
        return not self.findings


def status(workspace: Layout, sources: list[str], now: datetime) -> list[SourceStatus]:
    with_files = workspace.source_names()
    names = [workspace.check_source(name) for name in sources] or sorted(
        {*with_files, *workspace.stored_source_names()}
    )
    statuses = [SourceStatus(name, retired=name not in with_files) for name in dict.fromkeys(names)]
    with locks.using_files(workspace):
        known = _look_in_store(workspace, statuses) if workspace.store.exists() else {}
        for found in statuses:
            _look_at_files(workspace, found, known.get(found.source, []), now)
            found.findings = [replace(finding, source=found.source) for finding in found.findings]
    return statuses


def _look_in_store(workspace: Layout, statuses: list[SourceStatus]) -> dict[str, list[IngestedBatch]]:
    """All that needs the store is done in one short visit."""
    with connection.reading(workspace) as db:
        known = {found.source: ingested_batches(db, workspace, found.source) for found in statuses}
        by_name = {found.source: found for found in statuses}
        for timeline in ledger.timelines(db):
            if found := by_name.get(timeline.source):
                found.listed += count_listed(db, timeline)
                runs = _of_current_table(past_runs(known[found.source]))
                if runs and runs[-1].batch.table == timeline.table and not found.retired:
                    found.findings += ItemRules(db, workspace, timeline, runs).findings()
    return known


def _look_at_files(workspace: Layout, found: SourceStatus, known: list[IngestedBatch], now: datetime) -> None:
    runs = past_runs(known)
    if runs:
        _describe(workspace, found, runs)
    if found.retired:
        return
    backlog = find_backlog(workspace, found.source, [entry.batch for entry in known])
    try:
        check_owner(workspace, found.source, backlog.batches)
    except Error as error:
        found.findings = [Finding("renamed", "It cannot be parsed or ingested.", str(error))]
        return
    found.findings = [
        *_source_file(workspace, found.source, has_data=bool(known or backlog.run_times)),
        *_stopped(found, backlog, now),
        *backlog.findings(now),
        *(_last_run(runs[-1]) if runs else ()),
        *_refused_reparses(workspace, known, now),
        *found.findings,
        *(_shifts(workspace, _of_current_table(runs), found.findings) if runs else ()),
    ]


def _of_current_table(runs: list[PastRun]) -> list[PastRun]:
    return [run for run in runs if run.batch.table == runs[-1].batch.table]


def _describe(workspace: Layout, found: SourceStatus, runs: list[PastRun]) -> None:
    last, rhythm = runs[-1].batch, rhythm_of([run.started_at for run in runs])
    found.runs, found.extractor_version = len(runs), last.version
    found.last_run_at = max(run.ended_at for run in runs)
    found.last_run_items, found.last_run_failed = last.info.counts.items, last.info.counts.failed
    found.usual_gap_seconds = round(rhythm.usual_gap.total_seconds()) if rhythm.usual_gap else None
    found.overdue_at = None if found.retired else found.last_run_at + rhythm.longest_silence

    def repairable(run: PastRun) -> bool:
        return run.batch.exists() and all_kept(workspace, run.batch.run.archives)

    if kept := list(takewhile(repairable, reversed(runs))):
        found.repairable_since, found.repairable_runs = kept[-1].started_at, len(kept)


def _source_file(workspace: Layout, source: str, *, has_data: bool) -> Iterator[Finding]:
    try:
        fetches = load_extractor(workspace, load_source(workspace, source)).source.fetch is not None
    except Error as error:
        yield Finding("source file", f"{str(error).rstrip('.')}.", f"Mend it, and run `scrape-cli run {source}`.")
        return
    if not has_data:
        first = "Run" if fetches else f"Put its archives in captures/{source}/ and run"
        yield Finding("never run", "It has no run yet.", f"{first} `scrape-cli run {source}`.")


def _stopped(found: SourceStatus, backlog: Backlog, now: datetime) -> Iterator[Finding]:
    if not (found.last_run_at and found.overdue_at):
        return
    last, allowed = max([found.last_run_at, *backlog.run_times]), found.overdue_at - found.last_run_at
    if now - last > allowed:
        yield Finding(
            "stopped",
            f"The last run was {show_span(now - last)} ago, on {show_time(last)}; "
            f"the next was due within {show_span(allowed)}.",
            f"Check the scheduled job and its log, and run `scrape-cli run {found.source}`. "
            f"To retire the source, remove sources/{found.source}.toml; its history stays.",
        )


def _last_run(run: PastRun) -> Iterator[Finding]:
    info, last = run.batch.info, f"The last run, of {show_time(run.started_at)},"
    if run.batch.run.problem:
        yield Finding(
            "partial run",
            f"{last} was partial: {run.batch.run.problem.rstrip('.')}.",
            f"Mend the cause and run `scrape-cli run {info.source}`; a partial run cannot tell what was delisted.",
        )
    elif run.batch.run.damaged:
        problem = f"{last} has an archive that is damaged in {counted(run.batch.run.damaged, 'place')}."
        yield Finding("damaged run", problem, "`scrape-cli verify` lists them.")
    if run.mostly_failed:
        yield Finding(
            "failed run",
            f"{last} failed in {info.counts.failed:,} of {counted(run.rows, 'row')}.",
            f"`scrape-cli try {info.source}` shows what the site serves; the batch's `errors` column has each cause.",
        )


def _refused_reparses(workspace: Layout, known: list[IngestedBatch], now: datetime) -> Iterator[Finding]:
    """A refusal is often right, as when new selectors meet an old layout, so it does not alarm for ever."""
    refused = [entry.batch for entry in known if entry.standing == "refused" and now - entry.recorded_at <= VISIBLE_FOR]
    if refused:
        last = refused[-1]
        rivals = [entry.batch for entry in known if entry.batch.run.id == last.run.id]
        reason = next((choice.refusal for choice in choose(rivals) if choice.refusal), "loses data")
        days = show_days(map(run_order, refused))
        yield Finding(
            "refused reparse",
            f"A guard refused the reparse of {counted(len(refused), 'run')} ({days}): it {reason}.",
            "The earlier reading still counts. Mend the extractor and reparse, "
            f"or accept each batch, as in {accept_command(workspace, last)}.",
        )


def _shifts(workspace: Layout, runs: list[PastRun], said: list[Finding]) -> list[Finding]:
    held = {finding.field for finding in said if finding.rule == "held field"}
    try:
        with in_memory(workspace) as db:
            shifts = list(find_shifts(db, workspace, runs))
    except Error as error:
        return [Finding("unreadable", str(error), "`scrape-cli verify` checks the other files.")]
    return [shift for shift in shifts if not (shift.rule == FILL_RATE and shift.field in held)]
