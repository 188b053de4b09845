"""`status`: a summary of each source, with all of its findings. `docs/troubleshooting.md` explains each one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path

from scrapeledger.archive.runs import unparsed_runs
from scrapeledger.archive.storage import all_kept, is_dead_copy, unfinished_files
from scrapeledger.audit.health.items import STALE_FIELD, UNSEEN, ItemChecks
from scrapeledger.audit.health.runs import VISIBLE_FOR, PastRun, RunFinding, past_runs, schedule_from, start_times
from scrapeledger.audit.health.trends import (
    FAILURE_RATE,
    FALL_IN_ROWS,
    FILL_RATE,
    TRUE_RATE,
    find_fall_in_rows,
    find_feed_overflow,
    find_rate_changes,
)
from scrapeledger.batch.files import accept_command, check_owner, run_order
from scrapeledger.batch.history import History
from scrapeledger.batch.info import Batch
from scrapeledger.config.schema import CURRENCY
from scrapeledger.config.source import load_source
from scrapeledger.errors import Error, Failures
from scrapeledger.extract.extractor import load_extractor
from scrapeledger.results import Finding, lost_link, unreadable
from scrapeledger.showing import counted, show_days, show_span, show_time
from scrapeledger.sql import Connection, in_memory, translated
from scrapeledger.store import connection
from scrapeledger.store.ingested import IngestedBatch, future_runs, ingested_batches
from scrapeledger.store.losses import batches_to_list, lost_batches
from scrapeledger.store.plan import choose
from scrapeledger.store.read.counts import source_counts
from scrapeledger.store.troubles import troubles
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_LONG_WAIT = timedelta(hours=6)
_COVERS = {
    "held field": [FILL_RATE, TRUE_RATE],
    STALE_FIELD: [FILL_RATE, TRUE_RATE],
    "hollow page": [FILL_RATE, TRUE_RATE],
    "held misses": [FALL_IN_ROWS],
    "failed run": [FAILURE_RATE],
    "failed requests": [FAILURE_RATE],
}
"""For each kind of finding, the kinds that would only repeat it: about its field, or about any if it has none."""


@dataclass
class SourceStatus:
    """One source's runs at a glance, and what needs a look."""

    source: str
    retired: bool
    """Its source file is gone, so no more runs are expected."""
    runs: int = 0
    last_run_at: datetime | None = None
    usual_gap_seconds: int | None = None
    overdue_at: datetime | None = None
    last_success_at: datetime | None = None
    last_run_seconds: float | None = None
    last_run_pages: int | None = None
    last_run_items: int | None = None
    last_run_failed: int | None = None
    listed: int = 0
    extractor_version: str | None = None
    repairable_since: datetime | None = None
    """From this run on, every archive is kept and `reparse` can repair history."""
    repairable_runs: int = 0
    findings: list[Finding] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Nobody needs to look."""
        return not self.findings


def status(workspace: Layout, sources: list[str], now: datetime) -> list[SourceStatus]:
    """The status of each of these sources, or else of all, as it is at `now`."""
    with_files = workspace.source_names()
    names = [workspace.check_source(name) for name in sources]
    if not names:
        names = sorted({*with_files, *workspace.stored_source_names()})
    statuses = [SourceStatus(name, retired=name not in with_files) for name in dict.fromkeys(names)]
    with locks.using_files(workspace):
        stored = {found.source: _Stored([]) for found in statuses}
        if workspace.store.exists():
            # All that needs the store is done first, so that it is open only briefly.
            with connection.reading(workspace) as db:
                stored = {found.source: _read_store(db, workspace, found) for found in statuses}
        with in_memory(workspace) as db:
            for found in statuses:
                if runs := past_runs(stored[found.source].batches):
                    _describe(workspace, found, runs)
                if not found.retired:
                    found.findings = _all_findings(db, workspace, found, stored[found.source], now)
    return statuses


def tell_news(
    workspace: Layout, sources: list[str], reporter: Reporter, failures: Failures, since: datetime, wait: float
) -> None:
    """For `run`: warn of the findings that began in runs ingested `since` then, unless it has warned of them."""
    if not workspace.store.exists():
        return
    until = datetime.now(UTC)  # A clock that was ahead may have recorded older runs.
    with_news = {}
    with locks.using_files(workspace, wait):
        with connection.reading(workspace, wait) as db:
            for source in sources:
                with reporter.carrying_on(failures, source), translated(workspace.store):
                    known = ingested_batches(db, workspace, source)
                    runs = _of_current_table(past_runs(known))
                    old_ids = {entry.batch.run.id for entry in known if not since <= entry.recorded_at <= until}
                    if any(run.id not in old_ids for run in runs):
                        with_news[source] = (runs, ItemChecks(db, workspace, runs).findings(), old_ids)
        if not with_news:
            return
        with in_memory(workspace) as db:
            for source, (runs, on_items, old_ids) in with_news.items():
                with reporter.carrying_on(failures, source):
                    for found in _run_findings(db, workspace, runs, on_items, reporter.of(source).findings):
                        if found.run.id not in old_ids:
                            reporter.warn(found.finding)


def batches_to_accept(workspace: Layout, source: str, wait: float) -> list[Batch]:
    """The batches behind those of the source's findings that the user can end by accepting them."""
    with locks.using_files(workspace, wait):
        with connection.reading(workspace, wait) as db:
            known = ingested_batches(db, workspace, source)
            runs = _of_current_table(past_runs(known, with_imports=True))
            if not runs:
                return []
            held = ItemChecks(db, workspace, runs).held()
            crawls = _of_current_table(past_runs(known))
            on_items = ItemChecks(db, workspace, crawls).findings() if crawls else []
        with in_memory(workspace) as db:
            others = _run_findings(db, workspace, crawls, on_items, [trouble.finding() for trouble, _ in held])
    batches = [entry.batch for entry in known if entry.standing == "refused"]
    batches += [run.batch for _, own in held for run in own]
    batches += [found.run.batch for found in others if found.finding.rule not in (UNSEEN, "unreadable")]
    return list({batch.info.id: batch for batch in batches if batch.exists()}.values())


@dataclass
class _Stored:
    """What `status` reads from the store about one source."""

    batches: list[IngestedBatch]
    held: list[Finding] = field(default_factory=list)
    on_items: list[RunFinding] = field(default_factory=list)


def _read_store(db: Connection, workspace: Layout, found: SourceStatus) -> _Stored:
    found.listed = sum(counts.count_listed() for counts in source_counts(db, [found.source]))
    known = ingested_batches(db, workspace, found.source)
    runs = _of_current_table(past_runs(known))
    if found.retired or not runs:
        return _Stored(known)
    checks = ItemChecks(db, workspace, runs)
    return _Stored(known, [trouble.finding() for trouble, _ in checks.held()], checks.findings())


def _all_findings(
    db: Connection, workspace: Layout, found: SourceStatus, stored: _Stored, now: datetime
) -> list[Finding]:
    source, known = found.source, stored.batches
    runs = _of_current_table(past_runs(known))
    files = _SourceFiles(workspace, source, known)
    try:
        check_owner(workspace, source, files.new_batches)
    except Error as error:
        return [Finding("renamed", "It cannot be parsed or ingested.", str(error), source=source)]
    findings = list(_source_file(workspace, source, has_data=bool(known or files.run_times)))
    findings += _stopped(found, files.run_times, now, from_git=bool(runs and runs[-1].batch.run.from_git))
    findings += files.findings(now)
    if runs:
        last = runs[-1].batch
        findings += [trouble.finding() for trouble in troubles(last)]
        if last.run.lost_link:
            findings.append(lost_link(source, *last.run.lost_link, pages=last.run.lost_pages))
    findings += future_runs(known, now)
    findings += _refused_reparses(known, now)
    findings += stored.held
    return findings + [each.finding for each in _run_findings(db, workspace, runs, stored.on_items, findings)]


def _of_current_table(runs: list[PastRun]) -> list[PastRun]:
    return [run for run in runs if run.batch.table == runs[-1].batch.table]


def _describe(workspace: Layout, found: SourceStatus, runs: list[PastRun]) -> None:
    last = runs[-1].batch
    found.runs = len(runs)
    found.extractor_version = last.version
    found.last_run_at = max(run.ended_at for run in runs)
    found.last_success_at = max((run.ended_at for run in runs if run.went_well), default=None)
    found.last_run_seconds = (runs[-1].ended_at - runs[-1].started_at).total_seconds()
    found.last_run_pages = last.run.pages
    found.last_run_items = last.info.counts.items
    found.last_run_failed = last.info.counts.failed
    starts = start_times(runs)
    if starts:
        schedule = schedule_from(starts)
        if schedule.usual_gap:
            found.usual_gap_seconds = round(schedule.usual_gap.total_seconds())
        if not found.retired:
            found.overdue_at = max(found.last_run_at, starts[-1]) + schedule.overdue_after

    def repairable(run: PastRun) -> bool:
        return run.batch.exists() and all_kept(workspace, run.batch.run.archives)

    if kept := list(takewhile(repairable, reversed(runs))):
        found.repairable_since = kept[-1].started_at
        found.repairable_runs = len(kept)


def _source_file(workspace: Layout, source: str, *, has_data: bool) -> Iterator[Finding]:
    try:
        fetches = load_extractor(workspace, load_source(workspace, source)).source.fetch is not None
    except Error as error:
        remedy = f"Correct it, and run `scrape-cli run {source}`."
        problem = str(error)
        if not problem.endswith((".", "?")):
            problem += "."
        yield Finding("source file", problem, remedy, source=source)
        return
    if not has_data:
        first = "Run" if fetches else f"Put its archives in captures/{source}/ and run"
        yield Finding("never run", "It has no run yet.", f"{first} `scrape-cli run {source}`.", source=source)


def _stopped(found: SourceStatus, run_times: list[datetime], now: datetime, *, from_git: bool) -> Iterator[Finding]:
    if not (found.last_run_at and found.overdue_at):
        return
    last = max([found.last_run_at, *run_times])
    allowed = found.overdue_at - found.last_run_at
    command = f"import {found.source} --git REPO PATH" if from_git else f"run {found.source}"
    if now - last > allowed:
        yield Finding(
            "stopped",
            f"The last run was {show_span(now - last)} ago, on {show_time(last)}; "
            f"the next was due within {show_span(allowed)}.",
            f"Check the scheduled job and its log, and run `scrape-cli {command}`. "
            f"To retire the source, remove sources/{found.source}.toml; its history stays.",
            source=found.source,
        )


def _refused_reparses(known: list[IngestedBatch], now: datetime) -> Iterator[Finding]:
    """A finding for recent reparses that were not applied. It ends by itself, since refusing is often right."""
    refused = [entry.batch for entry in known if entry.standing == "refused" and now - entry.recorded_at <= VISIBLE_FOR]
    if refused:
        last = refused[-1]
        of_run = [entry.batch for entry in known if entry.batch.run.id == last.run.id]
        reason = next((choice.refusal for choice in choose(of_run) if choice.refusal), "loses data")
        days = show_days(map(run_order, refused))
        yield Finding(
            "refused reparse",
            f"The reparse of {counted(len(refused), 'run')} ({days}) was not applied, because it {reason}.",
            "The earlier rows still count. Correct the extractor and reparse again. "
            f"If the new rows are right, run {accept_command(last.info.source)}.",
            source=last.info.source,
        )


def _run_findings(
    db: Connection, workspace: Layout, runs: list[PastRun], on_items: list[RunFinding], given: list[Finding]
) -> list[RunFinding]:
    """The findings `on_items` and those on trends, without any that repeats a `given` one or another of them."""
    if not runs:
        return []
    found = [*on_items, *find_fall_in_rows(runs), *find_feed_overflow(runs)]
    try:
        with translated(workspace.root):
            found += find_rate_changes(db, workspace, runs)
    except Error as error:
        found.append(RunFinding(unreadable(runs[-1].source, str(error)), runs[-1]))
    explaining = [*given, *(each.finding for each in on_items)]
    covered = {(rule, finding.field) for finding in explaining for rule in _COVERS.get(finding.rule, ())}
    schema = runs[-1].batch.info.schema
    if any((FILL_RATE, field) in covered for field in schema.fields if schema.is_priced(field)):
        covered.add((FILL_RATE, CURRENCY))

    def is_repeat(one: RunFinding) -> bool:
        rule, field = one.finding.rule, one.finding.field
        if (rule, field) in covered or (rule, None) in covered:
            return True
        return any(field in other.explains for other in found if other.run is one.run and other is not one)

    return [each for each in found if not is_repeat(each)]


class _SourceFiles:
    """A source's files that need attention: those that wait to be parsed or ingested, and the lost or unreadable."""

    def __init__(self, workspace: Layout, source: str, known: list[IngestedBatch]) -> None:
        self._source = source
        ingested = {entry.batch.info.id: entry.batch for entry in known}
        history = History(workspace, source, known=ingested.values())
        history.add(batches_to_list(known))
        self.new_batches = [batch for batch in history.sound if batch.info.id not in ingested]
        # A damaged file that was ingested is reported as a lost batch.
        taken_in = {history.folder / each.file for each in history.listed.values()}
        self._errors = list(history.unreadable.values())
        self._errors += [error for file, error in history.damaged.items() if file not in taken_in]
        self._lost: list[Finding] = []
        try:
            self._lost += lost_batches(history, known)
        except Error as error:
            self._errors.append(error)

        runs = [batch.run for batch in (*ingested.values(), *self.new_batches)]
        failures = Failures()
        unparsed = unparsed_runs(workspace, source, runs, Reporter(), failures.caught)
        waiting = [path for path in unfinished_files(workspace, source) if not is_dead_copy(workspace, path)]
        waiting += [workspace.root / run.file for run in unparsed]
        self._errors += failures.errors
        self._archive_times = list(filter(None, map(_last_written, waiting)))

    @property
    def run_times(self) -> list[datetime]:
        """The times of the runs that the store does not have yet. One may be a crawl that is under way."""
        return [*self._archive_times, *(batch.run.ended_at for batch in self.new_batches if batch.run.ended_at)]

    def findings(self, now: datetime) -> Iterator[Finding]:
        yield from (unreadable(self._source, str(error)) for error in self._errors)
        yield from self._lost
        stages = (
            (self._archive_times, ("archive", "archives"), "parsed", f"parse {self._source}"),
            ([batch.info.parsed_at for batch in self.new_batches], ("batch", "batches"), "ingested", "ingest"),
        )
        for times, nouns, stage, command in stages:
            if waits := [now - moment for moment in times if now - moment > _LONG_WAIT]:
                yield Finding(
                    f"not {stage}",
                    f"{counted(len(waits), *nouns)} still to be {stage}, after up to {show_span(max(waits))}.",
                    f"Run `scrape-cli {command}`, and find out why the scheduled job does not.",
                    source=self._source,
                )


def _last_written(path: Path) -> datetime | None:
    try:
        return datetime.fromtimestamp(path.stat().st_mtime, UTC)
    except FileNotFoundError:
        return None  # The crawl has just finished, and renamed its file.
