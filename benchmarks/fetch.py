"""Fetching pages from nginx on loopback and keeping them: CPU time beside Scrapy and wget."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from harness import PEERS, SCRAPE_CLI, measure, megabytes, show, typical
from pages import Shop, add_pages_option, describe, saved_pages
from serving import nginx, publish, wget_command, write_source
from warcio import ArchiveIterator

from scrapeledger.archive.runs import find_runs, open_run
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

TOTAL_BYTES = 600_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, help="by default 10,000 generated pages, or 600 MB of saved ones")
    parser.add_argument("--repeat", type=int, default=2)
    add_pages_option(parser)
    options = parser.parse_args()
    if options.pages:
        pages = saved_pages(options.pages)
        count = options.count or TOTAL_BYTES * len(pages) // sum(map(len, pages))
    else:
        count = options.count or 10_000
        pages = list(map(Shop(page_kb=60).page, range(count)))
    with tempfile.TemporaryDirectory() as name, nginx(folder := Path(name)) as site:
        workspace, items, warc = folder / "workspace", folder / "items.jsonl", folder / "wget.warc.gz"
        urls = write_source(workspace, [site + path for path in publish(folder, pages, count)])
        ours, again, scrapy, wget = [], [], [], []
        for _ in range(options.repeat):
            shutil.rmtree(workspace / "captures", ignore_errors=True)
            ours.append(measure(SCRAPE_CLI, "-C", workspace, "fetch", "shop"))
            first_mb = megabytes(workspace / "captures")
            again.append(measure(SCRAPE_CLI, "-C", workspace, "fetch", "shop"))
            scrapy.append(measure(sys.executable, PEERS / "scrapy_bodies.py", urls, items))
            wget.append(measure(*wget_command(urls, folder / "wget")))
        check_all_kept(count, Layout(workspace), items, warc)
        results = {
            "scrape-cli, .warc.zst": (typical(ours), first_mb),
            "scrape-cli, again (all 304)": (typical(again), megabytes(workspace / "captures") - first_mb),
            "Scrapy, JSON Lines": (typical(scrapy), megabytes(items)),
            "wget, .warc.gz": (typical(wget), megabytes(warc)),
        }
    rows = [[label, *cost, mb, cost.cpu / typical(ours).cpu] for label, (cost, mb) in results.items()]
    header = ["", "wall s", "CPU s", "peak MB", "MB written", "CPU × ours"]
    show(f"Fetch {describe(pages, count, options.pages)}", header, rows)


def check_all_kept(count: int, workspace: Layout, items: Path, warc: Path) -> None:
    for path in find_runs(workspace, "shop"):
        assert sum(capture.status == 200 for capture in open_run(workspace, path, Reporter()).captures()) == count
    with items.open("rb") as lines, warc.open("rb") as records:
        assert sum(1 for _ in lines) == count
        assert sum(record.rec_type == "response" for record in ArchiveIterator(records)) == count


if __name__ == "__main__":
    main()
