"""`status`: each source at a glance, with the findings on its files and its last run.

`docs/troubleshooting.md` lists every finding.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path

from scrapeledger.archive.runs import ParsedFiles, find_runs, open_run
from scrapeledger.archive.storage import all_kept, is_cold, is_dead_copy, unfinished_files
from scrapeledger.audit.health.falls import FALL, find_fall
from scrapeledger.audit.health.items import STALE_FIELD, UNSEEN, ItemRules
from scrapeledger.audit.health.runs import VISIBLE_FOR, Onset, PastRun, past_runs, rhythm_of, schedule_of
from scrapeledger.audit.health.steps import FAILURE_RATE, FILL_RATE, TRUE_RATE, find_steps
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
from scrapeledger.store.plan import choose
from scrapeledger.store.read.timelines import read_timelines
from scrapeledger.store.troubles import troubles
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_LONG_WAIT = timedelta(hours=6)
_COVERS = {
    "held field": [FILL_RATE, TRUE_RATE],
    STALE_FIELD: [FILL_RATE, TRUE_RATE],
    "hollow page": [FILL_RATE, TRUE_RATE],
    "held misses": [FALL],
    "failed run": [FAILURE_RATE],
    "failed requests": [FAILURE_RATE],
}
"""For a rule, the others that would say the same thing: about its field, or about any if it has none."""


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
        stored = _look_in_store(workspace, statuses) if workspace.store.exists() else {}
        with in_memory(workspace) as db:
            for found in statuses:
                _look_at_files(db, workspace, found, stored.get(found.source, _Stored([])), now)
    return statuses


def tell_news(
    workspace: Layout, sources: list[str], reporter: Reporter, failures: Failures, since: datetime, wait: float
) -> None:
    """Report what `status` says of the runs that the store has learned of `since` then, unless it is said already."""
    if not workspace.store.exists():
        return
    until = datetime.now(UTC)  # A clock that was ahead may have recorded older runs.
    with_news = {}
    with locks.using_files(workspace, wait):
        with connection.reading(workspace, wait) as db:
            timelines = {(timeline.source, timeline.table): timeline for timeline in read_timelines(db)}
            for source in sources:
                with reporter.carrying_on(failures, source), translated(workspace.store):
                    known = ingested_batches(db, workspace, source)
                    runs = _of_current_table(past_runs(known))
                    old_ids = {entry.batch.run.id for entry in known if not since <= entry.recorded_at <= until}
                    if any(run.batch.run.id not in old_ids for run in runs):
                        rules = ItemRules(workspace, timelines[source, runs[-1].batch.table], runs)
                        with_news[source] = (runs, rules.onsets(), old_ids)
        if not with_news:
            return
        with in_memory(workspace) as db:
            for source, (runs, in_store, old_ids) in with_news.items():
                with reporter.carrying_on(failures, source):
                    for onset in _onsets(db, workspace, runs, in_store, reporter.of(source).findings):
                        if onset.run.batch.run.id not in old_ids:
                            reporter.warn(onset.finding)


def held_now(workspace: Layout, source: str, wait: float) -> list[Batch]:
    """The batches behind each of the source's findings that accepting ends."""
    with locks.using_files(workspace, wait):
        with connection.reading(workspace, wait) as db:
            known = ingested_batches(db, workspace, source)
            runs = _of_current_table(past_runs(known, with_imports=True))
            if not runs:
                return []
            place = source, runs[-1].batch.table
            (timeline,) = (each for each in read_timelines(db) if (each.source, each.table) == place)
            held = ItemRules(workspace, timeline, runs).held()
            crawls = _of_current_table(past_runs(known))
            in_store = ItemRules(workspace, timeline, crawls).onsets() if crawls else []
        with in_memory(workspace) as db:
            said = [trouble.finding() for trouble, _ in held]
            onsets = _onsets(db, workspace, crawls, in_store, said) if crawls else []
    batches = [entry.batch for entry in known if entry.standing == "refused"]
    batches += [run.batch for _, own in held for run in own]
    batches += [onset.run.batch for onset in onsets if onset.finding.rule not in (UNSEEN, "unreadable")]
    return list({batch.info.id: batch for batch in batches if batch.exists()}.values())


@dataclass
class _Stored:
    """What the store knows of one source."""

    batches: list[IngestedBatch]
    onsets: list[Onset] = field(default_factory=list)


def _look_in_store(workspace: Layout, statuses: list[SourceStatus]) -> dict[str, _Stored]:
    """All that needs the store is done in one short visit."""
    with connection.reading(workspace) as db:
        stored = {found.source: _Stored(ingested_batches(db, workspace, found.source)) for found in statuses}
        by_name = {found.source: found for found in statuses}
        for timeline in read_timelines(db):
            if found := by_name.get(timeline.source):
                found.listed += timeline.count_listed()
                runs = _of_current_table(past_runs(stored[found.source].batches))
                if runs and runs[-1].batch.table == timeline.table and not found.retired:
                    rules = ItemRules(workspace, timeline, runs)
                    found.findings += [trouble.finding() for trouble, _ in rules.held()]
                    stored[found.source].onsets = rules.onsets()
    return stored


def _look_at_files(db: Connection, workspace: Layout, found: SourceStatus, stored: _Stored, now: datetime) -> None:
    known = stored.batches
    runs = past_runs(known)
    if runs:
        _describe(workspace, found, runs)
    if found.retired:
        return
    backlog = _find_backlog(workspace, found.source, [entry.batch for entry in known])
    try:
        check_owner(workspace, found.source, backlog.batches)
    except Error as error:
        found.findings = [Finding("renamed", "It cannot be parsed or ingested.", str(error), source=found.source)]
        return
    findings = list(_source_file(workspace, found.source, has_data=bool(known or backlog.run_times)))
    findings += _stopped(found, backlog, now, from_git=bool(runs and runs[-1].batch.run.from_git))
    findings += backlog.findings(now)
    if runs:
        findings += _last_run(runs[-1])
    findings += future_runs(known, now)
    findings += _refused_reparses(known, now)
    findings += found.findings
    if runs:
        onsets = _onsets(db, workspace, _of_current_table(runs), stored.onsets, findings)
        findings += [onset.finding for onset in onsets]
    found.findings = findings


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
    schedule = schedule_of(runs)
    if schedule:
        rhythm = rhythm_of(schedule)
        if rhythm.usual_gap:
            found.usual_gap_seconds = round(rhythm.usual_gap.total_seconds())
        if not found.retired:
            found.overdue_at = max(found.last_run_at, schedule[-1]) + rhythm.longest_silence

    def repairable(run: PastRun) -> bool:
        return run.batch.exists() and all_kept(workspace, run.batch.run.archives)

    if kept := list(takewhile(repairable, reversed(runs))):
        found.repairable_since = kept[-1].started_at
        found.repairable_runs = len(kept)


def _source_file(workspace: Layout, source: str, *, has_data: bool) -> Iterator[Finding]:
    try:
        fetches = load_extractor(workspace, load_source(workspace, source)).source.fetch is not None
    except Error as error:
        remedy = f"Mend it, and run `scrape-cli run {source}`."
        problem = str(error)
        if not problem.endswith((".", "?")):
            problem += "."
        yield Finding("source file", problem, remedy, source=source)
        return
    if not has_data:
        first = "Run" if fetches else f"Put its archives in captures/{source}/ and run"
        yield Finding("never run", "It has no run yet.", f"{first} `scrape-cli run {source}`.", source=source)


def _stopped(found: SourceStatus, backlog: "_Backlog", now: datetime, *, from_git: bool) -> Iterator[Finding]:
    if not (found.last_run_at and found.overdue_at):
        return
    last = max([found.last_run_at, *backlog.run_times])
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


def _last_run(run: PastRun) -> Iterator[Finding]:
    info = run.batch.info
    yield from (trouble.finding() for trouble in troubles(run.batch))
    if info.run.lost_link:
        yield lost_link(info.source, *info.run.lost_link, pages=info.run.lost_pages)


def _refused_reparses(known: list[IngestedBatch], now: datetime) -> Iterator[Finding]:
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
            f"or run {accept_command(last.info.source)}.",
            source=last.info.source,
        )


def _onsets(
    db: Connection, workspace: Layout, runs: list[PastRun], in_store: list[Onset], said: list[Finding]
) -> list[Onset]:
    """Those found `in_store`, the fall and the steps, less what is `said` already or another of them explains."""
    onsets = [*in_store, *find_fall(runs)]
    try:
        with translated(workspace.root):
            onsets += find_steps(db, workspace, runs)
    except Error as error:
        onsets.append(Onset(unreadable(runs[-1].batch.info.source, str(error)), runs[-1]))
    explaining = [*said, *(onset.finding for onset in in_store)]
    covered = {(rule, finding.field) for finding in explaining for rule in _COVERS.get(finding.rule, ())}
    schema = runs[-1].batch.info.schema
    if any((FILL_RATE, field) in covered for field in schema.fields if schema.is_priced(field)):
        covered.add((FILL_RATE, CURRENCY))

    def is_explained(onset: Onset) -> bool:
        rule = onset.finding.rule
        if (rule, onset.finding.field) in covered or (rule, None) in covered:
            return True
        others = (other for other in onsets if other.run is onset.run and other is not onset)
        return any(onset.finding.field in other.explains for other in others)

    return [onset for onset in onsets if not is_explained(onset)]


@dataclass
class _Backlog:
    """A source's files that wait for a stage."""

    source: str
    archives: list[datetime] = field(default_factory=list)
    """When each archive without a batch was last written to. One may be a crawl under way."""
    batches: list[Batch] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    @property
    def run_times(self) -> list[datetime]:
        """Signs of life that the store does not know of."""
        return [*self.archives, *(batch.run.ended_at for batch in self.batches if batch.run.ended_at)]

    def findings(self, now: datetime) -> Iterator[Finding]:
        for error in self.unreadable:
            yield unreadable(self.source, error)
        stages = (
            (self.archives, ("archive", "archives"), "parsed", f"parse {self.source}"),
            ([batch.info.parsed_at for batch in self.batches], ("batch", "batches"), "ingested", "ingest"),
        )
        for times, nouns, stage, command in stages:
            if waits := [now - moment for moment in times if now - moment > _LONG_WAIT]:
                yield Finding(
                    f"not {stage}",
                    f"{counted(len(waits), *nouns)} still to be {stage}, after up to {show_span(max(waits))}.",
                    f"Run `scrape-cli {command}`, and see why the scheduled job does not.",
                    source=self.source,
                )


def _find_backlog(workspace: Layout, source: str, ingested: list[Batch]) -> _Backlog:
    history = History(workspace, source, known=ingested)
    known_ids = {batch.info.id for batch in ingested}
    backlog = _Backlog(source, batches=[batch for batch in history.sound if batch.info.id not in known_ids])
    backlog.unreadable = list(map(str, history.unreadable.values()))
    if history.damaged:
        # One that was ingested is a loss, which `ingest` reports until it is made again or given up.
        taken_in = {history.folder / each.file for each in history.listed.values()}
        backlog.unreadable += [str(error) for file, error in history.damaged.items() if file not in taken_in]
    runs = [batch.run for batch in (*ingested, *backlog.batches)]
    parsed = ParsedFiles(workspace, runs)
    parsed_ids = {run.id for run in runs}
    waiting = [path for path in unfinished_files(workspace, source) if not is_dead_copy(workspace, path)]
    for path in find_runs(workspace, source):
        try:
            # A second copy of a parsed archive never gets a batch of its own.
            is_new = not parsed.run_in(path) and not is_cold(path)
            if is_new and open_run(workspace, path, Reporter(), source).id not in parsed_ids:
                waiting.append(path)
        except Error as error:
            backlog.unreadable.append(str(error))
    backlog.archives = list(filter(None, map(_last_written, waiting)))
    return backlog


def _last_written(path: Path) -> datetime | None:
    try:
        return datetime.fromtimestamp(path.stat().st_mtime, UTC)
    except FileNotFoundError:
        return None  # The crawl has just finished, and renamed its file.
