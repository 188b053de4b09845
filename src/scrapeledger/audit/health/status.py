"""Gathering each source's facts, and putting them to the rules."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile

from scrapeledger.archive.kept import all_kept
from scrapeledger.audit.health.backlog import Backlog, find_backlog
from scrapeledger.audit.health.items import ItemRules, count_listed
from scrapeledger.audit.health.model import VISIBLE_FOR, Finding, PastRun, accept_command, past_runs, show_span
from scrapeledger.audit.health.rhythm import rhythm_of
from scrapeledger.audit.health.shifts import FILL_RATE, find_shifts
from scrapeledger.batch.choice import choose
from scrapeledger.batch.files import check_owner, run_order
from scrapeledger.extract.extractor import load_extractor
from scrapeledger.store import connection, ledger
from scrapeledger.store.ledger import Known
from scrapeledger.workspace import locks
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import counted
from scrapeledger.workspace.source import load_source
from scrapeledger.workspace.times import show_days, show_time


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


def status(workspace: Workspace, sources: list[str], now: datetime) -> list[SourceStatus]:
    with_files = workspace.source_names()
    names = [workspace.check_source(name) for name in sources] or sorted(
        {*with_files, *workspace.stored_source_names()}
    )
    statuses = [SourceStatus(name, retired=name not in with_files) for name in dict.fromkeys(names)]
    with locks.using_files(workspace):
        known = _look_in_store(workspace, statuses) if workspace.store.exists() else {}
        for found in statuses:
            _look_at_files(workspace, found, known.get(found.source, []), now)
    return statuses


def _look_in_store(workspace: Workspace, statuses: list[SourceStatus]) -> dict[str, list[Known]]:
    """All that needs the store is done in one short visit."""
    with connection.reading(workspace) as db:
        known = {found.source: ledger.known_batches(db, workspace, found.source) for found in statuses}
        by_name = {found.source: found for found in statuses}
        for timeline in ledger.timelines(db):
            if found := by_name.get(timeline.source):
                found.listed += count_listed(db, timeline)
                runs = _of_current_table(past_runs(known[found.source]))
                if runs and runs[-1].batch.table == timeline.table and not found.retired:
                    found.findings += ItemRules(db, workspace, timeline, runs).findings()
    return known


def _look_at_files(workspace: Workspace, found: SourceStatus, known: list[Known], now: datetime) -> None:
    runs = past_runs(known)
    if runs:
        _describe(workspace, found, runs)
    if found.retired:
        return
    backlog = find_backlog(workspace, found.source, [entry.batch for entry in known])
    try:
        check_owner(workspace, found.source, backlog.batches)
    except ScrapeError as error:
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


def _describe(workspace: Workspace, found: SourceStatus, runs: list[PastRun]) -> None:
    last, rhythm = runs[-1].batch, rhythm_of([run.started_at for run in runs])
    found.runs, found.extractor_version = len(runs), last.version
    found.last_run_at = max(run.ended_at for run in runs)
    found.last_run_items, found.last_run_failed = last.info.counts.items, last.info.counts.failed
    found.usual_gap_seconds = round(rhythm.usual_gap.total_seconds()) if rhythm.usual_gap else None
    found.overdue_at = None if found.retired else found.last_run_at + rhythm.longest_silence

    def repairable(run: PastRun) -> bool:
        return run.batch.path.exists() and all_kept(workspace, run.batch.run.archives)

    if kept := list(takewhile(repairable, reversed(runs))):
        found.repairable_since, found.repairable_runs = kept[-1].started_at, len(kept)


def _source_file(workspace: Workspace, source: str, *, has_data: bool) -> Iterator[Finding]:
    try:
        fetches = load_extractor(workspace, load_source(workspace, source)).source.fetch is not None
    except ScrapeError as error:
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


def _refused_reparses(workspace: Workspace, known: list[Known], now: datetime) -> Iterator[Finding]:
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


def _shifts(workspace: Workspace, runs: list[PastRun], said: list[Finding]) -> list[Finding]:
    held = {finding.field for finding in said if finding.rule == "held field"}
    try:
        with connection.in_memory(workspace) as db:
            shifts = list(find_shifts(db, workspace, runs))
    except ScrapeError as error:
        return [Finding("unreadable", str(error), "`scrape-cli verify` checks the other files.")]
    return [shift for shift in shifts if not (shift.rule == FILL_RATE and shift.field in held)]
