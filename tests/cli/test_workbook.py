from datetime import date
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest

from scrapeledger import Workspace
from scrapeledger.cli import workbook
from scrapeledger.cli.output import choose_format, refuse_misnamed, write_rows
from scrapeledger.cli.queries import with_field_types
from scrapeledger.errors import UsageError
from scrapeledger.workspace.layout import Layout

from support.folders import on_day
from support.histories import take_in, write_run


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    workspace = Layout.at(tmp_path_factory.mktemp("shop"))
    for day, price in enumerate([2000, 1500]):
        write_run(workspace, day, {code: {"price_cents": price, "currency": code} for code in ("EUR", "JPY", "KWD")})
    take_in(workspace)
    return Workspace(workspace.root)


def columns(rows, folder):
    write_rows(rows, None, folder / "out.xlsx")
    sheet = openpyxl.load_workbook(folder / "out.xlsx").active
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("A2", sheet.dimensions)
    return {heading.value: cells for heading, *cells in sheet.iter_cols()}


def values(cells):
    return [cell.value for cell in cells]


def test_changes_and_items_have_amounts_and_dates(shop, tmp_path):
    found = columns(with_field_types(shop.changes().to_reader(), shop.schemas()), tmp_path)
    assert values(found["old_value"]) == [20, 2000, 2]
    formats = [cell.number_format for cell in found["new_value"]]
    assert formats == ['#,##0.00 "EUR"', '#,##0 "JPY"', '#,##0.000 "KWD"']
    assert found["changed_at"][0].value == on_day(1).replace(tzinfo=None)
    assert values(columns(shop.items(), tmp_path)["price"]) == [15, 1500, 1.5]


@pytest.mark.parametrize(
    ("statement", "heading", "is_amount"),
    [
        ("FROM products", "price", True),
        ("SELECT price_cents AS cost, currency FROM products_at(now())", "cost", True),
        ("SELECT p.title, c.* FROM product_price_changes c JOIN products p ON p.id = product_id", "new_value", True),
        ("SELECT price_cents FROM products", "price_cents", False),
        ("SELECT price_cents + 0 AS price_cents, currency FROM products", "price_cents", False),
        ("SELECT * REPLACE ('EUR' AS currency) FROM products", "price_cents", False),
        (
            "SELECT a.price_cents, b.currency FROM products a JOIN products b ON b.currency = 'EUR'",
            "price_cents",
            False,
        ),
        (
            "WITH products AS (SELECT 1500 price_cents, 'EUR' currency FROM range(3)) FROM products",
            "price_cents",
            False,
        ),
    ],
)
def test_sql_has_amounts_only_where_that_is_sure(shop, tmp_path, statement, heading, is_amount):
    found = sorted(values(columns(shop.sql(statement), tmp_path)[heading]))
    assert found == ([1.5, 15, 1500] if is_amount else [1500] * 3)


def test_text_stays_text_and_no_digit_is_lost(tmp_path):
    texts = ["=1+1", "{=A1}", "007", "https://shop.example/", "<r><t>&</t></r>", "a\x00b", "😀" * 20_000]
    found = columns(pa.table({"text": texts}), tmp_path)["text"]
    assert values(found) == [*texts[:5], "a\ufffdb", "😀" * 16_383 + "…"]
    assert {(cell.data_type, cell.hyperlink) for cell in found} == {("s", None)}
    others = {
        "whole": [10**15 - 1, 2**62],
        "decimal": [Decimal("4.10"), Decimal("0.1234567890123456")],
        "float": [0.5, float("inf")],
        "day": [None, date(1850, 1, 2)],
    }
    assert [values(cells) for cells in columns(pa.table(others), tmp_path).values()] == [
        [10**15 - 1, str(2**62)],
        [4.1, "0.1234567890123456"],
        [0.5, "inf"],
        [None, "1850-01-02"],
    ]


def test_too_many_rows_leave_no_file_and_no_cursor(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MOST_ROWS", 2)
    with pytest.raises(UsageError, match="rows that a sheet"), shop.stream_changes(cursor=tmp_path / "c") as rows:
        write_rows(rows, None, tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_name_must_not_promise_another_format(tmp_path):
    assert {choose_format(None, tmp_path / name) for name in ("a.txt", "a", "/dev/null")} == {"table"}
    assert choose_format("csv", tmp_path / "a.ods") == "csv"
    with pytest.raises(UsageError, match="not a format"):
        choose_format(None, tmp_path / "a.ods")
    with pytest.raises(UsageError, match="end the name in"):
        refuse_misnamed(tmp_path / "a.xlsx", ".html", "the report is a web page")


def test_a_workbook_of_changes_leads_with_what_a_manager_reads(shop, tmp_path):
    found = columns(with_field_types(shop.changes().to_reader(), shop.schemas()), tmp_path)
    assert list(found)[:7] == ["title", "sku", "field", "old_value", "new_value", "percent", "item_url"]
    assert values(found["percent"]) == [-0.25] * 3
    assert found["item_url"][0].hyperlink.target == "https://shop.example/EUR"
