from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.batches import DOZEN, day_of, take, write_batch
from support.command import select


def test_each_guard_says_why_once(workspace):
    take(workspace, day_of(0, DOZEN))
    (emptied,) = take(workspace, day_of(2, {key: {} for key in DOZEN}))
    (missed,) = take(workspace, day_of(3, {"K0": DOZEN["K0"]}))
    (refused,) = take(workspace, day_of(0, {"K0": {}}, version="v2"))
    assert "price_cents turned to null in 12 items" in emptied and "11 items went missing" in missed
    assert "loses 11 of 12 rows" in refused and "ingest --accept" in refused
    assert take(workspace, day_of(1, DOZEN)) == []
    assert select(workspace, "SELECT list(held ORDER BY started_at) FROM runs") == [([True, False, True, True],)]


def test_a_reparse_may_not_wipe_a_sparse_field(workspace):
    bare = {f"B{number}": {} for number in range(30)}
    take(workspace, day_of(0, DOZEN | bare))
    (warning,) = take(workspace, day_of(0, {key: {} for key in DOZEN} | bare, version="v2"))
    assert "empties price_cents in 12 of the 12 rows" in warning


def test_findings_have_the_rules_of_status_and_the_command_that_accepts(workspace):
    take(workspace, day_of(0, DOZEN))
    emptied = write_batch(workspace, day_of(2, {key: {} for key in DOZEN}))
    write_batch(workspace, day_of(3, {"K0": DOZEN["K0"]}))
    write_batch(workspace, day_of(0, {"K0": {}}, version="v2"))
    reporter = Reporter()
    ingest(workspace, reporter)
    (source,) = reporter.result.sources
    found = {finding.rule: finding for finding in source.findings}
    assert sorted(found) == ["held field", "held misses", "refused reparse"]
    assert found["held field"].field == "price_cents"
    assert f"`scrape-cli ingest --accept {workspace.relative(emptied)}`" in found["held field"].remedy


def test_a_currency_that_goes_with_its_prices_is_not_told_as_well(workspace):
    take(workspace, day_of(0, {key: {"price_cents": 100, "currency": "EUR"} for key in DOZEN}))
    (warning,) = take(workspace, day_of(1, {key: {} for key in DOZEN}))
    assert "price_cents turned to null in 12 items" in warning
    (warning,) = take(workspace, day_of(2, DOZEN))
    assert "currency turned to null in 12 items" in warning
    assert select(workspace, "SELECT DISTINCT price_cents, currency FROM products") == [(100, "EUR")]
