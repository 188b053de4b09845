import subprocess
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from scrapeledger.audit.compare.compare import compare_versions
from scrapeledger.commands.prune import Policy, prune
from scrapeledger.config.schema import built_in_file
from scrapeledger.errors import Error, UsageError
from scrapeledger.showing import percent
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window

from support.archives import crawl, listed, response
from support.command import cli
from support.folders import on_day, write, write_archive, write_source
from support.shop import SALE_AWARE, SOURCE, load, product_page, repair, url_of, write_day
from support.site import Answer

THIRD = SALE_AWARE.replace('"h1"', '"h1, h2"')
JOB_SCHEMA = """
table = "jobs"
[versions]
1 = { date = 2026-01-01, note = "First." }
[fields]
pay = { type = "decimal", meaning = "Hourly pay." }
posted = { type = "timestamp", meaning = "When it was posted." }
tags = { type = "json", meaning = "Labels." }
"""


def compare(workspace, *versions, since=None, reporter=None, **more):
    return compare_versions(workspace, "shop", reporter or Reporter(), *versions, window=Window(since), **more)


def rows(found):
    return found.rows_compared, found.rows_changed, found.rows_added, found.rows_lost


def gaps(found):
    return {gap.reason.value: gap.days for gap in found.not_compared}


@pytest.fixture
def missed_sale(workspace):
    """The archives of three days, read by an extractor that overlooks sale prices. The fix is on disk."""
    write_source(workspace, SOURCE)
    days = [{"A": 100, "B": 10}, {"A": (100, 80), "B": 10}, {"A": (100, 80), "B": (10, 5)}]
    archives = [write_day(workspace, day, prices) for day, prices in enumerate(days)]
    load(workspace)
    write_source(workspace, SALE_AWARE)
    return archives


def test_a_preview_writes_nothing_and_equals_the_audit_after_the_repair(workspace, missed_sale):
    before = sorted(workspace.root.rglob("*.parquet"))
    preview = compare(workspace)
    assert sorted(workspace.root.rglob("*.parquet")) == before
    assert preview.summary == (
        "3 of 6 rows of shop (50%) are affected, in 2 items from 2026-03-02 to 2026-03-03: "
        "price_cents differs in 3 rows, with a median error of 25%."
    )
    price = preview.fields["price_cents"]
    assert (price.changed, price.p95_relative_error) == (3, pytest.approx(0.925))
    assert (price.old.branches, price.new.branches) == ({"0": 1}, {"1": 0.5, "sale": 0.5})
    assert [(each.source_id, each.url) for each in price.examples] == [("B", url_of("B")), ("A", url_of("A"))]
    assert [(each.old_value, each.new_value) for each in price.examples] == [(1000, 500), (10000, 8000)]
    assert [setting.key for setting in preview.extractor_differences] == ["extract.fields.price_cents"]
    assert rows(compare(workspace, since=on_day(2))) == (2, 2, 0, 0)
    repair(workspace)
    assert compare(workspace) == preview
    assert compare(workspace, "working", preview.old[:5]).fields["price_cents"].median_relative_error == 0.2


def test_runs_whose_captures_are_gone_are_named_and_lose_no_rows(workspace, missed_sale):
    missed_sale[0].rename(missed_sale[0].with_name("renamed.warc.gz"))
    missed_sale[1].unlink()
    found = compare(workspace)
    assert (rows(found), gaps(found)) == ((4, 2, 0, 0), {"captures_gone": "2026-03-02"})


def test_pruned_rows_are_named(workspace, missed_sale):
    prune(workspace, [], Policy(on_day(0.5), rows=True), Reporter(), [])
    found = compare(workspace)
    assert (rows(found), gaps(found)) == ((4, 3, 0, 0), {"rows_pruned": "2026-03-01"})


@pytest.mark.parametrize("harm", ["delete", "flip"])
def test_a_lost_or_damaged_body_is_no_lost_row(workspace, harm):
    write_source(workspace, SOURCE)
    first = crawl(workspace, {"/a": product_page("A", 5).encode() * 50})
    crawl(workspace, {"/a": product_page("A", 5).encode() * 50}, 1)
    crawl(workspace, {"/a": product_page("A", 5, 4).encode()}, 2)
    load(workspace)
    write_source(workspace, SALE_AWARE)
    data = bytearray(first.read_bytes())
    _, (capture,) = listed(workspace, first)
    first.unlink()
    if harm == "flip":
        data[capture.at.offset + 15] ^= 1
        first.write_bytes(data)
    found = compare(workspace)
    assert rows(found) == (1, 1, 0, 0)
    assert gaps(found) == {"damaged" if harm == "flip" else "captures_gone": "2026-03-01 to 2026-03-02"}
    assert {(each.source, each.rule) for each in found.findings} == (
        {("shop", "damaged file")} if harm == "flip" else set()
    )


def test_another_tools_revisit_without_its_original_is_no_lost_row(workspace):
    write_source(workspace, SOURCE)
    page = response("/a", product_page("A", 5).encode(), Record_ID="<urn:a>")
    original = write(workspace, "captures/shop/0.warc", page)
    write(workspace, "captures/shop/1.warc", response("/a", day=1, kind="revisit", Refers_To="<urn:a>"))
    write_day(workspace, 2, {"A": (5, 4)})
    load(workspace)
    write_source(workspace, SALE_AWARE)
    assert rows(compare(workspace)) == (3, 1, 0, 0)
    original.unlink()
    assert rows(compare(workspace)) == (1, 1, 0, 0)


def test_a_deploy_with_no_reparse_is_compared_by_what_can_still_be_read(workspace, missed_sale):
    write_day(workspace, 3, {"A": (100, 80), "B": 10})
    load(workspace)
    deployed = compare(workspace)
    assert (rows(deployed), gaps(deployed)) == ((6, 3, 0, 0), {"one_version": "2026-03-04"})
    write_source(workspace, THIRD)
    at_deploy = compare(workspace, deployed.old, deployed.new)
    assert (rows(at_deploy), gaps(at_deploy)["in_part"]) == ((2, 2, 0, 0), "2026-03-03")
    assert any("scrape-cli reparse shop" in line for line in at_deploy.advice)
    newest = compare(workspace)
    assert (rows(newest), gaps(newest)) == ((2, 0, 0, 0), {"other_version": "2026-03-01 to 2026-03-03"})


def test_versions_with_nothing_in_common_say_how_to_get_some(workspace, missed_sale):
    write_day(workspace, 3, {"C": 1})
    load(workspace)
    found = compare(workspace)
    write_source(workspace, THIRD)
    with pytest.raises(Error, match=r"(?s)no capture in common.*name the git commit of one"):
        compare(workspace, found.old, found.new)


def test_a_new_key_rule_loses_and_adds_rows(workspace, missed_sale):
    write_source(workspace, SOURCE.replace('{ css = "code" }', "{ url = true }"))
    found = compare(workspace)
    assert (rows(found), found.rows_rekeyed, found.rows_total) == ((0, 0, 6, 6), 6, 12)


def test_filled_emptied_and_lost_rows_are_listed_with_their_reasons(workspace):
    write_source(workspace, SOURCE)
    write_day(workspace, 0, {"A": (None, 8), "B": 10, "C": (10, "call")})
    load(workspace)
    write_source(workspace, SOURCE.replace("#regular", "#sale"))
    lines = []
    found = compare(workspace, on_lines=lambda reader: lines.extend(reader.read_all().to_pylist()))
    price = found.fields["price_cents"]
    assert (price.changed, price.filled, price.emptied, price.median_relative_error) == (3, 1, 2, None)
    assert sorted((line["source_id"], line["kind"], bool(line["reason"])) for line in lines) == [
        ("A", "filled", False),
        ("B", "emptied", False),
        ("C", "emptied", True),
    ]
    write_source(workspace, SOURCE.replace("[extract.", '[extract]\nrequired = ["price_cents"]\n[extract.'))
    (lost,) = compare(workspace).lost_examples
    assert lost.source_id == "A" and "price_cents" in lost.reason


def test_a_run_that_is_cut_into_slices_gives_the_same_report(workspace, monkeypatch):
    write_source(workspace, SOURCE)
    pages = (response(f"/{n}", product_page(n, 10, n % 3).encode(), day=n // 2) for n in range(12))
    write(workspace, "captures/shop/long.warc", b"".join(pages))
    load(workspace)
    write_source(workspace, SALE_AWARE)
    whole = compare(workspace)
    monkeypatch.setattr("scrapeledger.audit.compare.compare._SLICE_ROWS", 3)
    assert (rows(whole), compare(workspace)) == ((12, 8, 0, 0), whole)


def test_duplicates_pair_by_their_order(workspace):
    feed = '[extract]\nitems = { json = "@" }\n[extract.fields]\nsource_id = { json = "id" }\nrating = { json = "a" }'
    write_source(workspace, feed)
    items = [{"id": "A", "a": 1, "b": 1}, {"id": "A", "a": 2, "b": 4}, {"id": "A", "a": 3, "b": 0}]
    write_archive(workspace, on_day(0), {url_of("all"): Answer.json(items)})
    load(workspace)
    write_source(workspace, feed.replace('"a"', '"b"'))
    found = compare(workspace)
    assert (rows(found), found.fields["rating"].median_relative_error) == ((3, 2, 0, 0), 0.5)


def test_a_new_field_affects_no_row_and_a_retyped_one_is_refused(workspace, missed_sale):
    schema = built_in_file().read_text()
    wider = schema.replace("[versions]", '[versions]\n2 = { date = 2026-04-01, note = "Sales." }')
    write(workspace, "schema/product.toml", wider + 'on_sale = { type = "boolean", meaning = "Cut.", since = 2 }')
    write_source(workspace, SOURCE + 'on_sale = { css = "#sale", exists = true }')
    found = compare(workspace)
    assert (rows(found), found.fields["on_sale"].old, found.fields["on_sale"].new.true_rate) == (
        (6, 0, 0, 0),
        None,
        0.5,
    )
    write(workspace, "schema/product.toml", schema.replace('"money"', '"decimal"'))
    write_source(workspace, SOURCE)
    with pytest.raises(UsageError, match="add a new field"):
        compare(workspace)


def test_versions_are_found_by_commit_and_near_ones_are_suggested(workspace):
    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@shop.example", *words]
        return subprocess.run(command, cwd=workspace.root, check=True, capture_output=True, text=True).stdout.strip()

    write_source(workspace, SOURCE)
    write_day(workspace, 0, {"A": (5, 4)})
    git("init"), git("add", "sources"), git("commit", "-m", "Read the shop")
    load(workspace)
    alone = compare(workspace)
    assert (alone.new, rows(alone)) == (alone.old, (1, 0, 0, 0))
    write_source(workspace, SALE_AWARE)
    commit = git("rev-parse", "HEAD")
    for name in ("HEAD", commit, commit[:9], commit[:6]):
        assert compare(workspace, name).old == alone.old
    with pytest.raises(UsageError, match=f"Did you mean '{alone.old}'"):
        compare(workspace, alone.old[:-1] + "x")
    repair(workspace)
    write_source(workspace, THIRD)
    with pytest.raises(UsageError, match="fits more than one"):
        compare(workspace, f"{commit[:7]}-dirty")


@pytest.mark.parametrize(("share", "text"), [(0, "0%"), (1e-6, "under 0.1%"), (0.083, "8.3%"), (0.9999, "over 99.9%")])
def test_rounding_hides_nothing(share, text):
    assert percent(share) == text


def test_examples_hold_typed_values(workspace):
    write(workspace, "schema/job.toml", JOB_SCHEMA)
    feed = 'schema = "job"\n[extract]\nitems = { json = "@" }\n[extract.fields]\nsource_id = { json = "id" }\n'
    feed += 'pay = { json = "a.pay" }\nposted = { json = "a.at" }\ntags = { json = "a.tags" }'
    write_source(workspace, feed)
    old = {"pay": 1.5, "at": "2026-03-01T06:00:00Z", "tags": {"k": [0.1, "é"]}}
    new = {"pay": 2, "at": "2026-03-02T06:00:00Z", "tags": [True]}
    write_archive(workspace, on_day(0), {url_of("all"): Answer.json([{"id": "A", "a": old, "b": new}])})
    load(workspace)
    write_source(workspace, feed.replace('"a.', '"b.'))
    assert {name: field.examples[0].old_value for name, field in compare(workspace).fields.items()} == {
        "pay": Decimal("1.5"),
        "posted": datetime(2026, 3, 1, 6, tzinfo=UTC),
        "tags": {"k": [Decimal("0.1"), "é"]},
    }
    printed = cli(workspace, "compare-versions", "shop").stdout
    assert 'A: {"k":[0.1,"é"]} → [true]' in printed
    assert "A: 2026-03-01T06:00:00Z → 2026-03-02T06:00:00Z" in printed
    assert 'tags    {"k":[0.1,"é"]}' in cli(workspace, "trace", "shop", "A").stdout
