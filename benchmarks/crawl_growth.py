"""A crawl at ten times the usual size: time a page and peak memory, for 1M URLs beside 100,000.

The pages are tiny, so that what grows with their number is not hidden by the work on their bodies.
"""

import argparse
import tempfile
from pathlib import Path

import duckdb
from harness import SCRAPE_CLI, measure, show
from serving import nginx, write_source

PAGE = '<!doctype html><title>The shop</title><h1>Product $uri</h1><span class="price">19.99</span>'
EXTRACT = """[extract.fields]
source_id = { url = true, regex = '\\d+$' }
title = { css = "h1" }
currency = { value = "USD" }
price_cents = { css = ".price" }
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--urls", type=int, default=1_000_000)
    parser.add_argument("--again", action="store_true", help="add a second day, on which no page has changed")
    options = parser.parse_args()
    rows = [row for count in (options.urls // 10, options.urls) for row in crawl(count, days=1 + options.again)]
    show("Growth of a crawl", ["", "URLs", "wall s", "wall µs a page", "CPU µs a page", "peak MB"], rows)


def crawl(count: int, days: int) -> list[list[object]]:
    rows = []
    with (
        tempfile.TemporaryDirectory() as name,
        nginx(Path(name), f"location /products/ {{ return 200 '{PAGE}'; }}") as site,
    ):
        workspace = Path(name) / "workspace"
        write_source(workspace, [f"{site}/products/a-name-of-the-usual-length-{n}" for n in range(count)], EXTRACT)
        for day in range(1, days + 1):
            for stage in ("fetch", "parse"):
                wall, cpu, peak_mb = measure(SCRAPE_CLI, "-C", workspace, stage, "shop")
                rows.append([f"{stage}, day {day}", f"{count:,}", wall, wall / count * 1e6, cpu / count * 1e6, peak_mb])
        found = duckdb.read_parquet(f"{workspace}/rows/**/*.parquet").filter("price_cents = 1999")
        assert found.aggregate("count(*), count(DISTINCT source_id)").fetchall() == [(days * count, count)]
    return rows


if __name__ == "__main__":
    main()
