import json
import os
import pty
import subprocess

import pytest

from scrapeledger.workspace.layout import Layout

from support.command import SCRAPE_CLI, cli
from support.folders import on_day, write_archive, write_source
from support.shop import SOURCE, load, product_page, url_of

TITLE = "Pan \x1b]0;x\x07 [/b]"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    workspace = Layout.at(tmp_path_factory.mktemp("shop"))
    write_source(workspace, SOURCE)
    first, *_ = [
        write_archive(workspace, on_day(day), {url_of("A"): product_page("A", price, title=TITLE)})
        for day, price in enumerate([1200, 900])
    ]
    load(workspace)
    first.unlink()
    return workspace


def on_terminal(workspace, *words):
    ours, theirs = pty.openpty()
    subprocess.run([SCRAPE_CLI, *words], cwd=workspace.root, stdout=theirs, check=True, timeout=60)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    return shown


def test_history_shows_money_as_people_read_it(shop):
    lines = cli(shop, "history", "shop", "A").stdout.splitlines()
    assert lines[-1].split() == ["2026-03-02", "06:00", "price", "1,200.00", "EUR", "900.00", "EUR", "-25.0%"]
    assert any(line.startswith("1,200.00 EUR ┤──") for line in lines)


def test_a_broken_pipe_leaves_the_cursor(shop):
    words = ["changes", "--cursor", "client.cursor", "--format", "jsonl"]
    read_end, write_end = os.pipe()
    os.close(read_end)
    assert subprocess.run([SCRAPE_CLI, *words], cwd=shop.root, stdout=write_end, check=False).returncode == 1
    os.close(write_end)
    assert [json.loads(line)["op"] for line in cli(shop, *words).stdout.splitlines()] == ["new", "change"]
    assert cli(shop, *words).stdout == ""


def test_sql_reads_its_statement_from_a_pipe(shop):
    done = cli(shop, "sql", "-", "--format", "csv", stdin="\ufeffSELECT price_cents FROM products;\n")
    assert done.stdout.split() == ["price_cents", "90000"]


def test_the_body_is_exact_in_a_pipe_and_inert_on_a_terminal(shop):
    assert cli(shop, "trace", "shop", "A", "--body").stdout == product_page("A", 900, title=TITLE)
    for words in (["trace", "shop", "A", "--body"], ["changes"]):
        shown = on_terminal(shop, *words)
        assert "Pan" in shown
        assert "\x1b]" not in shown


def test_without_the_capture_only_the_body_fails(shop):
    words = ["trace", "shop", "A", "--field", "price_cents", "--at", "2026-03-01"]
    assert json.loads(cli(shop, *words, "--json").stdout)["value"] == 120000
    assert "prune" in cli(shop, *words, "--body", exits=1).stderr


def test_filters_take_many(workspace):
    for source in ("a", "b", "c"):
        write_source(workspace, SOURCE, source)
        pages = [product_page("A", 2), product_page("A", 1, in_stock=False, title="Pot")]
        for day, page in enumerate(pages):
            write_archive(workspace, on_day(day), {url_of("A"): page}, source)
        load(workspace, source)
    two_fields = ("--field", "title", "--field", "in_stock")
    lines = cli(workspace, "changes", "--source", "a", "--source", "c", *two_fields, "--format", "jsonl").stdout
    found = sorted((row["source"], row["field"]) for row in map(json.loads, lines.splitlines()))
    assert found == [("a", "in_stock"), ("a", "title"), ("c", "in_stock"), ("c", "title")]
    assert len(cli(workspace, "history", "a", "A", *two_fields, "--format", "jsonl").stdout.splitlines()) == 2
    traced = json.loads(cli(workspace, "trace", "a", "A", *two_fields, "--json").stdout)
    first_day, _ = json.loads(cli(workspace, "stats", "a", *two_fields, "--json").stdout)
    assert set(traced["fields"]) == set(first_day["fields"]) == {"title", "in_stock"}


def test_a_diff_shows_how_the_visible_text_changed(workspace):
    write_source(workspace, SOURCE)
    for day, price in enumerate([30, 20, 10, 10]):
        page = f"<script>var token = {day}</script>{product_page('A', price)}"
        write_archive(workspace, on_day(day), {url_of("A"): page})
    load(workspace)

    def changed(*words):
        lines = cli(workspace, "trace", "shop", "A", "--diff", *words).stdout.splitlines()
        return [line for line in lines if line.startswith(("- ", "+ "))]

    assert changed() == ["- A Thing A 20 € Buy", "+ A Thing A 10 € Buy"]
    assert changed("--at", "2026-03-02") == ["- A Thing A 30 € Buy", "+ A Thing A 20 € Buy"]


def test_a_stale_value_is_marked(workspace):
    write_source(workspace, SOURCE)
    for day, price in enumerate([30, "ask"]):
        write_archive(workspace, on_day(day), {url_of("A"): product_page("A", price)})
    load(workspace)
    assert "30.00 EUR (last known)" in cli(workspace, "items").stdout
