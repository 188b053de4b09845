import json

import pytest

from support.command import cli
from support.folders import on_day
from support.histories import catalogue, take_in, write_run


@pytest.fixture
def deployed(workspace):
    write_run(workspace, 0, catalogue())
    write_run(workspace, 1, catalogue(in_stock=lambda n: n < 10), version="v2")
    take_in(workspace)
    return workspace


def test_stats_lay_a_step_at_the_deploy(deployed):
    shown = " ".join(cli(deployed, "stats", "shop").stdout.split())
    assert "2026-03-02 v2 (new) 40 25%" in shown and "in_stock true: 100% to 25%, with a new extractor version" in shown
    assert "price median 29.50 EUR" in shown and "gtin" not in shown
    exact = json.loads(cli(deployed, "stats", "shop", "--by", "version", "--field", "price_cents", "--json").stdout)
    assert [(group["version"], group["fields"]["price_cents"]["median"]) for group in exact] == [
        ("v1", 2950),
        ("v2", 2950),
    ]


def test_status_exits_3_with_each_finding_and_its_remedy(deployed):
    done = cli(deployed, "status", exits=3)
    assert "LOOK: 2 warnings" in done.stdout and "`scrape-cli run shop`" in done.stderr
    (found,) = json.loads(cli(deployed, "status", "--json", exits=3).stdout)
    assert (found["ok"], found["last_run_at"], found["findings"][1]["field"]) == (
        False,
        "2026-03-02T06:00:00Z",
        "in_stock",
    )
    assert "Did you mean 'shop'" in cli(deployed, "status", "shp", exits=2).stderr


def test_report_needs_a_file_and_writes_it(deployed):
    assert "--output" in cli(deployed, "report", exits=2).stderr
    cli(deployed, "report", "--output", "out/week.html")
    assert "<title>What changed at shop, 24 Feb to 2 Mar 2026</title>" in (deployed.root / "out/week.html").read_text()


def test_a_report_can_end_on_an_earlier_day(workspace):
    for day, cents in enumerate([2000, 1500, 900]):
        write_run(workspace, day, {"A": {"title": "Kettle", "price_cents": cents, "currency": "EUR"}})
    take_in(workspace)
    cli(workspace, "report", "--until", "2026-03-02", "--output", "week.html")
    page = (workspace.root / "week.html").read_text()
    assert "to 2 Mar 2026</title>" in page and "15.00" in page and "9.00" not in page


def test_status_for_prometheus_has_samples_for_the_source(deployed):
    lines = cli(deployed, "status", "--prometheus", exits=(0, 3)).stdout.splitlines()
    samples = dict(line.split() for line in lines if not line.startswith("#"))
    expected = {"healthy": 0, "last_run_items": 40, "last_success_timestamp_seconds": on_day(1).timestamp()}
    assert {name: float(samples[f'scrape_cli_{name}{{source="shop"}}']) for name in expected} == expected
