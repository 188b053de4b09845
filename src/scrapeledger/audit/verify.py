"""`verify`: checking a source's batches, its archives and its history in the store."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from scrapeledger.archive.check import RunCheck, check_run, leftovers
from scrapeledger.archive.model import Pointer, UnreadableCaptureError, pointers_in
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.runs import find_runs
from scrapeledger.archive.storage import archive_of, is_kept, possible_archives, pruned_files, stored_bytes
from scrapeledger.batch.base import MANIFEST, Base, read_bases
from scrapeledger.batch.files import run_order
from scrapeledger.batch.history import History, loss_remedy
from scrapeledger.batch.info import Batch
from scrapeledger.batch.packing import doubled_files
from scrapeledger.batch.rows import card_captures, read_columns, unpacked
from scrapeledger.config.source import Limits
from scrapeledger.errors import BusyError, Error, from_os_error
from scrapeledger.results import Finding
from scrapeledger.showing import counted
from scrapeledger.sql import in_memory, ran_out_of_memory
from scrapeledger.store.check import SourceCopy, TimelineCopy, compare_with_replay, copy_source, read_whole
from scrapeledger.store.ingested import IngestedBatch
from scrapeledger.store.losses import batches_to_list, lost_bases
from scrapeledger.store.plan import make_plan
from scrapeledger.workers.pool import WorkerPool
from scrapeledger.workspace import locks
from scrapeledger.workspace.files import DRAFT_SUFFIX, sha256_of
from scrapeledger.workspace.layout import Layout, scratch_folder
from scrapeledger.workspace.reporting import Reporter

_RESTORE = "Restore it from a backup."

_REBUILD = (
    "Restore it from a backup, and run `scrape-cli ingest`. Without a backup, move it aside and ingest: items and "
    "changes come back, but not the corrections, `--known-at`, delivery cursors, ids or your own tables."
)
_DRAFTS = f".*{DRAFT_SUFFIX}*"
_DRAFT = "is the draft of a command that was interrupted or is still running"
_DELETE = "It can be deleted when no command is running."

_INGEST = "`scrape-cli ingest` takes it in."
_TIDY = "The next `scrape-cli run` leaves one sound copy of each batch."
_PRUNE_AGAIN = "Running that `scrape-cli prune --rows` again removes it."

_COLUMNS = ["capture_file", "capture_offset", "capture_id", "payload_digest", "body_file", "body_offset"]
_NOTHING = "Nothing to do."
_WORTH_WORKERS = 20_000_000
"""Bytes. Below this, starting processes takes longer than the reading."""
_UNCAPPED = Limits(memory_mb=1_000_000)
"""The limits are for pages, and no page is decoded here."""


class Severity(StrEnum):
    """How bad a finding is. The worst comes first."""

    LOSS = "loss"
    UNCHECKED = "unchecked"
    """It could not be read just now, as when cold storage is down."""
    LEFTOVER = "leftover"


class FileFinding(Struct, frozen=True):
    """What is wrong with one file."""

    severity: Severity
    file: str
    problem: str
    """The rest of a sentence that starts with the file's name, such as "is missing"."""
    remedy: str
    details: tuple[str, ...] = ()


class Verification(Struct, kw_only=True):
    """What `verify` checked and found. These fields are the keys of its `--json`."""

    sound: bool = True
    """Nothing but leftovers was found."""
    archives: int = 0
    batches: int = 0
    rows: int = 0
    """The rows whose captures were looked up."""
    sources_replayed: list[str] = []
    sources_not_replayed: list[str] = []
    """Their stored history rests on files that are damaged, missing or not yet ingested."""
    findings: list[FileFinding] = []

    @property
    def ok(self) -> bool:
        """Nobody needs to look."""
        return self.sound


def _from_error(workspace: Layout, path: Path, error: Error, severity: Severity = Severity.LOSS) -> FileFinding:
    """An error as a finding about `path`. Our errors end with their remedy, and most begin with their file."""
    file = workspace.relative(path)
    message = str(error).replace(f"{workspace.root}/", "")
    problem, stop, remedy = message.rpartition(". ")
    if not stop:
        problem, remedy = message.rstrip("."), _RESTORE
    if problem.startswith(f"{file} "):
        return FileFinding(severity, file, problem.removeprefix(f"{file} "), remedy)
    return FileFinding(severity, file, f"cannot be read: {problem}", remedy)


class _Inventory:
    """A source's bases and batches, each read in full, with the findings on them."""

    def __init__(self, workspace: Layout, source: str, known: list[IngestedBatch] | None) -> None:
        """`known` are the batches that the store has taken in, or None if it cannot be read."""
        self.workspace = workspace
        self.source = source
        self.known = known or []
        self.findings: list[FileFinding] = []
        self.replayable = True
        """Every file that the store's history was worked out from is here and sound."""
        self._manifests_read = True
        self._history = history = History(workspace, source, thorough=True)
        self.bases = history.bases = self._read_bases()
        self.pruned = {batch.info.id: batch for batch in history.pruned}
        self.sound = {batch.info.id: batch for batch in self._sound_batches()}
        for file in doubled_files(workspace, source):
            self._report(Severity.LEFTOVER, file, "has rows that another file has too", _TIDY)
        # Without the manifest, nothing tells a pruned batch from a missing one.
        if self._manifests_read:
            self._find_lost_bases()
            self._find_missing()
        if known is not None:
            self._find_waiting()

    @property
    def everything(self) -> list[Batch]:
        """Each batch that there is any record of."""
        known = {entry.batch.info.id: entry.batch for entry in self.known}
        return list((known | self.pruned | self.sound).values())

    def _read_bases(self) -> list[Base]:
        folder = self.workspace.base(self.source)
        try:
            bases = read_bases(self.workspace, self.source)
        except Error as error:
            self.findings.append(_from_error(self.workspace, folder, error))
            self.replayable = self._manifests_read = False
            return []
        for base in bases:
            for name, digest in base.manifest.digests.items():
                path = base.folder / name
                if not path.is_file() or sha256_of(path) != digest:
                    problem = "is damaged" if path.exists() else "is missing"
                    self._report(Severity.LOSS, path, problem, "Restore it from a backup; nothing else can rebuild it.")
                    self.replayable = False
        for other in sorted(set(folder.glob("*/*/")) - {base.folder for base in bases}):
            state = "replaced" if (other / MANIFEST).exists() else "unfinished"
            self._report(Severity.LEFTOVER, other, f"is a base that an interrupted prune left {state}", _PRUNE_AGAIN)
        return bases

    def _sound_batches(self) -> Iterator[Batch]:
        left_by_prune = {batch.path for batch in self.pruned.values()}
        for file, error in (self._history.damaged | self._history.unreadable).items():
            if file not in left_by_prune:
                self.findings.append(_from_error(self.workspace, file, error))
        for batch in self._history.sound:
            if batch.info.source != self.source:
                self._report(
                    Severity.LOSS, batch.path, f"is a batch of {batch.info.source}", "Move it to that source's folder."
                )
            elif batch.info.id not in self.pruned:
                yield batch
        for batch in self.pruned.values():
            if batch.exists():
                self._report(Severity.LEFTOVER, batch.path, "was left by an interrupted prune", _PRUNE_AGAIN)

    def _find_lost_bases(self) -> None:
        for lost in lost_bases(self._history, [entry.batch for entry in self.known]):
            self.findings.append(FileFinding(Severity.LOSS, lost.folder, lost.problem, lost.remedy))
            self.replayable = False

    def _find_missing(self) -> None:
        history = self._history
        history.add(batches_to_list(self.known))
        at_hand = self.sound.keys() | self.pruned.keys()
        if any(entry.standing == "counted" and entry.batch.info.id not in at_hand for entry in self.known):
            self.replayable = False
        missing = [lost for lost in history.lost() if history.state_of(lost) == "missing"]
        needed = {lost.file for lost in missing if not history.is_made_again(lost)}
        for file in sorted({lost.file for lost in missing}):
            if file in needed:
                self._report(Severity.LOSS, history.folder / file, "is missing", loss_remedy(self.source))
            else:
                self._report(Severity.LEFTOVER, history.folder / file, "is missing", "A later batch takes its place.")

    def _find_waiting(self) -> None:
        accepted = {entry.batch.info.id: entry.batch.accepted for entry in self.known}
        for batch_id, batch in self.sound.items():
            if batch_id not in accepted:
                self._report(Severity.LEFTOVER, batch.path, "has not been ingested", _INGEST)
            elif batch.accepted != accepted[batch_id]:
                problem = "has been accepted, or is no longer accepted, since it was ingested"
                self._report(Severity.LEFTOVER, batch.path, problem, _INGEST)
        for base in self.bases:
            if any(entry.info.id not in accepted for entry in base.manifest.entries):
                self._report(Severity.LEFTOVER, base.folder, "has not been ingested", _INGEST)
                self.replayable = False

    def _report(self, severity: Severity, path: Path, problem: str, remedy: str) -> None:
        self.findings.append(FileFinding(severity, self.workspace.relative(path), problem, remedy))


def verify(workspace: Layout, sources: list[str], reporter: Reporter) -> Verification:
    """Check these sources, or else all. Only scratch files are written, and all but `prune` may run meanwhile."""
    drafts = sorted(workspace.root.glob(f".{workspace.store.name}{_DRAFTS}"))
    verification = Verification(
        findings=[FileFinding(Severity.LEFTOVER, path.name, _DRAFT, _DELETE) for path in drafts]
    )
    with locks.using_files(workspace):
        in_store = _open_store(workspace, verification)
        captured = (folder.name for folder in workspace.root.glob("captures/[!.]*/") if folder.is_dir())
        names = {*workspace.source_names(), *workspace.stored_source_names(), *captured, *(in_store or ())}
        chosen = {name if name in names else workspace.check_source(name) for name in sources}
        for source in sorted(chosen or names):
            _verify_source(workspace, source, verification, reporter, store_is_sound=in_store is not None)
    verification.findings.sort(key=lambda finding: list(Severity).index(finding.severity))
    wrong = [finding.file for finding in verification.findings if finding.severity is not Severity.LEFTOVER]
    verification.sound = not wrong
    if wrong:
        first, *others = dict.fromkeys(wrong)
        more = f" and {counted(len(others), 'other file')}" if others else ""
        reporter.warn(Finding("verify", f"verify: look at {first}{more}."))
    return verification


def _open_store(workspace: Layout, verification: Verification) -> set[str] | None:
    """The store's sources, or None if it is damaged. A missing store is no loss, since `ingest` makes it."""
    try:
        return read_whole(workspace) if workspace.store.exists() else set()
    except Error as error:
        if isinstance(error, BusyError) or ran_out_of_memory(error):
            raise
        if error.__cause__:
            problem = f"is damaged: {str(error.__cause__).splitlines()[0].rstrip('.')}"
            verification.findings.append(FileFinding(Severity.LOSS, workspace.store.name, problem, _REBUILD))
        else:
            verification.findings.append(_from_error(workspace, workspace.store, error))
        return None


def _verify_source(
    workspace: Layout, source: str, verification: Verification, reporter: Reporter, *, store_is_sound: bool
) -> None:
    """Check the store, the batches and then the captures. They are written in reverse, so nothing new seems lost."""
    with scratch_folder(workspace) as folder:
        has_store = store_is_sound and workspace.store.exists()
        stored = copy_source(workspace, source, folder) if has_store else SourceCopy([], [])
        inventory = _Inventory(workspace, source, stored.known if store_is_sound else None)
        verification.batches += len(inventory.sound)
        verification.findings += [*inventory.findings, *leftover_files(workspace, source)]
        _check_captures(inventory, verification, reporter)
        if stored.copies and inventory.replayable and not any(copy.is_from_log for copy in stored.copies):
            verification.sources_replayed.append(source)
            for copy in stored.copies:
                verification.findings += _check_history(inventory, copy, reporter)
        elif stored.copies:
            verification.sources_not_replayed.append(source)


def _check_history(inventory: _Inventory, copy: TimelineCopy, reporter: Reporter) -> Iterator[FileFinding]:
    # The batches as the store took them in, wherever their files are now.
    known = [entry.batch for entry in inventory.known]
    batches = (replace(batch, path=inventory.sound.get(batch.info.id, batch).path) for batch in known)
    plan = make_plan(copy.table, batches, inventory.bases)
    try:
        differences = compare_with_replay(inventory.workspace, plan, copy, reporter)
    except Error as error:
        yield _from_error(inventory.workspace, inventory.workspace.rows(inventory.source), error, Severity.UNCHECKED)
        return
    if differences:
        problem = f"differs from what the batches of {inventory.source} say"
        yield FileFinding(Severity.LOSS, inventory.workspace.store.name, problem, _REBUILD, tuple(differences))


def leftover_files(workspace: Layout, source: str) -> Iterator[FileFinding]:
    """What interrupted or running commands have left among a source's files."""
    for folder in (workspace.captures(source), workspace.rows(source), workspace.base(source)):
        for path in sorted(folder.rglob(_DRAFTS)):
            yield FileFinding(Severity.LEFTOVER, workspace.relative(path), _DRAFT, _DELETE)
    for leftover in leftovers(workspace, source):
        yield FileFinding(Severity.LEFTOVER, workspace.relative(leftover.path), leftover.problem, leftover.remedy)


class _Reference(NamedTuple):
    """What a row says about its capture."""

    at: Pointer
    capture_id: str
    payload_digest: str | None
    body_at: Pointer | None


@dataclass(frozen=True)
class _ArchiveJob:
    """One archive to check, perhaps in a worker."""

    workspace: Layout
    path: Path
    batches: list[Batch]
    """Those that name this file."""
    sound: set[int]
    """Which of them can be read."""
    pruned: set[str]


@dataclass
class _ArchiveResult:
    """The result of checking one archive. `rows` counts the rows whose captures were looked up."""

    run_id: str | None = None
    rows: int = 0
    findings: list[FileFinding] = field(default_factory=list)


def _check_captures(inventory: _Inventory, verification: Verification, reporter: Reporter) -> None:
    """Check each of the source's archives, and add the counts and findings to `verification`."""
    workspace, source = inventory.workspace, inventory.source
    pruned = pruned_files(workspace)
    by_path: defaultdict[Path, list[Batch]] = defaultdict(list)
    for batch in inventory.everything:
        if batch.run.origin != "import":
            by_path[workspace.root / batch.run.file].append(batch)
    paths = sorted(path for path in {*find_runs(workspace, source), *by_path} if is_kept(path))
    sound = set(inventory.sound)
    jobs = [_ArchiveJob(workspace, path, by_path.get(path, []), sound, pruned) for path in paths]
    parsed = {batch.run.id for batch in inventory.everything}
    homes: dict[str | None, str] = {}
    for done, (job, result) in enumerate(_results_by_month(workspace, jobs), 1):
        file = workspace.relative(job.path)
        homes[result.run_id] = file
        verification.archives += 1
        verification.rows += result.rows
        verification.findings += result.findings
        if result.run_id not in parsed and all(each.severity is Severity.LEFTOVER for each in result.findings):
            remedy = f"`scrape-cli parse {source}` reads it."
            verification.findings.append(FileFinding(Severity.LEFTOVER, file, "has not been parsed", remedy))
        reporter.progress(f"verify {source}", done, len(paths))
    for path in sorted(by_path.keys() - paths):
        verification.findings.append(_absent(by_path[path][-1], pruned, homes))


def _results_by_month(workspace: Layout, jobs: list[_ArchiveJob]) -> Iterator[tuple[_ArchiveJob, _ArchiveResult]]:
    """Check the archives a month at a time, so that a pack is scanned once and not for each of its batches."""
    by_month: defaultdict[str, list[_ArchiveJob]] = defaultdict(list)
    for job in jobs:
        by_month[f"{run_order(job.batches[0]):%Y-%m}" if job.batches else ""].append(job)
    with in_memory(workspace) as db:
        for of_month in by_month.values():
            batches = [batch for job in of_month for batch in job.batches if batch.info.id in job.sound]
            with unpacked(db, batches, only=[*_COLUMNS, "_card_captures"]):
                yield from zip(of_month, _results(of_month), strict=True)


def _results(jobs: list[_ArchiveJob]) -> Iterator[_ArchiveResult]:
    if sum(job.path.stat().st_size if job.path.is_file() else _WORTH_WORKERS for job in jobs[1:]) < _WORTH_WORKERS:
        yield from map(_check_archive, jobs)
    else:
        with WorkerPool(_UNCAPPED) as pool:
            yield from pool.map(_check_archive, jobs)


def _absent(batch: Batch, pruned: set[str], homes: dict[str | None, str]) -> FileFinding:
    file = batch.run.file
    if file in pruned:
        return FileFinding(Severity.LEFTOVER, file, "was removed by prune", _NOTHING)
    if home := homes.get(batch.run.id):
        return FileFinding(Severity.LEFTOVER, file, f"is now {home}", "Move it back, so that `trace` finds its pages.")
    remedy = "Put it back, or restore it from a backup. Without it, its rows stay but cannot be reparsed or traced."
    return FileFinding(Severity.LOSS, file, "is missing, and prune did not remove it", remedy)


def _check_archive(job: _ArchiveJob) -> _ArchiveResult:
    try:
        with CaptureReader(job.workspace, max_body_bytes=0) as reader:
            return _ArchiveCheck(job, check_run(job.workspace, job.path), reader).result()
    except OSError as error:
        return _ArchiveResult(findings=[_from_error(job.workspace, job.path, from_os_error(error), Severity.UNCHECKED)])
    except Error as error:
        # An outage or a permission says nothing about the file itself.
        unreachable = error.__cause__ is not None and not isinstance(error, UnreadableCaptureError)
        finding = _from_error(job.workspace, job.path, error, Severity.UNCHECKED if unreachable else Severity.LOSS)
        if job.batches and not unreachable:
            finding = FileFinding(Severity.LOSS, finding.file, finding.problem, _RESTORE)
        return _ArchiveResult(findings=[finding])


class _ArchiveCheck:
    """Compares an archive that has been read with the batches that were made from it."""

    def __init__(self, job: _ArchiveJob, check: RunCheck, reader: CaptureReader) -> None:
        self._job = job
        self._check = check
        self._reader = reader
        self._file = job.workspace.relative(job.path)
        # A name that was pruned may have been given to another archive since.
        self._batches = [batch for batch in job.batches if batch.run.id == check.run_id or self._file not in job.pruned]
        self._orphans = {capture.at: capture for capture in check.orphans}
        self._orphans_as_parsed: dict[Pointer, _Reference] = {}

    def result(self) -> _ArchiveResult:
        readable = [batch for batch in self._batches if batch.info.id in self._job.sound]
        misplaced = [finding for batch in readable for finding in self._follow_pointers(batch)]
        findings = list(self._damage())
        if not any(finding.severity is Severity.LOSS for finding in findings):
            # Only the first cause: the rest follow from it.
            findings += list(self._alteration()) or misplaced
        findings += self._lost_originals()
        if self._file in self._job.pruned and self._batches:
            remedy = "Running that `scrape-cli prune` again removes it."
            findings.append(FileFinding(Severity.LEFTOVER, self._file, "was left by an interrupted prune", remedy))
        counts = [batch.info.counts for batch in readable]
        return _ArchiveResult(self._check.run_id, sum(each.attempted for each in counts), findings)

    def _follow_pointers(self, batch: Batch) -> Iterator[FileFinding]:
        misplaced = []
        for reference in _references_in(batch):
            if reference.at in self._orphans:
                self._orphans_as_parsed[reference.at] = reference
            elif not _holds(reference, self._check, self._reader):
                misplaced.append(reference)
        if misplaced:
            example = f"such as {misplaced[0].capture_id}, at byte {misplaced[0].at.offset:,}"
            batch_file = self._job.workspace.relative(batch.path)
            problem = f"does not hold {counted(len(misplaced), 'capture')} where the rows of {batch_file} point"
            yield FileFinding(Severity.LOSS, self._file, problem, _RESTORE, (example,))

    def _damage(self) -> Iterator[FileFinding]:
        damage = self._check.damage
        if not damage:
            return
        places = counted(len(damage), "place")
        details = tuple(map(str, damage))
        if len(damage) <= max((batch.run.damaged for batch in self._job.batches), default=0):
            problem = f"is damaged in {places}, as `parse` reported when it first read it"
            yield FileFinding(Severity.LEFTOVER, self._file, problem, "Nothing to do: its sound pages count.", details)
        else:
            without = "its rows stay as they were read" if self._batches else "`scrape-cli parse` reads the sound pages"
            remedy = f"Restore it from a backup. Without one, {without}."
            yield FileFinding(Severity.LOSS, self._file, f"is damaged in {places}", remedy, details)

    def _alteration(self) -> Iterator[FileFinding]:
        """A finding if another tool's archive has changed. Its run id is a hash, so it covers every record.

        An archive that has only grown is a new run, and the old rows still point to the right places.
        """
        sizes = [
            batch.run.file_signature.partition("-")[0] for batch in self._batches if batch.run.id != self._check.run_id
        ]
        if any(size.isdigit() and int(size) >= stored_bytes(self._job.path) for size in sizes):
            remedy = "Restore it from a backup, and give a new crawl a name of its own."
            yield FileFinding(Severity.LOSS, self._file, "has changed since it was parsed", remedy)

    def _lost_originals(self) -> Iterator[FileFinding]:
        homes: defaultdict[str | None, list[str]] = defaultdict(list)
        for at, capture in self._orphans.items():
            parsed = self._orphans_as_parsed.get(at)
            if not (parsed and parsed.body_at and self._reader.has_body(at, parsed.body_at, parsed.payload_digest)):
                body_at = capture.body_at
                if parsed and not body_at:
                    body_at = parsed.body_at
                homes[archive_of(self._job.workspace, body_at.file) if body_at else None].append(capture.url)
        for home, urls in homes.items():
            pages = f"has {counted(len(urls), 'page')} whose original"
            if home is None and self._job.batches:
                yield FileFinding(
                    Severity.LEFTOVER, self._file, f"{pages} was in no archive when it was parsed", _NOTHING
                )
            elif home is None:
                remedy = "Put the earlier archives of that crawler beside it."
                yield FileFinding(Severity.LOSS, self._file, f"{pages} is in no archive here", remedy, tuple(urls))
            elif not self._job.pruned.isdisjoint(possible_archives(home)):
                problem = "has pages whose originals were pruned, so it cannot be reparsed"
                yield FileFinding(Severity.LEFTOVER, self._file, problem, _NOTHING)
            else:
                remedy = f"Restore {home} from a backup."
                problem = f"{pages}, in {home}, is gone or damaged"
                yield FileFinding(Severity.LOSS, self._file, problem, remedy, tuple(urls))


def _references_in(batch: Batch) -> Iterator[_Reference]:
    """The captures that a batch's rows point to. The rows of one page lie together, so each comes about once."""
    for rows in read_columns(batch, _COLUMNS):
        for values in dict.fromkeys(zip(*(column.to_pylist() for column in rows.columns), strict=True)):
            yield _reference(dict(zip(_COLUMNS, values, strict=True)))
    for cards in card_captures(batch):
        yield from dict.fromkeys(map(_reference, cards))


def _reference(stamps: dict[str, Any]) -> _Reference:
    at, body_at = pointers_in(stamps)
    return _Reference(at, stamps["capture_id"], stamps["payload_digest"], body_at)


def _holds(reference: _Reference, check: RunCheck, reader: CaptureReader) -> bool:
    """Whether the archive has the capture. Nearly all were just read, and any other is looked up as `trace` does."""
    if check.captures.get(reference.at) == (reference.capture_id, reference.payload_digest):
        return True
    try:
        capture = reader.locate(reference.at, reference.body_at)
    except UnreadableCaptureError:
        return False
    return capture.capture_id == reference.capture_id and reference.payload_digest in (None, capture.payload_digest)
