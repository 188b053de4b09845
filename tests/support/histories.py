"""Runs with branches and stamps, written straight as batches, for tests of `stats`, `status` and `report`."""

import pyarrow as pa

from scrapeledger.batch.columns import arrow_schema
from scrapeledger.batch.info import BatchInfo, ExtractorInfo, RunInfo
from scrapeledger.batch.writer import drafting, new_batch_id, publish_batch
from scrapeledger.config.schema import Field, Schema, built_in_file, load_schema
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

from support.folders import on_day, write

PRODUCT = load_schema(built_in_file())
JOB = Schema(
    "job",
    "jobs",
    1,
    {"name": Field("text", "Role."), "remote": Field("boolean", "Remote."), "tags": Field("json", "Tags.")},
)


def catalogue(size=40, **values):
    """Items by key. Each of `values` is a constant, or a function of the item's number."""
    usual = {
        "title": lambda n: f"Thing {n}",
        "price_cents": lambda n: 1000 + 100 * n,
        "currency": "EUR",
        "in_stock": True,
    }
    return {
        f"K{n:03}": {name: value(n) if callable(value) else value for name, value in (usual | values).items()}
        for n in range(size)
    }


def write_run(workspace, day, items, *, source="shop", version="v1", schema=PRODUCT, failed=0, problem=None, **run):
    """An item's `via` is the branch of its price."""
    if not workspace.source_file(source).exists():
        write(workspace, f"sources/{source}.toml", "")
    stamps = {"source": source, "fetched_at": on_day(day), "extractor_version": version, "position": 0}
    records = [
        {"outcome": "item", "source_id": key, "url": f"https://shop.example/{key}", "capture_id": f"{day} {key}"}
        | {"branches": [("price_cents", values.get("via", "main"))] if values.get("price_cents") else []}
        | stamps
        | values
        for key, values in items.items()
    ]
    records += [{"outcome": "failed", "url": f"https://shop.example/bad/{n}"} | stamps for n in range(failed)]
    run = {"origin": "fetch", "complete": not problem} | run
    info = BatchInfo(
        id=new_batch_id(),
        source=source,
        run=RunInfo(id=f"run-{day}", file=f"captures/{source}/{day}.warc", problem=problem, **run),
        extractor=ExtractorInfo(version=version),
        parsed_at=now(),
        schema=schema,
        delist_after_days=0,
    )
    with drafting(workspace, source, schema) as writer:
        writer.write(pa.Table.from_pylist(records, arrow_schema(schema)))
        return publish_batch(workspace, writer.seal(info)).path


def take_in(workspace, accept=None):
    ingest(workspace, Reporter(), files=accept and [accept], lift_guards=bool(accept))
