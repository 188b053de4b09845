"""One run's archive, read in full and held against the batches that were made from it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from scrapeledger.archive.check import RunCheck, check_run
from scrapeledger.archive.cold import stored_bytes
from scrapeledger.archive.model import Pointer, UnreadableCaptureError
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.storage import split_name
from scrapeledger.audit.verify.findings import RESTORE, Finding, Severity, from_error
from scrapeledger.audit.verify.pointers import Reference, body_is_found, holds, references_in
from scrapeledger.batch.info import Batch
from scrapeledger.workspace.errors import ScrapeError, from_os_error
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import counted

_NOTHING = "Nothing to do."


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    path: Path
    batches: list[Batch]
    """Those that name this file."""
    sound: set[int]
    """Which of them can be read."""
    pruned: set[str]


@dataclass
class Result:
    run_id: str | None = None
    rows: int = 0
    findings: list[Finding] = field(default_factory=list)


def check_archive(job: Job) -> Result:
    try:
        with CaptureReader(job.workspace, max_body_bytes=0) as reader:
            return _Check(job, check_run(job.workspace, job.path), reader).result()
    except OSError as error:
        return Result(findings=[from_error(job.workspace, job.path, from_os_error(error), Severity.UNCHECKED)])
    except ScrapeError as error:
        # An outage or a permission says nothing about the file itself.
        unreachable = error.__cause__ is not None and not isinstance(error, UnreadableCaptureError)
        finding = from_error(job.workspace, job.path, error, Severity.UNCHECKED if unreachable else Severity.LOSS)
        if job.batches and not unreachable:
            finding = Finding(Severity.LOSS, finding.file, finding.problem, RESTORE)
        return Result(findings=[finding])


class _Check:
    def __init__(self, job: Job, check: RunCheck, reader: CaptureReader) -> None:
        self._job, self._check, self._reader = job, check, reader
        self._file = job.workspace.relative(job.path)
        # A name that was pruned may have been given to another archive since.
        self._batches = [b for b in job.batches if b.run.id == check.run_id or self._file not in job.pruned]
        self._orphans = {capture.at: capture for capture in check.orphans}
        self._orphans_as_parsed: dict[Pointer, Reference] = {}

    def result(self) -> Result:
        readable = [batch for batch in self._batches if batch.info.id in self._job.sound]
        astray = [finding for batch in readable for finding in self._follow_pointers(batch)]
        findings = list(self._damage())
        if not any(finding.severity is Severity.LOSS for finding in findings):
            # Only the first cause: the rest follow from it.
            findings += list(self._alteration()) or astray
        findings += self._lost_originals()
        if self._file in self._job.pruned and self._batches:
            remedy = "Running that `scrape-cli prune` again removes it."
            findings.append(Finding(Severity.LEFTOVER, self._file, "was left by an interrupted prune", remedy))
        counts = [batch.info.counts for batch in readable]
        return Result(self._check.run_id, sum(each.items + each.gone + each.failed for each in counts), findings)

    def _follow_pointers(self, batch: Batch) -> Iterator[Finding]:
        astray = []
        for reference in references_in(batch):
            if reference.at in self._orphans:
                self._orphans_as_parsed[reference.at] = reference
            elif not holds(reference, self._check, self._reader):
                astray.append(reference)
        if astray:
            example = f"such as {astray[0].capture_id}, at byte {astray[0].at.offset:,}"
            batch_file = self._job.workspace.relative(batch.path)
            problem = f"does not hold {counted(len(astray), 'capture')} where the rows of {batch_file} point"
            yield Finding(Severity.LOSS, self._file, problem, RESTORE, (example,))

    def _damage(self) -> Iterator[Finding]:
        if not (damage := self._check.damage):
            return
        places, details = counted(len(damage), "place"), tuple(map(str, damage))
        if len(damage) <= max((batch.run.damaged for batch in self._job.batches), default=0):
            problem = f"is damaged in {places}, as `parse` reported when it first read it"
            yield Finding(Severity.LEFTOVER, self._file, problem, "Nothing to do: its sound pages count.", details)
        else:
            without = "its rows stay as they were read" if self._batches else "`scrape-cli parse` reads the sound pages"
            remedy = f"Restore it from a backup. Without one, {without}."
            yield Finding(Severity.LOSS, self._file, f"is damaged in {places}", remedy, details)

    def _alteration(self) -> Iterator[Finding]:
        """Another tool's run is known by its hash, which covers the records that have no digest of their own.

        A crawl that has only grown is a new run, and the old rows' pointers still hold.
        """
        sizes = [
            batch.run.file_signature.partition("-")[0] for batch in self._batches if batch.run.id != self._check.run_id
        ]
        if any(size.isdigit() and int(size) >= stored_bytes(self._job.path) for size in sizes):
            remedy = "Restore it from a backup, and give a new crawl a name of its own."
            yield Finding(Severity.LOSS, self._file, "has changed since it was parsed", remedy)

    def _lost_originals(self) -> Iterator[Finding]:
        homes: Counter[str | None] = Counter()
        for at, capture in self._orphans.items():
            parsed = self._orphans_as_parsed.get(at)
            if not (parsed and body_is_found(parsed, self._reader)):
                body_at = capture.body_at or (parsed and parsed.body_at)
                homes[split_name(self._job.workspace, body_at.file)[0] if body_at else None] += 1
        for home, number in homes.items():
            pages = f"has {counted(number, 'unchanged page')} whose body"
            if home is None and self._job.batches:
                yield Finding(Severity.LEFTOVER, self._file, f"{pages} was in no archive when it was parsed", _NOTHING)
            elif home is None:
                remedy = "Put the earlier archives of that crawler beside it."
                yield Finding(Severity.LOSS, self._file, f"{pages} is in no archive here", remedy)
            elif not self._job.pruned.isdisjoint((home, home.rpartition("#")[0])):
                problem = "has unchanged pages whose bodies were pruned, so it cannot be reparsed"
                yield Finding(Severity.LEFTOVER, self._file, problem, _NOTHING)
            else:
                remedy = f"Restore {home} from a backup."
                yield Finding(Severity.LOSS, self._file, f"{pages}, in {home}, is gone or damaged", remedy)
