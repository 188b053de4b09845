import pytest

from scrapeledger.errors import UsageError
from scrapeledger.store.read.query import query
from scrapeledger.workspace.layout import Layout

from support.folders import write_source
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
        ("SELECT (CASE WHEN i > 900000 THEN 'x' ELSE '1' END)::INT FROM range(1000000) t(i)", "Could not convert"),
    ],
)
def test_a_mistake_is_the_users_and_not_the_stores(shop, script, message):
    with pytest.raises(UsageError, match=message):
        ask(shop, script)
