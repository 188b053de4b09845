"""An archive to Parquet, by six CSS rules and by the product reader: wall time beside warcio with parsel and extruct.

The peers are the usual one-process scripts, and read a .warc.gz. We read our own .warc.zst, and that .warc.gz too.
"""

import argparse
import gzip
import io
import json
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
from harness import PEERS, SCRAPE_CLI, Cost, measure, show, typical
from pages import Shop, add_pages_option, describe, saved_pages
from serving import nginx, publish, write_source
from warcio import StatusAndHeaders, WARCWriter

# Rules that mean something on any shop's pages.
RULES = {
    "title": {"css": "h1"},
    "brand": {"css": "title"},
    "description": {"css": "meta[name=description]", "attr": "content"},
    "product_url": {"css": "link[rel=canonical]", "attr": "href"},
    "image_url": {"css": "meta[property='og:image']", "attr": "content"},
    "category": {"css": "span.price, span.a-offscreen, span[itemprop=price]"},
}
LEAST_AGREEMENT = 0.9
"""On real pages, two HTML parsers mend broken markup differently, and a page may declare several prices."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--repeat", type=int, default=3, help="of our commands; a peer's long run is timed once")
    add_pages_option(parser)
    options = parser.parse_args()
    pages = saved_pages(options.pages) if options.pages else list(map(Shop(page_kb=300).page, range(200)))
    about = describe(pages, options.count, options.pages)
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(Path(name), pages, options.count, options.repeat)
        compare_css(bench, about)
        compare_products(bench, about)


class Bench:
    """The same pages in two archives."""

    def __init__(self, folder: Path, pages: list[bytes], count: int, repeat: int) -> None:
        self._workspace, self._repeat = folder / "workspace", repeat
        self._gzip, self._peer_rows = folder / "pages.warc.gz", folder / "peer.parquet"
        with nginx(folder) as site:
            self._urls = [site + path for path in publish(folder, pages, count)]
            write_source(self._workspace, self._urls)
            measure(SCRAPE_CLI, "-C", self._workspace, "fetch", "shop")
        with self._gzip.open("wb") as file, ThreadPoolExecutor() as pool:
            file.writelines(pool.map(gzip_record, self._urls, (pages[n % len(pages)] for n in range(count))))

    def ours(self, extract: str) -> dict[str, Cost]:
        write_source(self._workspace, self._urls, extract)
        on_zstd, rows = self._parse(), self._our_rows()
        on_gzip = self._parse(self._gzip)
        assert self._our_rows() == rows
        return {"scrape-cli, its own .warc.zst": on_zstd, "scrape-cli, the peer's .warc.gz": on_gzip}

    def peer(self, script: str, *arguments: str) -> Cost:
        return measure(sys.executable, PEERS / script, self._gzip, self._peer_rows, *arguments)

    def select(self, statement: str) -> list[tuple]:
        with duckdb.connect() as db:
            db.read_parquet(f"{self._workspace}/rows/**/*.parquet").create_view("ours")
            if self._peer_rows.exists():
                db.read_parquet(str(self._peer_rows)).create_view("peer")
            return db.execute(statement).fetchall()

    def _parse(self, *files: Path) -> Cost:
        costs = []
        for _ in range(self._repeat):
            shutil.rmtree(self._workspace / "rows", ignore_errors=True)
            costs.append(measure(SCRAPE_CLI, "-C", self._workspace, "parse", "shop", *files, exits=(0, 3)))
        return typical(costs)

    def _our_rows(self) -> list[tuple]:
        return self.select(f"SELECT url, position, outcome, price_cents, {', '.join(RULES)} FROM ours ORDER BY ALL")


def gzip_record(url: str, page: bytes) -> bytes:
    writer = WARCWriter(record := io.BytesIO(), gzip=False)
    head = StatusAndHeaders("200 OK", [("Content-Type", "text/html; charset=utf-8")], "HTTP/1.1")
    writer.write_record(writer.create_warc_record(url, "response", io.BytesIO(page), len(page), http_headers=head))
    return gzip.compress(record.getvalue(), 6)


def compare_css(bench: Bench, about: str) -> None:
    extract = "[extract.fields]\nsource_id = { url = true }\n"
    for name, rule in RULES.items():
        extract += f"{name} = {{ {', '.join(f'{key} = {json.dumps(value)}' for key, value in rule.items())} }}\n"
    costs = bench.ours(extract) | {"warcio + parsel, .warc.gz": bench.peer("warcio_parsel.py", json.dumps(RULES))}
    report(f"Six CSS fields from {about}", costs)
    # We put a space between blocks, and parsel does not.
    pairs = " UNION ALL ".join(
        f"SELECT replace(ours.{name}, ' ', '') AS a, replace(peer.{name}, ' ', '') AS b FROM ours JOIN peer USING (url)"
        for name in RULES
    )
    ((same, found),) = bench.select(f"SELECT count_if(a = b), count(coalesce(a, b)) FROM ({pairs})")
    print(f"\nOf {found:,} values that either found, {same:,} are the same.")
    assert same >= LEAST_AGREEMENT * found > 0


def compare_products(bench: Bench, about: str) -> None:
    costs = bench.ours("") | {
        "warcio + extruct, JSON-LD only, .warc.gz": bench.peer("warcio_extruct.py", "json-ld"),
        "warcio + extruct, with microdata and OpenGraph as we read, .warc.gz": bench.peer(
            "warcio_extruct.py", "json-ld", "microdata", "opengraph"
        ),
    }
    report(f"Products from {about}", costs)
    ((ours, theirs, same),) = bench.select(
        """SELECT count_if(len(prices) > 0), count_if(amount > 0),
                  count_if(list_contains(prices, amount * 100) OR list_contains(prices, amount))
           FROM (SELECT url, list(price_cents) FILTER (price_cents > 0) AS prices FROM ours GROUP BY url)
           JOIN (SELECT url, TRY_CAST(price AS DECIMAL(18, 2)) AS amount FROM peer) USING (url)"""
    )
    print(f"\nWe found a price on {ours:,} pages and extruct on {theirs:,}, of which {same:,} are among ours.")
    assert same >= LEAST_AGREEMENT * theirs > 0


def report(title: str, costs: dict[str, Cost]) -> None:
    on_zstd, on_gzip, *_ = costs.values()
    rows = [[label, *cost, cost.wall / on_zstd.wall, cost.wall / on_gzip.wall] for label, cost in costs.items()]
    show(title, ["", "wall s", "CPU s", "peak MB", "wall × ours", "wall × ours on gzip"], rows)


if __name__ == "__main__":
    main()
