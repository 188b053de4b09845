"""A source's batches as `parse`, `reparse` and `import` need to know them."""

from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from scrapeledger.archive.cold import is_cold
from scrapeledger.archive.names import archives_under
from scrapeledger.batch.base import pruned_batches, read_bases
from scrapeledger.batch.files import batch_paths, check_intact, list_batches, read_batch
from scrapeledger.batch.info import Batch
from scrapeledger.workspace.contract import breach
from scrapeledger.workspace.errors import ScrapeError, UsageError
from scrapeledger.workspace.files import sweep_drafts
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.source import Source
from scrapeledger.workspace.times import now


class Shelf:
    """The caller holds `locks.parsing`."""

    def __init__(self, workspace: Workspace, source: Source, reporter: Reporter) -> None:
        self.workspace, self.source = workspace, source
        sweep_drafts(workspace.rows(source.name))
        self.bases = read_bases(workspace, source.name)
        self.pruned = [batch for base in self.bases for batch in base.batches(workspace)]
        self.closed_runs = {batch.run.id for batch in self.pruned}
        self.batches = list_batches(workspace, source.name, reporter.warn)
        self._check_contract()

    def last_of(self, run_id: str) -> Batch | None:
        return next((batch for batch in reversed(self.batches) if batch.run.id == run_id), None)

    def next_parse_time(self, run_id: str) -> datetime:
        """The batch parsed last counts, so a clock that was set back must not reorder them."""
        last = self.last_of(run_id)
        return max(now(), last.info.parsed_at + timedelta(microseconds=1)) if last else now()

    def reusable(self, version: str) -> Path | None:
        """The newest crawl that this version has read."""
        alike = [batch for batch in self.batches if batch.version == version and batch.run.origin == "fetch"]
        with suppress(ScrapeError):
            if newest := max(alike, key=lambda batch: batch.run.id, default=None):
                check_intact(newest.path)
                return newest.path
        return None

    def _check_contract(self) -> None:
        earlier = [*self.pruned, *self.batches]
        for other in set(self.workspace.stored_source_names()) - {self.source.name}:
            with suppress(ScrapeError):  # That source's own commands report its damage.
                newest = batch_paths(self.workspace, other)[-1:]
                earlier += map(read_batch, newest) if newest else pruned_batches(self.workspace, other)
        for batch in earlier:
            if problem := breach(batch.info.schema, self.source.schema):
                raise UsageError(f"{self.source.schema_path}: {problem}")


def signature(path: Path) -> str:
    files = archives_under(path) if path.is_dir() else [path]
    stats = [file.stat() for file in files if not is_cold(file)]
    return f"{sum(stat.st_size for stat in stats)}-{max((stat.st_mtime_ns for stat in stats), default=0)}"


def has_batch(workspace: Workspace, path: Path, by_file: dict[str, list[Batch]]) -> bool:
    """True without opening the archive, if it is the very file that a batch was made from."""
    batches = by_file.get(workspace.relative(path), [])
    return bool(batches) and (is_cold(path) or signature(path) in {batch.run.file_signature for batch in batches})


def group_by_file(batches: list[Batch]) -> dict[str, list[Batch]]:
    by_file: dict[str, list[Batch]] = {}
    for batch in batches:
        by_file.setdefault(batch.run.file, []).append(batch)
    return by_file
