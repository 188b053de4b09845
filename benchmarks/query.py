"""The week's price drops from a log of 10M changes, beside the same answer from daily snapshots.

Ten days on which every price moves fill the log. Eight ordinary days follow, and the query asks about the last seven.
"""

import argparse
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from statistics import median

import duckdb
from catalogue import Catalogue, add_snapshot
from harness import SCRAPE_CLI, measure, show

FROM_SNAPSHOTS = """
    SELECT today.source_id, before.price_cents, today.price_cents
    FROM snapshots today JOIN snapshots before ON before.source_id = today.source_id AND before.day = today.day - 1
    WHERE today.day >= DATE '{since}' AND before.day >= DATE '{since}' - 1 AND today.price_cents < before.price_cents"""
FROM_VIEW = """
    SELECT source_id, old_value, new_value FROM product_price_changes
    WHERE field = 'price_cents' AND difference < 0 AND changed_at >= '{since} 00:00Z'"""
FROM_JOIN = """
    SELECT p.source_id, c.old_value::BIGINT, c.new_value::BIGINT
    FROM product_changes c JOIN products p ON p.id = c.product_id
    WHERE c.field = 'price_cents' AND c.changed_at >= '{since} 00:00Z' AND c.new_value::BIGINT < c.old_value::BIGINT"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        snapshots, catalogue = Path(name) / "snapshots.duckdb", Catalogue(Path(name) / "workspace", options.items)
        for changing in [0] + [1] * 10 + [0.02] * 8:
            add_snapshot(snapshots, catalogue.next_day(changing), stamped=False)
            measure(SCRAPE_CLI, "-C", catalogue.workspace.root, "ingest")
        since, store = (catalogue.today - timedelta(days=6)).date(), catalogue.workspace.store
        ways = {
            "product_price_changes": (store, FROM_VIEW),
            "product_changes joined to products": (store, FROM_JOIN),
            "snapshots": (snapshots, FROM_SNAPSHOTS),
        }
        results = {label: timed(path, query.format(since=since)) for label, (path, query) in ways.items()}
        slowest, answer = results["snapshots"]
        assert answer and all(found == answer for _, found in results.values())
        ((changes,),) = timed(store, "SELECT count(*) FROM product_changes")[1]
        rows = [[label, seconds * 1000, slowest / seconds] for label, (seconds, _) in results.items()]
        show(f"{len(answer):,} drops among {changes:,} changes", ["", "ms", "× faster"], rows)


def timed(database: Path, query: str) -> tuple[float, list[tuple[object, ...]]]:
    """The median of five runs, each on a new connection."""
    seconds = []
    for _ in range(5):
        with duckdb.connect(database, read_only=True) as db:
            began = time.perf_counter()
            table = db.sql(query).to_arrow_table()
            seconds.append(time.perf_counter() - began)
    return median(seconds), sorted(zip(*(column.to_pylist() for column in table.columns), strict=True))


if __name__ == "__main__":
    main()
