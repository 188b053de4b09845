"""`ingest`: taking in the batches that the store lacks, a source at a time."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from scrapeledger.batch.base import Base, newest_schemas, read_bases
from scrapeledger.batch.files import (
    accept,
    acceptance_marker,
    batch_paths,
    bring_in,
    check_intact,
    check_owner,
    parse_order,
    read_batch,
)
from scrapeledger.batch.info import Batch
from scrapeledger.store import connection, ledger
from scrapeledger.store.intake import Intake
from scrapeledger.store.ledger import Known
from scrapeledger.store.lost_base import lost_bases, record_base
from scrapeledger.store.replay import UnusableBatchError
from scrapeledger.store.sql import Connection
from scrapeledger.workspace import locks
from scrapeledger.workspace.contract import first_breach
from scrapeledger.workspace.errors import Failures, ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter


def ingest(
    workspace: Workspace,
    reporter: Reporter,
    *,
    files: Iterable[Path] | None = None,
    sources: Iterable[str] | None = None,
    lift_guards: bool = False,
    wait: float = locks.DEFAULT_WAIT,
) -> None:
    """Take in `files`, or else all that `rows/` holds for `sources`. What fails does not stop the rest."""
    with Failures() as failures, locks.using_files(workspace, wait):
        offered: dict[str, list[Path]] = {}
        for path in files or ():
            with failures.caught():
                _check_contract_of_guest(workspace, path)
                batch = bring_in(workspace, path)
                if lift_guards:
                    accept(batch.path)
                offered.setdefault(batch.info.source, []).append(batch.path)
        if files is None:
            names = set(workspace.stored_source_names())
            offered = {name: batch_paths(workspace, name) for name in sorted(names.intersection(sources or names))}
        worked = False
        if offered:
            with locks.writing_store(workspace, wait), connection.writing(workspace, wait) as db:
                for source, paths in offered.items():
                    with failures.caught(), connection.translated(workspace.store):
                        worked |= _ingest_source(db, workspace, source, paths, reporter, failures)
        if not (worked or failures):
            reporter.note("ingest: nothing new")


def _ingest_source(
    db: Connection, workspace: Workspace, source: str, paths: list[Path], reporter: Reporter, failures: Failures
) -> bool:
    known = {entry.batch.info.id: entry for entry in ledger.known_batches(db, workspace, source)}
    bases = {base.table: base for base in read_bases(workspace, source)}
    _require_bases(workspace, source, list(bases.values()), [entry.batch for entry in known.values()], reporter)
    pruned = {batch.info.id: batch for base in bases.values() for batch in base.batches}
    found = {batch.info.id: batch for batch in _differing(known.values(), paths, failures)} | pruned
    check_owner(workspace, source, found.values())
    news = [batch for batch_id, batch in found.items() if batch_id not in known or batch != known[batch_id].batch]
    news = _keeping_contract(db, news, failures)
    deleted = _deleted_rivals([found.get(key, entry.batch) for key, entry in known.items() if key not in pruned], news)
    for table in sorted({batch.table for batch in (*news, *deleted)}):
        intake = Intake(db, workspace, source, table, known.values(), bases.get(table), reporter)
        for_table = [batch for batch in news if batch.table == table]
        try:
            intake.take(for_table, {batch.info.id for batch in deleted if batch.table == table})
        except UnusableBatchError as error:
            failures.add(error)
            # A repair that cannot be made must not hold up the daily runs.
            if newest := intake.needing_no_replay(for_table):
                intake.take(newest)
    return bool(news or deleted)


def _require_bases(
    workspace: Workspace, source: str, bases: list[Base], known: list[Batch], reporter: Reporter
) -> None:
    """Refuse to build a history that lacks its beginning. A store that has it already can take new runs."""
    losses = lost_bases(workspace, source, bases, known)
    for lost in losses:
        if lost.stops_ingest:
            raise ScrapeError(f"{lost.folder} {lost.problem}, so {source} was not ingested. {lost.remedy}")
        reporter.warn(f"{lost.folder} {lost.problem}. The store cannot be rebuilt whole. {lost.remedy}")
    if not losses:
        for base in bases:
            record_base(base, source)


def _deleted_rivals(known: list[Batch], news: list[Batch]) -> list[Batch]:
    """Batches that a person deleted from a run that still has another. A rebuilt store would go by that one."""
    missing = [batch for batch in known if not batch.path.exists()]
    still_read = {(batch.table, batch.run.id) for batch in (*known, *news) if missing and batch.path.exists()}
    return [batch for batch in missing if (batch.table, batch.run.id) in still_read]


def _check_contract_of_guest(workspace: Workspace, path: Path) -> None:
    """Once it was copied in, a batch that breaks the contract would fail every later ingest."""
    if not path.resolve().is_relative_to((workspace.root / "rows").resolve()):
        schema = read_batch(path).info.schema
        if problem := first_breach(newest_schemas(workspace), schema):
            raise ScrapeError(f"{path} breaks the schema contract: {problem}")


def _differing(known: Iterable[Known], paths: list[Path], failures: Failures) -> list[Batch]:
    """Batches that are new, moved, or newly accepted. A known file is not opened, so old history costs nothing."""
    by_path = {entry.batch.path: entry.batch for entry in known}
    in_place = {batch.info.id for batch in by_path.values() if batch.path.exists()}
    batches = []
    for path in paths:
        if path in by_path:
            batches.append(replace(by_path[path], accepted=acceptance_marker(path).exists()))
            continue
        with failures.caught():
            batch = read_batch(path)
            check_intact(path)
            if batch.info.id not in in_place:
                batches.append(batch)
    return batches


def _keeping_contract(db: Connection, batches: list[Batch], failures: Failures) -> list[Batch]:
    schemas = ledger.schemas(db)
    kept = []
    for batch in sorted(batches, key=parse_order):
        schema = batch.info.schema
        if problem := first_breach(schemas.values(), schema):
            failures.add(
                ScrapeError(f"{batch.path} breaks the schema contract: {problem} Then delete it, and parse again.")
            )
            continue
        kept.append(batch)
        if schema.version > schemas.setdefault(schema.table, schema).version:
            schemas[schema.table] = schema
    return kept
