"""A month of daily ingests: time beside a SQLite loop and dlt, and the store's size beside full snapshots."""

import argparse
import json
import sqlite3
import sys
import tempfile
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
from catalogue import Catalogue, add_snapshot
from harness import PEERS, SCRAPE_CLI, add_against_option, measure, megabytes, show, typical

PEER_DAYS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--changing", type=float, default=0.02, help="the share of the prices that move each day")
    parser.add_argument("--no-dlt", action="store_true")
    add_against_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        catalogue = Catalogue(folder / "workspace", options.items)
        workspace = catalogue.workspace
        ours, loop, scd2, earlier = [], [], [], []
        for day in range(options.days):
            batch = catalogue.next_day(options.changing)
            ours.append(measure(SCRAPE_CLI, "-C", workspace.root, "ingest"))
            add_snapshot(folder / "stamped.duckdb", batch, stamped=True)
            add_snapshot(folder / "bare.duckdb", batch, stamped=False)
            if day < PEER_DAYS:
                loop.append(measure(sys.executable, PEERS / "sqlite_loop.py", folder / "loop.sqlite", batch))
                check_same_changes(workspace.store, folder / "loop.sqlite")
            if day < PEER_DAYS and not options.no_dlt:
                scd2.append(measure(sys.executable, PEERS / "dlt_scd2.py", folder / "dlt.duckdb", batch))
            if day < PEER_DAYS and options.against:
                copy_in_format_1(batch, folder / f"earlier/rows/shop/{day}.parquet")
                earlier.append(measure(options.against, "-C", folder / "earlier", "ingest"))
                check_same_changes(folder / "earlier/store.duckdb", folder / "loop.sqlite")
        early = typical(ours[1:PEER_DAYS])
        costs = {
            f"scrape-cli, days 2 to {PEER_DAYS}": early,
            "scrape-cli, last 3 days": typical(ours[-3:]),
            "scrape-cli, slowest day after the first": max(ours[1:]),
            "scrape-cli, first day": ours[0],
            "SQLite loop": typical(loop[1:]),
        }
        if scd2:
            costs["dlt SCD2"] = typical(scd2[1:])
        if earlier:
            costs["the other release"] = typical(earlier[1:])
        rows = [[label, *cost, cost.wall / early.wall, cost.cpu / early.cpu] for label, cost in costs.items()]
        header = ["", "wall s", "CPU s", "peak MB", "wall × ours", "CPU × ours"]
        show(f"Daily ingest of {options.items:,} items, {options.changing:.0%} changing", header, rows)
        places = {
            "store.duckdb": workspace.store,
            "snapshots with the same stamps": folder / "stamped.duckdb",
            "snapshots of values and day only": folder / "bare.duckdb",
            "rows/": workspace.root / "rows",
            "checkpoints": workspace.scratch,
        }
        rows = [
            [label, megabytes(path), megabytes(path) / megabytes(workspace.store)] for label, path in places.items()
        ]
        show(f"Size after {options.days} days", ["", "MB", "× store"], rows)


def copy_in_format_1(batch: Path, copy: Path) -> None:
    """The same rows, as release 0.1.0 would have written them."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetFile(batch) as file:
        info = json.loads(file.metadata.metadata[b"scrapeledger"]) | {"format": 1}
        columns = [name for name in file.schema_arrow.names if not name.startswith("_")]
        schema = file.schema_arrow.empty_table().select(columns).schema
        with pq.ParquetWriter(copy, schema, compression="zstd", store_schema=False) as writer:
            for group in range(file.num_row_groups):
                writer.write(file.read_row_group(group, columns))
            writer.add_key_value_metadata({"scrapeledger": json.dumps(info)})


def check_same_changes(store: Path, peer: Path) -> None:
    with duckdb.connect(store, read_only=True) as db:
        found = db.execute("SELECT count(*) FROM product_changes").fetchall()
    assert found == sqlite3.connect(peer).execute("SELECT count(*) FROM changes").fetchall()


if __name__ == "__main__":
    main()
