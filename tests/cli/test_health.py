import json

import pytest

from support.command import cli
from support.histories import catalogue, take_in, write_run


@pytest.fixture
def deployed(workspace):
    write_run(workspace, 0, catalogue())
    write_run(workspace, 1, catalogue(in_stock=lambda n: n < 10), version="v2")
    take_in(workspace)
    return workspace


def test_stats_lay_a_step_at_the_deploy(deployed):
    shown = " ".join(cli(deployed, "stats", "shop").stdout.split())
    assert "2026-03-02 v2 (deploy) 40 25%" in shown and "in_stock true: 100% to 25%, at a deploy" in shown
    assert "price_cents median 29.50 EUR" in shown and "gtin" not in shown
    exact = json.loads(cli(deployed, "stats", "shop", "--by", "version", "--field", "price_cents", "--json").stdout)
    assert [(group["version"], group["fields"]["price_cents"]["median"]) for group in exact] == [
        ("v1", 2950),
        ("v2", 2950),
    ]


def test_status_exits_3_with_each_finding_and_its_remedy(deployed):
    done = cli(deployed, "status", exits=3)
    assert "LOOK: stopped, held field" in done.stdout and "`scrape-cli run shop`" in done.stderr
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
