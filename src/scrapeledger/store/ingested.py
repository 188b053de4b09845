"""The store's record of the batches that it has ingested, and the result of each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import msgspec
import pyarrow as pa

from scrapeledger.batch.base import Outcome
from scrapeledger.batch.files import parse_order, run_order
from scrapeledger.batch.info import Batch, BatchInfo, shared
from scrapeledger.results import Finding
from scrapeledger.showing import counted, show_time
from scrapeledger.sql import Connection, registered
from scrapeledger.workspace.layout import Layout

CLOCK_SKEW = timedelta(minutes=10)
"""How far in the future a time may be, since machines' clocks differ."""

BatchStatus = Literal["counted", "replaced", "refused", "skipped", "void"]
"""`refused` by the safety check on reparses, `skipped` because its period was pruned, or made `void` by the user."""


@dataclass(slots=True)
class IngestedBatch:
    """A batch that the store has ingested. Its file may be gone."""

    batch: Batch
    recorded_at: datetime
    accepted_at: datetime | None = None
    standing: BatchStatus = "counted"
    outcome: Outcome | None = None
    voided_at: datetime | None = None


def ingested_batches(db: Connection, workspace: Layout, source: str) -> list[IngestedBatch]:
    """A source's batches in the order of parsing, whether they count or not."""
    first_month = workspace.first_month(source)
    found = db.execute(
        """SELECT file, info, recorded_at, accepted_at, standing, outcome, voided_at
           FROM _ledger.batches WHERE source = ? AND file >= ?""",
        [source, f"{workspace.relative(workspace.rows(source))}/{first_month}" if first_month else ""],
    )
    entries = []
    for file, text, recorded_at, accepted_at, standing, outcome, voided_at in iter(found.fetchone, None):
        info = shared(msgspec.json.decode(text, type=BatchInfo))
        batch = Batch(workspace.root / file, info, accepted_at is not None, voided_at is not None)
        outcome = outcome and msgspec.json.decode(outcome, type=Outcome)
        entries.append(IngestedBatch(batch, recorded_at, accepted_at, standing, outcome, voided_at))
    return sorted(entries, key=lambda entry: parse_order(entry.batch))


def save_batches(db: Connection, workspace: Layout, changed: list[IngestedBatch]) -> None:
    """Record these batches, replacing any earlier records of them."""
    if not changed:
        return
    records = [
        {
            "id": known.batch.info.id,
            "source": known.batch.info.source,
            "file": workspace.relative(known.batch.path),
            "info": _json(known.batch.info),
            "parsed_at": known.batch.info.parsed_at,
            "git_commit": known.batch.info.extractor.git_commit,
            "schema_version": known.batch.info.schema.version,
            "recorded_at": known.recorded_at,
            "accepted_at": known.accepted_at,
            "voided_at": known.voided_at,
            "standing": known.standing,
            "outcome": known.outcome and _json(known.outcome),
        }
        for known in changed
    ]
    with registered(db, "changed_batches", pa.Table.from_pylist(records)):
        db.execute("DELETE FROM _ledger.batches WHERE id IN (SELECT id FROM changed_batches)")
        db.execute("INSERT INTO _ledger.batches BY NAME FROM changed_batches")


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def future_runs(known: Iterable[IngestedBatch], now: datetime) -> Iterator[Finding]:
    """Warn if a run that counts is dated in the future. Real runs then look late, and change no current value."""
    ahead = [
        entry.batch
        for entry in known
        if entry.standing == "counted" and (entry.batch.run.ended_at or now) > now + CLOCK_SKEW
    ]
    if not ahead:
        return
    first = min(ahead, key=run_order)
    source = first.info.source
    others = f" and {counted(len(ahead) - 1, 'later one')}" if ahead[1:] else ""
    yield Finding(
        "future run",
        f"The run of {show_time(run_order(first))} ({first.run.file}){others} is dated in the future, "
        "so today's values cannot become the current ones.",
        f"If its date is wrong, run `scrape-cli void {source} --since {run_order(first):%Y-%m-%dT%H:%M:%SZ}`. "
        "If this machine's clock is wrong, correct it.",
        source=source,
    )
