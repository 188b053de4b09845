"""Batches written straight from values, for tests of the store that need no pages."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import count

import pyarrow as pa
from msgspec.structs import replace

from scrapeledger.batch.columns import arrow_schema
from scrapeledger.batch.history import History
from scrapeledger.batch.info import FORMAT, BatchInfo, ExtractorInfo, RunInfo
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
        "in_stock": Field("boolean", "Can be ordered."),
    },
)
_parse_order = count()


@dataclass
class Row:
    """A row of a batch. Its page is named after its key, unless `page` says otherwise."""

    key: str | None
    at: datetime
    values: dict = field(default_factory=dict)
    outcome: str = "item"
    page: str | None = None
    position: int = 0
    asked: str | None = None
    """The page that was requested, if that redirected."""
    linked_from: str | None = None
    """The URL of the list page that led to it."""
    price_text: str | None = None

    @property
    def url(self):
        return f"https://shop.example/{self.page or self.key}"

    @property
    def requested_url(self):
        return f"https://shop.example/{self.asked or self.page or self.key}"


@dataclass
class OtherReading:
    """What a batch's version read about an item from another run's capture."""

    key: str
    capture_id: str
    values: dict


@dataclass
class Reading:
    """What one version read from one run."""

    run: str
    rows: list[Row]
    complete: bool = True
    origin: str = "fetch"
    version: str = "v1"
    delist_after_days: float | str = 0
    schema: Schema = SCHEMA
    accepted: bool = False
    other_readings: list[OtherReading] = field(default_factory=list)
    side_reading: bool = False
    format: int = FORMAT
    extract: dict = field(default_factory=dict)
    """Its `[extract]` table."""
    about_run: dict = field(default_factory=dict)
    """More of its `RunInfo`, such as `scope`."""

    def capture_id(self, row):
        """The same in each of the run's batches."""
        return f"{self.run} {row.requested_url} {row.at}"


def day_of(day, items, **settings):
    """A run at one moment. `items` maps a key to its values."""
    return Reading(f"day-{day}", [Row(key, on_day(day), values) for key, values in items.items()], **settings)


def write_batch(workspace, reading, source="shop"):
    records = [_record(reading, row, source) for row in reading.rows]
    for other in reading.other_readings:
        carrier = next(record for record in records if (record["outcome"], record["source_id"]) == ("item", other.key))
        carrier.setdefault("other_readings", []).append(_readable(other.values) | {"capture_id": other.capture_id})
    info = BatchInfo(
        format=reading.format,
        id=new_batch_id(),
        source=source,
        run=RunInfo(id=reading.run, origin=reading.origin, file=f"{reading.run}.warc", complete=reading.complete),
        extractor=ExtractorInfo(version=reading.version, fixed_fields=(), extract=reading.extract),
        parsed_at=on_day(300) + timedelta(seconds=next(_parse_order)),
        schema=reading.schema,
        delist_after_days=reading.delist_after_days,
        comparison_only=reading.side_reading,
    )
    info = replace(info, run=replace(info.run, **reading.about_run))
    records = [record | {"parsed_at": info.parsed_at} for record in records]
    carries = bool(reading.other_readings)
    with drafting(workspace, source, reading.schema, other_readings=carries) as writer:
        writer.write(pa.Table.from_pylist(records, arrow_schema(reading.schema, other_readings=carries)))
        return publish_batch(workspace, writer.seal(info)).path


def _record(reading, row, source):
    return _readable(row.values) | {
        "outcome": row.outcome,
        "source": source,
        "source_id": row.key,
        "position": row.position,
        "url": row.url,
        "requested_url": row.requested_url,
        "_linked_from": row.linked_from,
        "fetched_at": row.at,
        "capture_id": reading.capture_id(row),
        "raw": [("price_cents", row.price_text)] if row.price_text else [],
        "errors": [(name, "unreadable") for name, value in row.values.items() if value is UNREADABLE],
    }


def _readable(values):
    return {name: value for name, value in values.items() if value is not UNREADABLE}


DOZEN = {f"K{number}": {"price_cents": 100} for number in range(12)}


def take(workspace, *readings, source="shop"):
    reporter = Reporter()
    ingest(workspace, reporter, files=[write_batch(workspace, reading, source) for reading in readings])
    return warnings(reporter)


def prices(*by_day):
    return [day_of(day, {"A": {"price_cents": cents}}) for day, cents in enumerate(by_day)]


def with_field(name, field, version=1):
    return replace(SCHEMA, version=version, fields=SCHEMA.fields | {name: field})


def stored_batches(workspace, source="shop"):
    """In the order of parsing."""
    history = History(workspace, source)
    assert not history.findings()
    return history.batches


def batch_paths(workspace, source="shop"):
    """Oldest run first."""
    return sorted(batch.path for batch in History(workspace, source).sound)
