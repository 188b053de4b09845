"""A value of each field type, through import, a rule, the store and each kind of output."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from typing import get_args

import pytest
from python_calamine import CalamineWorkbook

from scrapeledger.config.schema import FieldType

from support.command import cli, select
from support.folders import on_day, write, write_archive, write_source
from support.shop import load

SCHEMA = """table = "jobs"
versions.1 = { date = 2026-01-05, note = "First." }
fields.figure = { type = "TYPE", meaning = "A value." }
"""
MARCH_2 = datetime(2026, 3, 2, 8, 30, tzinfo=UTC)
# The imported cell, the page's text, and then the new value in SQL, in JSON and in a workbook.
EXAMPLES = {
    "text": ("Baker", "Editor", "Editor", "Editor", "Editor"),
    "integer": ("3", "1,204 reviews", 1204, 1204, 1204),
    "decimal": ("4.25", "4.5 out of 5", Decimal("4.5"), 4.5, 4.5),
    "money": ("1000", "$12.50", 1250, 1250, 12.5),
    "boolean": ("no", "yes", True, True, True),
    "timestamp": ("2026-03-01", "2026-03-02T08:30Z", MARCH_2, "2026-03-02T08:30:00Z", MARCH_2.replace(tzinfo=None)),
    "json": ("[1]", "[1, 2]", "[1,2]", [1, 2], "[1,2]"),
}


@pytest.mark.parametrize("kind", get_args(FieldType))
def test_a_change_of_each_type(workspace, kind):
    imported, shown, in_sql, in_json, in_workbook = EXAMPLES[kind]
    write(workspace, "schema/job.toml", SCHEMA.replace("TYPE", kind))
    rule = '{ css = "p", json = "@" }' if kind == "json" else '{ css = "p" }'
    write_source(workspace, f'schema = "job"\n[extract.fields]\nsource_id = {{ css = "code" }}\nfigure = {rule}')
    old = write(workspace, "old.csv", f"source_id,figure,seen\nA,{imported},2024-01-02\n")
    cli(workspace, "import", "shop", old, "--time-field", "seen")
    write_archive(workspace, on_day(2), {"https://shop.example/a": f"<code>A</code><p>{shown}</p>"})
    load(workspace)

    assert select(workspace, "SELECT figure FROM jobs") == [(in_sql,)]
    [(before,)] = select(workspace, "SELECT figure FROM jobs_at(TIMESTAMPTZ '2025-01-01')")
    assert type(before) is type(in_sql) and before != in_sql
    assert json.loads(cli(workspace, "changes", "--format", "jsonl").stdout)["new_value"] == in_json
    for command in ("items", "changes"):
        assert "figure" in cli(workspace, command).stdout
        cli(workspace, command, "--output", "out.xlsx")
        book = CalamineWorkbook.from_path(workspace.root / "out.xlsx")
        _, cells = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
        assert in_workbook in cells
