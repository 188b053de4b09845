"""The output of `parse` and `reparse`: progress, warnings, and one summary."""

from collections import Counter
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from scrapeledger.archive.model import Run
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import read_columns
from scrapeledger.commands.source_batches import SourceBatches
from scrapeledger.errors import Error
from scrapeledger.extract.stage import ParseCounts
from scrapeledger.results import Finding
from scrapeledger.showing import counted
from scrapeledger.store.troubles import troubles

_PARTIAL_RUN = "partial run"
_DAMAGE_NAMED = 5
_VERSIONS_NAMED = 3


class ParseLog:
    """Collects the result of each run that a `RunParser` reads, and reports what the user should know."""

    def __init__(self, stored: SourceBatches, version: str) -> None:
        self.versions_to_read: int | None = None
        """The runs from git that will be read, if that is known. Progress counts those, and not their pages."""
        self._versions_read = 0
        self._stored = stored
        self._source = stored.source
        self._reporter = stored.reporter
        self._version = version
        self._label = f"parse {self._source.name}"
        self._counts: list[ParseCounts] = []
        self._failed_versions: list[str] = []
        self._latest_start: datetime | None = max(
            filter(None, (batch.run.started_at for batch in stored.batches)), default=None
        )
        # Within `run`, the crawl has already reported on its own archive, so those warnings are not repeated.
        fetched = self._reporter.of(self._source.name)
        said = {finding.rule for finding in fetched.findings}
        self._said_of = {stored.workspace.relative(path): said for path in fetched.files[-1:]}
        self._failed_requests = fetched.failed_pages

    def progress(self, run: Run, counts: ParseCounts, *, is_done: bool) -> None:
        if not run.from_git:
            self._reporter.progress(self._label, counts.pages, counts.pages if is_done else None)
        elif is_done:
            self._versions_read += 1
            self._reporter.progress(self._label, self._versions_read, self.versions_to_read)

    def add(self, batch: Batch, counts: ParseCounts, damage: list[str], *, was_partial: bool) -> None:
        """Count a run that has got a new batch, and warn of what is wrong with it."""
        run = batch.run
        counts.totals.clear()
        self._counts.append(counts)
        if run.started_at:
            self._latest_start = max(self._latest_start or run.started_at, run.started_at)
        self._warn(batch, counts, damage, was_partial=was_partial)

    def summarise(self, command: str) -> None:
        """Put the totals in the result, and in one line for the log."""
        label = f"{command} {self._source.name}"
        if self._versions_read and self._versions_read != self.versions_to_read:
            self._reporter.progress(self._label, self._versions_read, self._versions_read)
        runs = self._counts
        if not runs:
            self._reporter.note(f"{label}: nothing new")
            return
        result = self._reporter.of(self._source.name)
        result.pages = sum(run.pages for run in runs)
        result.failed_pages = sum(run.failed_pages for run in runs)
        result.items = sum(run.items for run in runs)
        result.gone = sum(run.gone for run in runs)
        result.failed_rows = sum(run.failed for run in runs)

        read = f"{counted(len(runs), 'run')}, {counted(result.pages, 'page')}"
        reused = sum(run.reused_pages for run in runs)
        if reused:
            read += f" ({reused:,} unchanged)"
        others = Counter({"gone": result.gone, "failed": result.failed_rows})
        for run in runs:
            others.update({f"unreadable {field}": number for field, number in run.unreadable.items()})
        found = [counted(result.items, "row"), *(f"{number:,} {what}" for what, number in others.items() if number)]
        summary = ", ".join(found)
        if result.items and (unmatched := self._never_matched()):
            summary += f"; no rule has ever matched for {', '.join(unmatched)}"
        self._reporter.note(f"{label}: {read}: {summary} (extractor {self._version})")
        for note, url in {note: url for run in runs for note, url in run.notes.items()}.items():
            self._reporter.note(f"{label}: {url}: {note}.")
        if self._failed_versions:
            problem = f"{counted(len(self._failed_versions), 'version')} from git failed in whole or in part: "
            problem += "; ".join(self._failed_versions[:_VERSIONS_NAMED])
            if len(self._failed_versions) > _VERSIONS_NAMED:
                problem += "; …"
            remedy = "The failed parts change no item. If the extractor is at fault, fix it and reparse."
            self._reporter.warn(Finding("failed versions", f"{problem}.", remedy, source=self._source.name))

    def _never_matched(self) -> list[str]:
        """The fields whose rules have found nothing in any batch of the source."""
        if self._stored.workspace.first_month(self._source.name):
            return []
        batches = [batch for batch in (*self._stored.pruned, *self._stored.batches) if batch.run.origin != "import"]
        unmatched = []
        for field, rules in self._source.extract.fields.items():
            if field not in self._source.schema.fields or any(run.unreadable[field] for run in self._counts):
                continue
            with_values = [batch for batch in reversed(batches) if batch.info.counts.filled.get(field)]
            if all(rule.exists and not rule.map for rule in rules):
                has_matched = any(_may_hold_true(batch, field) for batch in with_values)
            else:
                has_matched = bool(with_values)
            if not has_matched:
                unmatched.append(field)
        return unmatched

    def _warn(self, batch: Batch, counts: ParseCounts, damage: list[str], *, was_partial: bool) -> None:
        run = batch.run

        def warn(rule: str, problem: str, remedy: str = "") -> None:
            self._reporter.warn(Finding(rule, problem, remedy, source=self._source.name))

        for place in damage[:_DAMAGE_NAMED]:
            warn("damaged run", place)
        if len(damage) > _DAMAGE_NAMED:
            problem = f"{run.file} is damaged in {len(damage):,} places. The rest was read."
            warn("damaged run", problem, "`scrape-cli verify` lists them.")

        if run.from_git:
            # A git history can have thousands of runs, so `summarise` reports them together.
            if run.problem or counts.failed_pages or counts.failed * 10 > counts.items + counts.failed:
                cause = next(iter(counts.reasons), run.problem or "").rstrip(".")
                self._failed_versions.append(f"commit {run.from_git['commit'][:12]}: {cause}")
            return

        said = self._said_of.get(run.file, ())
        try_it = f"`scrape-cli try {self._source.name} URL` shows what is read from a page."
        # An old run that was already partial is not reported again, or it would stop `reparse && ingest`.
        is_old_news = was_partial and run.started_at not in (None, self._latest_start)
        if run.problem and _PARTIAL_RUN not in said and not is_old_news:
            self._reporter.warn(next(troubles(batch)).finding())

        shares = [(counts.failed_pages, counts.pages, "page"), (counts.failed, batch.info.counts.attempted, "row")]
        failed, total, noun = max(shares, key=lambda share: share[0] / (share[1] or 1))
        reported = 0  # The failures that another warning covers.
        if "failed requests" in said:
            reported = self._failed_requests
        elif run.problem and counts.failed_list_count == 1 and not damage:
            reported = 1  # It is why the run is partial.
        only_lists_failed = counts.failed_list_count >= max(counts.failed_pages, 1) and not counts.items
        if run.problem and only_lists_failed and len(counts.reasons) == 1 and next(iter(counts.reasons)) in run.problem:
            reported = failed
        if (failed - reported) * 10 > total:
            commonest = counts.reasons.most_common(3)
            reasons = "; ".join(f"{why} ({number:,}, such as {counts.examples[why]})" for why, number in commonest)
            problem = f"{run.file}: {failed:,} of {counted(total, noun)} failed: {reasons}."
            warn("failed run", problem, try_it)


def _may_hold_true(batch: Batch, field: str) -> bool:
    """Whether the field is ever true, since an unmatched `exists` rule gives false. True if the batch is unreadable."""
    try:
        return any(pc.any(rows[field]).as_py() for rows in read_columns(batch, [field]))
    except (Error, OSError, pa.ArrowException):
        return True
