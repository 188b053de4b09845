import io
from contextlib import suppress
from datetime import date

import openpyxl
import pytest

from scrapeledger.formats.csv import CsvRow, CsvTable, CutRow, LongRow, SheetTable, feed_rows, read_table

from support.folders import workbook

TABLE = "Code,Name,Cost\nA,Pan,1.50\nB,Pot,2\n"
ROWS = [{"Code": "A", "Name": "Pan", "Cost": "1.50"}, {"Code": "B", "Name": "Pot", "Cost": "2"}]


def read(text):
    return feed_rows(CsvTable.of_text(text), declared=True)


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "text",
    [
        "Price list\n\n" + TABLE,
        ",Price list,\n,,\n" + TABLE,
        "Export,2026-01-01\n" + TABLE,
        "Export,2026-01-01,\nShop,Berlin,\nRows,2,\n" + TABLE,
        "Prices,as exported,by me,on Monday\n\n" + TABLE,
        "sep=,\n" + TABLE,
        f"```csv\n{TABLE}```\n",
        TABLE.replace("\n", "\r\n,,\r\n"),
        TABLE.replace("\nB", "\nCode,Name,Cost\nB"),
        TABLE.replace("\nB", "\n\ufeffCode,Name,Cost\nB"),
    ],
    ids=range(10),
)
def test_only_the_table_is_read_whether_or_not_its_key_is_known(text, delimiter):
    text = text.replace(",", delimiter)
    assert read(text) == ROWS
    table = CsvTable(lambda: io.StringIO(text, newline=""), key="code")
    assert [dict(zip(table.names, cells, strict=True)) for _, cells in table.rows()] == ROWS


@pytest.mark.parametrize("title", ["Export,2026-01-01", "Month,May"])
def test_a_title_as_wide_as_the_table(title):
    assert read(f"{title}\nid,name\nA,Pan\n") == [{"id": "A", "name": "Pan"}]


@pytest.mark.parametrize(
    "text",
    [
        "code,name\nA,Pan\nB,Pot",
        "code,cost\nA,ask\nB,2",
        "code,2025,2026\nA,low,high\nB,1,2",
        "sku,2026-01-01\nA,yes\nB,no",
        "code,name,note\nA,Pan\nB,Pot",
        "code,cost,note\nA,ask\nB,2",
        "code,name,\nA,Pan,big\nB,Pot,small",
        "code,name\nA,Pan,\nB,Pot,",
        "code,name\nA,Pan,big\nB,Pot",
        "code,kind\nA,id\nB,card",
        ",code\n0,A\n1,B",
    ],
)
def test_a_header_is_not_taken_for_a_title(text):
    rows = read(text)
    assert [row.get("code") or row["sku"] for row in rows] == ["A", "B"]


def test_a_column_is_found_however_its_name_is_spelled():
    (row,) = read("In Stock,PRICE,Price $,Cost $,Cost €\nyes,1,2,3,4")
    assert [row[name] for name in ("In Stock", "in_stock", "inStock", "price", "Price $")] == ["yes"] * 3 + ["1", "2"]
    assert row.get("cost") is None


def test_a_cell_that_a_row_lacks_is_not_taken_from_a_column_of_a_like_name():
    assert read("id,Price $,price\nA,1")[0].get("price") is None


def test_rows_with_too_many_and_too_few_cells_are_told_apart():
    rows = read("id,name,price\nA,Pan,1\nB,Pot,2,50\nC,Lid\nD,Cup,3,\nE,Jug,")
    assert list(map(type, rows)) == [CsvRow, LongRow, CutRow, CsvRow, CsvRow]


def test_a_workbook_gives_its_table_as_text(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = "Read me"
    book.create_sheet("Old").append(["id", "price"])
    book["Old"].sheet_state = "hidden"
    sheet = book.create_sheet("Prices")
    sheet.append(["Price list"]), sheet.append([]), sheet.append(["id", "price", "seen", "link"])
    sheet.append([4006381333931, 0.1 + 0.2, date(2026, 1, 2), "see"])
    sheet.append(["007", "#N/A", True, '=HYPERLINK("https://shop.example/b?x=1&y=2","see")'])
    sheet["D4"].hyperlink = "https://shop.example/a"
    book.save(tmp_path / "list")
    table = read_table(tmp_path / "list")
    assert table.names == ["id", "price", "seen", "link"]
    assert [(line, table.with_links(line, cells)) for line, cells in table.rows()] == [
        (4, ["4006381333931", "0.3", "2026-01-02", "https://shop.example/a"]),
        (5, ["007", "#N/A", "TRUE", "https://shop.example/b?x=1&y=2"]),
    ]
    assert table.note == "of its 2 sheets, only 'Prices' was read"


def test_a_damaged_workbook_gives_no_wrong_cell():
    data = workbook(["id", "price"], *([f"K{number}", number * 1.5] for number in range(9)))
    whole = list(SheetTable(data).rows())
    start = data.index(b"xl/worksheets/sheet1.xml")
    for at in range(start, start + 500):
        with suppress(ValueError):
            assert list(SheetTable(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]).rows()) == whole
