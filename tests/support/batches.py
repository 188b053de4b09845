"""Batches written straight from values, for tests of the store that need no pages."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import count

import pyarrow as pa
from msgspec.structs import replace

from scrapeledger.batch.columns import arrow_schema
from scrapeledger.batch.info import BatchInfo, ExtractorInfo, RunInfo
from scrapeledger.batch.writer import drafting, new_batch_id, publish_batch
from scrapeledger.config.schema import Field, Schema
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.findings import warnings
from support.folders import on_day

UNREADABLE = object()

SCHEMA = Schema(
    "product",
    "products",
    1,
    {
        "title": Field("text", "Name."),
        "price_cents": Field("money", "Price."),
        "currency": Field("text", "Currency."),
        "rating": Field("decimal", "Score.", tolerance=Decimal("0.05")),
        "views": Field("integer", "Views.", track=False),
    },
)
_parse_order = count()


@dataclass
class Row:
    key: str | None
    at: datetime
    values: dict = field(default_factory=dict)
    outcome: str = "item"
    page: str | None = None
    position: int = 0

    @property
    def url(self):
        return f"https://shop.example/{self.page or self.key}"


@dataclass
class Reading:
    """What one version read from one run."""

    run: str
    rows: list[Row]
    complete: bool = True
    origin: str = "fetch"
    version: str = "v1"
    delist_after_days: float = 0
    schema: Schema = SCHEMA
    accepted: bool = False


def day_of(day, items, **settings):
    """A run at one moment. `items` maps a key to its values."""
    return Reading(f"day-{day}", [Row(key, on_day(day), values) for key, values in items.items()], **settings)


def write_batch(workspace, reading, source="shop"):
    records = [
        {name: value for name, value in row.values.items() if value is not UNREADABLE}
        | {
            "outcome": row.outcome,
            "source": source,
            "source_id": row.key,
            "position": row.position,
            "url": row.url,
            "requested_url": row.url,
            "fetched_at": row.at,
            "capture_id": f"{reading.run} {reading.version} {row.url} {row.at}",
            "errors": [(name, "unreadable") for name, value in row.values.items() if value is UNREADABLE],
        }
        for row in reading.rows
    ]
    info = BatchInfo(
        id=new_batch_id(),
        source=source,
        run=RunInfo(id=reading.run, origin=reading.origin, file=f"{reading.run}.warc", complete=reading.complete),
        extractor=ExtractorInfo(version=reading.version),
        parsed_at=on_day(300) + timedelta(seconds=next(_parse_order)),
        schema=reading.schema,
        delist_after_days=reading.delist_after_days,
    )
    with drafting(workspace, source, reading.schema) as writer:
        writer.write(pa.Table.from_pylist(records, arrow_schema(reading.schema)))
        return publish_batch(workspace, writer.seal(info)).path


DOZEN = {f"K{number}": {"price_cents": 100} for number in range(12)}


def take(workspace, *readings, source="shop"):
    reporter = Reporter()
    ingest(workspace, reporter, files=[write_batch(workspace, reading, source) for reading in readings])
    return warnings(reporter)


def prices(*by_day):
    return [day_of(day, {"A": {"price_cents": cents}}) for day, cents in enumerate(by_day)]


def with_field(name, field, version=1):
    return replace(SCHEMA, version=version, fields=SCHEMA.fields | {name: field})
