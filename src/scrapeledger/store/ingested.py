"""The batches that the store has taken in, and what came of each."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import msgspec
import pyarrow as pa

from scrapeledger.batch.base import Outcome
from scrapeledger.batch.info import Batch, BatchInfo
from scrapeledger.sql import Connection, one_of
from scrapeledger.workspace.layout import Layout

Standing = Literal["counted", "replaced", "refused", "skipped"]
"""`refused` by the reparse guard; `skipped` because the base has closed its time."""


@dataclass
class IngestedBatch:
    """A batch that the store has taken in. Its file may be gone."""

    batch: Batch
    recorded_at: datetime
    accepted_at: datetime | None = None
    standing: Standing = "counted"
    outcome: Outcome | None = None


def ingested_batches(db: Connection, workspace: Layout, source: str) -> list[IngestedBatch]:
    """A source's batches in the order of parsing, whether they count or not."""
    found = db.execute(
        """SELECT file, info, recorded_at, accepted_at, standing, outcome FROM _ledger.batches
           WHERE source = ? ORDER BY parsed_at, id""",
        [source],
    ).fetchall()
    return [
        IngestedBatch(
            Batch(workspace.root / file, msgspec.json.decode(info, type=BatchInfo), accepted_at is not None),
            recorded_at,
            accepted_at,
            standing,
            outcome and msgspec.json.decode(outcome, type=Outcome),
        )
        for file, info, recorded_at, accepted_at, standing, outcome in found
    ]


def save_batches(db: Connection, workspace: Layout, changed: list[IngestedBatch]) -> None:
    """Record these batches, in place of what was known of them."""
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
            "standing": known.standing,
            "outcome": known.outcome and _json(known.outcome),
        }
        for known in changed
    ]
    db.register("changed_batches", pa.Table.from_pylist(records))
    forget_batches(db, (known.batch.info.id for known in changed))
    db.execute("INSERT INTO _ledger.batches BY NAME FROM changed_batches")
    db.unregister("changed_batches")


def forget_batches(db: Connection, ids: Iterable[int]) -> None:
    db.execute(f"DELETE FROM _ledger.batches WHERE {one_of('id', ids)}")


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
