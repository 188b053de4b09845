import shutil
from pathlib import Path

import pytest

from scrapeledger.errors import UsageError
from scrapeledger.store.read.query import query
from scrapeledger.workspace.layout import Layout

from support.folders import write, write_source
from support.shop import SOURCE, load, write_day


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    workspace = Layout.at(tmp_path_factory.mktemp("shop"))
    write_source(workspace, SOURCE)
    write_day(workspace, 0, {"A": 100})
    load(workspace)
    return workspace


def ask(workspace, script):
    with query(workspace, script, 0) as rows:
        return rows.read_all().to_pylist()


@pytest.mark.parametrize(
    ("script", "row"),
    [
        ("SELECT price_cents FROM 'rows/**/*.parquet'", {"price_cents": 10000}),
        (
            "CREATE TEMP TABLE mine AS SELECT 1 AS a; SET VARIABLE b = 2; SELECT a, getvariable('b') b FROM mine;",
            {"a": 1, "b": 2},
        ),
        ("PIVOT (SELECT source_id FROM products) ON source_id", {"A": 1}),
        ("SELECT 1 AS a, INTERVAL 2 DAY AS a", {"a": 1, "a_1": "2 days"}),
        ("SELECT 'é copy to' AS copy", {"copy": "é copy to"}),
    ],
)
def test_reading_works(shop, script, row):
    assert ask(shop, script) == [row]


@pytest.mark.parametrize(
    "script",
    [
        "COPY products TO 'out.csv'",
        "SELECT 1; COPY products TO 'out.csv'; SELECT 1",
        "EXPLAIN ANALYZE COPY products TO 'out.csv'",
        "WITH é AS (COPY products TO 'out.csv') SELECT 1",
        "EXPORT DATABASE 'out'",
        "ATTACH 'out.duckdb'",
        "DELETE FROM _ledger.store",
        "CREATE TABLE mine AS SELECT 1",
    ],
)
def test_writing_is_refused(shop, script):
    with pytest.raises(UsageError, match="only reads"):
        ask(shop, script)
    assert not list(shop.root.glob("out*"))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("FROM product", "products"),
        ("", "no query"),
        ("FROM 'absent.csv'", "absent.csv"),
        (
            "SELECT (CASE WHEN i > 900000 THEN file ELSE '1' END)::INT FROM range(1000000) t(i), glob('*.duckdb')",
            "convert",
        ),
        ("SELECT (CASE WHEN i > 900000 THEN 'x' ELSE '1' END)::INT FROM range(1000000) t(i)", "Could not convert"),
    ],
)
def test_a_mistake_is_the_users_and_not_the_stores(shop, script, message):
    with pytest.raises(UsageError, match=message):
        ask(shop, script)


@pytest.mark.parametrize("folder", ["plain", "a,b", "it's", "[a]*", "day=1"])
def test_paths_start_from_the_workspace_whatever_the_working_folder_holds(shop, tmp_path, monkeypatch, folder):
    workspace = Layout.at(shutil.copytree(shop.root, tmp_path / folder))
    write(workspace, "rows/a.csv", "place\nworkspace\n")
    for file in ("rows/a.csv", "rows/b.csv", "duckdb.py"):
        write(Layout.at(tmp_path), file, "place\nelsewhere\n")
    monkeypatch.chdir(tmp_path)
    script = """SET VARIABLE path = 'rows/' || 'a.csv';
        SELECT *, filename FROM 'rows/a.csv' UNION ALL SELECT *, filename FROM 'rows/*.csv'
        UNION ALL SELECT *, filename FROM read_csv(getvariable('path'))"""
    with query(workspace, script, 0) as rows:
        assert Path.cwd() == tmp_path
        assert rows.read_all().to_pylist() == [{"place": "workspace", "filename": "rows/a.csv"}] * 3


def test_a_statement_that_opens_files_keeps_its_types_and_can_be_left_unread(shop):
    columns = "SELECT '[1]'::JSON AS a, 1.5 AS b, now() AS c FROM range(100000000)"
    with query(shop, columns, 0) as rows:
        schema = rows.schema
    with query(shop, f"{columns}, glob('*.duckdb')", 0) as rows:
        assert rows.read_next_batch().schema == schema
