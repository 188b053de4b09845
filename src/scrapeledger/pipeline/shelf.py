"""A source's batches as `parse`, `reparse` and `import` need to know them."""

from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from scrapeledger.archive.storage import ColdCheck
from scrapeledger.batch.base import newest_schemas, read_bases
from scrapeledger.batch.files import check_intact, check_owner, list_batches
from scrapeledger.batch.info import Batch
from scrapeledger.workspace.contract import first_breach
from scrapeledger.workspace.errors import ScrapeError, UsageError
from scrapeledger.workspace.files import sweep_drafts
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.source import Source
from scrapeledger.workspace.times import now


class Shelf:
    """What a source has stored so far: its batches, and the bases of those pruned. The caller holds `locks.parsing`."""

    def __init__(self, workspace: Workspace, source: Source, reporter: Reporter) -> None:
        self.workspace, self.source = workspace, source
        sweep_drafts(workspace.rows(source.name))
        self.bases = read_bases(workspace, source.name)
        self.pruned = [batch for base in self.bases for batch in base.batches]
        self.closed_runs = {batch.run.id for batch in self.pruned}
        self.batches = list_batches(workspace, source.name, reporter.warn)
        check_owner(workspace, source.name, [*self.batches, *self.pruned])
        self.cold = ColdCheck(workspace)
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
        own = (batch.info.schema for batch in (*self.pruned, *self.batches))
        if problem := first_breach((*own, *newest_schemas(self.workspace)), self.source.schema):
            raise UsageError(f"{self.source.schema_path}: {problem}")
