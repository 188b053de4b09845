import os
import shutil

import duckdb
import pytest

from scrapeledger import Error, Workspace
from scrapeledger.batch.rows import rows_of
from scrapeledger.workspace.layout import Layout

from support.batches import stored_batches
from support.command import cli
from support.folders import on_day, write, write_archive, write_source
from support.shop import SOURCE, load_day, url_of
from support.site import Answer


def test_naming_a_parsed_archive_in_a_copied_workspace_makes_no_second_batch(workspace):
    path = load_day(workspace, SOURCE, 1, {"A": 1})
    os.utime(path, (0, 0))
    assert cli(workspace, "parse", "shop", path).stdout.splitlines() == list(
        map(str, workspace.root.glob("rows/*/*/*"))
    )


EXTRACTOR = """
import os

def extract(page):
    if page.text == "crash":
        os.abort()
    for key in page.text.split():
        yield {"source_id": key}
"""


def readings(workspace):
    """What each batch says and holds, but for when and where it was made."""
    found = []
    for batch in stored_batches(workspace):
        rows = f"SELECT * EXCLUDE (parsed_at, worker), parsed_at = ? FROM {rows_of(batch)} ORDER BY url, position"
        rows = duckdb.execute(rows, [batch.info.parsed_at]).fetchall()
        found.append((batch.run, batch.info.counts, batch.info.worth_retrying, rows))
    return found


def test_many_small_runs_come_out_as_they_do_one_by_one(workspace, tmp_path):
    write(workspace, "sources/shop.py", EXTRACTOR)
    write_source(workspace, "whole_crawls = true\n[extract]\npython = 'shop.py'\nmatch = 'item'")
    odd_days = {3: {url_of(1): "crash", url_of(2): "B"}, 4: {"https://shop.example/": "A"}}
    odd_days[7] = {url_of(1): Answer(status=404), url_of(2): "", url_of(3): "C D E"}
    paths = [write_archive(workspace, on_day(day), odd_days.get(day, {url_of(1): f"A K{day}"})) for day in range(20)]
    apart = Layout.at(shutil.copytree(workspace.root, tmp_path / "apart"))
    write(workspace, "captures/shop/0.warc", "Not an archive")
    with pytest.raises(Error, match=r"0\.warc") as raised:
        Workspace(workspace.root).parse("shop")
    one_by_one = Workspace(apart.root).parse("shop", [apart.root / workspace.relative(path) for path in paths])
    assert readings(workspace) == readings(apart)
    assert (raised.value.result.items, raised.value.result.findings) == (38, one_by_one.findings)
