from pathlib import Path

from warcio import ArchiveIterator

from support.command import cli, select
from support.folders import write, write_source
from support.shop import SOURCE, url_of, write_day


def test_import_goes_on_past_a_bad_file_and_names_unused_columns(workspace):
    write_source(workspace, SOURCE)
    write(workspace, "2024-01-01.csv", "sku,price\nA,1,2\n")
    write(workspace, "2024-01-02.csv", "sku,price,colour\nA,19.99,red\n")
    options = ["--time-from-name", "%Y-%m-%d", "--map", "source_id=sku", "--amount", "price_cents=price"]
    done = cli(workspace, "import", "shop", "2024-01-01.csv", "2024-01-02.csv", *options, exits=1)
    assert "Not used: colour" in done.stderr
    cli(workspace, "ingest", "-", stdin=done.stdout)
    assert select(workspace, "SELECT source_id, price_cents FROM products") == [("A", 1999)]


def test_export_copies_the_runs_of_a_period(workspace):
    write_source(workspace, SOURCE)
    for day, sku in enumerate("ABC"):
        write_day(workspace, day, {sku: 1})
    done = cli(workspace, "export", "shop", "--since", "2026-03-02", "--until", "2026-03-02", "--output", "out")
    with Path(done.stdout.strip()).open("rb") as file:
        assert [record.rec_headers["WARC-Target-URI"] for record in ArchiveIterator(file)] == [url_of("B")]


def test_export_replaces_no_original_and_stays_out_of_captures(workspace):
    write_source(workspace, SOURCE)
    original = write(workspace, "crawl.warc.gz", write_day(workspace, 0, {"A": 1}).read_bytes())
    assert cli(workspace, "export", "shop", original, "--output", ".").stdout.endswith("crawl-2.warc.gz\n")
    assert "inside captures/" in cli(workspace, "export", "shop", "--output", "captures/shop", exits=2).stderr
