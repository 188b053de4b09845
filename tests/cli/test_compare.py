import csv
import json

import pytest

from support.command import cli
from support.folders import write_source
from support.shop import SALE_AWARE, SOURCE, load, url_of, write_day


@pytest.fixture
def shop(workspace):
    write_source(workspace, SOURCE)
    write_day(workspace, 0, {"=A\x1b": (100, 80), "B": 10, "C": 5, "D": 1})
    load(workspace)
    write_source(workspace, SALE_AWARE)
    return workspace


def test_the_report_reads_as_people_do_and_a_gate_that_is_only_met_passes(shop):
    said = cli(shop, "compare-versions", "shop", "--fail-over", "25%").stdout
    assert said.startswith("1 of 4 rows of shop (25%) is affected, in 1 item on 2026-03-01")
    for part in (
        "100.00 EUR → 80.00 EUR",
        url_of("=A"),
        '- { css = "#regular" }',
        "change of meaning needs a new field",
    ):
        assert part in said
    assert "\x1b" not in said


def test_json_and_the_list_of_rows_come_even_when_the_gate_fails(shop):
    done = cli(shop, "compare-versions", "shop", "--json", "--output", "rows.csv", "--fail-over", "24.9%", exits=3)
    (example,) = json.loads(done.stdout)["fields"]["price_cents"]["examples"]
    assert (example["old_value"], example["new_value"]) == (10000, 8000)
    (line,) = csv.DictReader((shop.root / "rows.csv").read_text().splitlines())
    assert line["source_id"].startswith("'=A")
    assert (line["field"], line["old_value"], line["new_value"]) == ("price_cents", "10000", "8000")


def test_a_share_without_its_sign_is_refused(shop):
    assert "5%" in cli(shop, "compare-versions", "shop", "--fail-over", "0.05", exits=2).stderr
