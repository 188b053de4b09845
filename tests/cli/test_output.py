import csv
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scrapeledger.cli.output import print_table, write_rows
from scrapeledger.errors import UsageError
from scrapeledger.formats.csv import inert_cell

from support.folders import on_day

EXACT = "12345678901234567890.000000000000000001"
ROWS = pa.table(
    {
        "text": ["=1+1", " @cmd", "-5", "-5+1"],
        "json": pa.array(['"=x"', "-1.5", '{"a":\n1}', None], pa.json_()),
        "decimal": pa.array(map(Decimal, ["100", "-0.5", "0", EXACT]), pa.decimal128(38, 18)),
        "time": [on_day(0)] * 4,
    }
)


def test_csv_has_no_formulas_and_keeps_negative_numbers(tmp_path):
    write_rows(ROWS, None, path := tmp_path / "rows.csv")
    assert [line[:3] for line in csv.reader(path.read_text().splitlines())][1:] == [
        ["'=1+1", "'=x", "100"],
        ["' @cmd", "-1.5", "-0.5"],
        ["-5", '{"a": 1}', "0"],
        ["'-5+1", "", EXACT],
    ]


def test_csv_guards_only_what_could_run():
    harmless = ["+44 20 7946 0010", "+1 (555) 010-0199", "+49 30/1234 ext. 5", "-5 °C", "-20% off", "-$5.00", "-"]
    assert [inert_cell(text) for text in harmless] == harmless
    for text in [
        "+cmd|' /C calc'!A0",
        "-2+3+cmd|x!A0",
        "-1-A1",
        "+1-SUM(1)",
        "+1 SUM(1)",
        "- bullet",
        "@x",
        "=1",
        "\t-1",
    ]:
        assert inert_cell(text) == f"'{text}"


def test_json_lines_hold_real_values(tmp_path):
    write_rows(ROWS, None, path := tmp_path / "rows.jsonl")
    rows = [json.loads(line, parse_float=Decimal) for line in path.read_text().splitlines()]
    assert [row["json"] for row in rows] == ["=x", Decimal("-1.5"), {"a": 1}, None]
    assert rows[3] == {"text": "-5+1", "json": None, "decimal": Decimal(EXACT), "time": "2026-03-01T06:00:00Z"}


def test_parquet_round_trips(tmp_path):
    write_rows(ROWS, None, path := tmp_path / "rows.parquet")
    assert pq.read_table(path).to_pylist() == ROWS.to_pylist()


def test_a_failure_leaves_the_old_file(tmp_path):
    def batches():
        yield from ROWS.to_batches()
        raise ValueError("cut")

    (path := tmp_path / "rows.csv").write_text("old")
    with pytest.raises(ValueError, match="cut"):
        write_rows(pa.RecordBatchReader.from_batches(ROWS.schema, batches()), None, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_table_in_a_pipe_is_whole_and_inert(capsys):
    print_table(["n", "text"], [(5, "[/b] :smile: \x1b[2J"), (100, "x" * 500)])
    assert capsys.readouterr().out.splitlines() == ["  n  text", "  5  [/b] :smile: \ufffd[2J", f"100  {'x' * 500}"]


def test_the_store_is_never_overwritten(tmp_path):
    (path := tmp_path / "store.duckdb").write_text("history")
    with pytest.raises(UsageError, match="overwritten"):
        write_rows(ROWS, "csv", path)
    assert path.read_text() == "history"
