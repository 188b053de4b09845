"""Comparing two versions a run at a time, so that memory does not grow with history."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa
from msgspec.structs import replace

from scrapeledger.audit.compare import wording
from scrapeledger.audit.compare.differences import ADDED, CHANGED, LOST, Differences
from scrapeledger.audit.compare.extractors import differing_settings
from scrapeledger.audit.compare.pairs import Pairing
from scrapeledger.audit.compare.rates import RateCounter
from scrapeledger.audit.compare.readings import slices
from scrapeledger.audit.compare.report import Comparison, FieldReport, Gap, Obstacle
from scrapeledger.audit.compare.versions import Version, choose_versions
from scrapeledger.audit.compare.working import WorkingReader
from scrapeledger.audit.scratch import scratch_folder
from scrapeledger.batch.base import pruned_batches
from scrapeledger.batch.files import list_batches, parse_order
from scrapeledger.batch.info import Batch
from scrapeledger.extract.executors import open_executor
from scrapeledger.store.connection import in_memory
from scrapeledger.store.sql import Connection
from scrapeledger.workspace import locks
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window


def compare_versions(
    workspace: Workspace,
    source: str,
    reporter: Reporter,
    old: str | None = None,
    new: str | None = None,
    *,
    window: Window,
    cluster: str | None = None,
    on_lines: Callable[[pa.RecordBatchReader], None] | None = None,
) -> Comparison:
    """`on_lines` is handed a line for each affected row and field."""
    with locks.using_files(workspace), in_memory(workspace) as db:
        stored = list_batches(workspace, workspace.check_source(source), reporter.warn)
        batches = sorted([*pruned_batches(workspace, source), *stored], key=parse_order)
        versions = choose_versions(workspace, source, batches, old, new)
        totals = _Totals(db, *versions)
        with _working_reader(workspace, versions, batches, cluster) as working:
            pairing = Pairing(db, versions, batches, window, working, reporter)
            for pair in pairing.pairs():
                totals.add(*pair)
        if not totals.runs:
            raise _nothing_in_common(source, versions, pairing.gaps())
        if on_lines:
            on_lines(totals.differences.lines())
        found = totals.report(source, pairing.gaps())
    return replace(found, summary=wording.summary(found))


@contextmanager
def _working_reader(
    workspace: Workspace, versions: tuple[Version, Version], batches: list[Batch], cluster: str | None
) -> Iterator[WorkingReader | None]:
    extractor = versions[0].extractor or versions[1].extractor
    if extractor is None:
        yield None
        return
    with scratch_folder(workspace) as folder, open_executor(extractor.source.limits, cluster) as executor:
        yield WorkingReader(workspace, extractor, executor, folder, batches)


def _nothing_in_common(source: str, versions: tuple[Version, Version], gaps: list[Gap]) -> ScrapeError:
    if not gaps:
        return ScrapeError(f"No parsed run of {source!r} falls within --since and --until. Widen them.")
    if any(gap.reason is Obstacle.ONE_VERSION for gap in gaps):
        remedy = wording.how_to_get_common_captures(source)
    else:
        remedy = (
            "To get some, name a version whose captures are kept (`scrape-cli stats` lists them), widen --since and "
            "--until, or fetch a run and parse it with one version before you change to the other."
        )
    lines = [f"{versions[0]} and {versions[1]} have no capture in common.", *map(wording.describe_gap, gaps), remedy]
    return ScrapeError("\n".join(lines))


class _Totals:
    def __init__(self, db: Connection, old: Version, new: Version) -> None:
        self.db, self.old, self.new, self.runs = db, old, new, 0
        self.differences = Differences(db, old.schema, new.schema)
        self.old_rates, self.new_rates = RateCounter(db, old.schema), RateCounter(db, new.schema)

    def add(self, old_rows: str, new_rows: str) -> None:
        self.runs += 1
        for within in slices(self.db, old_rows):
            self.differences.add(f"FROM ({old_rows}) WHERE {within}", f"FROM ({new_rows}) WHERE {within}")
        self.old_rates.add(old_rows)
        self.new_rates.add(new_rows)

    def report(self, source: str, gaps: list[Gap]) -> Comparison:
        old, new, differences, rows = self.old, self.new, self.differences, self.differences.rows
        items, first, last = differences.extent()
        fields = {
            field: FieldReport(
                type=spec.type,
                old=self.old_rates.rates(field),
                new=self.new_rates.rates(field),
                **differences.of_field(field),
            )
            for field, spec in (old.schema.fields | new.schema.fields).items()
        }
        return Comparison(
            source=source,
            old=old.id,
            new=new.id,
            old_commit=old.info.git_commit,
            new_commit=new.info.git_commit,
            working=next((version.id for version in (old, new) if version.extractor), None),
            runs_compared=self.runs,
            rows_compared=self.old_rates.items - rows[LOST],
            rows_changed=rows[CHANGED],
            rows_added=rows[ADDED],
            rows_lost=rows[LOST],
            rows_rekeyed=differences.rekeyed,
            rows_affected=rows.total(),
            rows_total=self.old_rates.items + rows[ADDED],
            items_affected=items,
            first_affected_at=first,
            last_affected_at=last,
            fields=fields,
            added_examples=differences.examples("kind", ADDED),
            lost_examples=differences.examples("kind", LOST),
            not_compared=gaps,
            extractor_differences=differing_settings(old, new),
        )
