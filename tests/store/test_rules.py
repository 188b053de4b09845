"""The store's rules by example, where the model test does not reach."""

from datetime import timedelta
from decimal import Decimal

import pytest
from msgspec.structs import replace

from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.schema import Field, Schema

from support.batches import SCHEMA, UNREADABLE, Reading, Row, day_of, write_batch
from support.command import change_log, select
from support.folders import on_day

DOZEN = {f"K{number}": {"price_cents": 100} for number in range(12)}


def take(workspace, *readings, source="shop"):
    reporter = Reporter()
    ingest(workspace, reporter, files=[write_batch(workspace, reading, source) for reading in readings])
    return reporter.warnings


def prices(*by_day):
    return [day_of(day, {"A": {"price_cents": cents}}) for day, cents in enumerate(by_day)]


def with_field(name, field, version=1):
    return replace(SCHEMA, version=version, fields=SCHEMA.fields | {name: field})


def test_every_type_survives_the_log_and_the_way_back(workspace):
    kinds = ["text", "integer", "decimal", "money", "boolean", "timestamp", "json"]
    schema = Schema("product", "products", 1, {kind: Field(kind, "Any.") for kind in kinds})
    moment = on_day(0) + timedelta(microseconds=5)
    old = ['it\'s "x"', 2**62 + 1, Decimal("123456789.123456789012345678"), -5, True, moment, '{"a":[1]}']
    new = ["", 0, Decimal(40), 0, False, on_day(9), "[]"]
    take(
        workspace,
        *(day_of(n, {"A": dict(zip(kinds, v, strict=True))}, schema=schema) for n, v in enumerate([old, new])),
    )
    assert select(workspace, f"SELECT * EXCLUDE (id, source, source_id, listed) FROM products_at('{on_day(0)}')") == [
        tuple(old)
    ]
    assert select(
        workspace, "SELECT new_value FROM product_changes WHERE field IN ('decimal', 'timestamp') ORDER BY field"
    ) == [
        ("40",),
        ('"2026-03-10T06:00:00Z"',),
    ]


def test_a_price_read_after_its_currency_changed_is_no_drop(workspace):
    days = [{"price_cents": 20000, "currency": "SEK"}, {"price_cents": UNREADABLE, "currency": "EUR"}]
    take(workspace, *(day_of(n, {"A": v}) for n, v in enumerate([*days, {"price_cents": 1900, "currency": "EUR"}])))
    found = select(
        workspace, "SELECT old_value, old_currency, new_value, currency, difference FROM product_price_changes"
    )
    assert found == [(20000, "SEK", 1900, "EUR", None)]


def test_numeric_views_need_no_casts(workspace):
    days = [
        {"title": "Pan", "price_cents": 2**40, "rating": Decimal(4)},
        {"title": "Pot", "price_cents": 2**39, "rating": Decimal(5)},
    ]
    take(workspace, *(day_of(n, {"A": values}) for n, values in enumerate(days)))
    assert select(workspace, "SELECT field, difference, percent FROM product_numeric_changes ORDER BY 1") == [
        ("price_cents", -(2**39), -50),
        ("rating", 1, 25),
    ]


def test_the_past_of_an_untracked_time_is_unknown(workspace):
    tracked = with_field("views", Field("integer", "Views."))
    schemas = [tracked, SCHEMA, SCHEMA, tracked]
    take(
        workspace, *(day_of(n, {"A": {"views": n}}, schema=s, version=str(s is tracked)) for n, s in enumerate(schemas))
    )
    assert [select(workspace, f"SELECT views FROM products_at('{on_day(n)}')")[0][0] for n in range(4)] == [
        0,
        None,
        None,
        3,
    ]
    assert change_log(workspace) == [("A", "views", 2, 3, on_day(3))]


def test_a_new_field_reaches_every_source_of_the_table(workspace):
    take(workspace, *prices(1), source="other")
    wider = with_field("colour", Field("text", "Colour.", since=2), version=2)
    take(workspace, *prices(1), day_of(1, {"A": {"price_cents": 1, "colour": "red"}}, schema=wider, version="v2"))
    assert select(workspace, "SELECT source, colour, stale_fields FROM products ORDER BY 1") == [
        ("other", None, ["colour"]),
        ("shop", "red", []),
    ]
    assert change_log(workspace) == []


def test_a_batch_that_breaks_the_contract_fails_alone(workspace):
    take(workspace, *prices(1))
    redefined = day_of(1, {"A": {}}, schema=with_field("title", Field("text", "Another name.")))
    with pytest.raises(ScrapeError, match=r"fields\.title has another meaning"):
        take(workspace, redefined, day_of(2, {"A": {"price_cents": 2}}))
    assert change_log(workspace) == [("A", "price_cents", 1, 2, on_day(2))]


def test_in_another_tools_archive_two_pages_that_disagree_do_not_flap(workspace):
    visits = [(0, "b", 2), (5, "a", 1), (5.01, "b", 2), (5.5, "a", 1), (5.51, "b", 3), (9, "a", 1)]
    rows = [Row("A", on_day(day), {"price_cents": cents}, page=page) for day, page, cents in visits]
    take(workspace, Reading("old", rows, origin="archive"))
    assert [change[2:] for change in change_log(workspace)] == [(2, 3, on_day(5.51)), (3, 1, on_day(9))]
    assert select(workspace, "SELECT conflicts FROM runs") == [(2,)]


def test_each_guard_says_why_once(workspace):
    take(workspace, day_of(0, DOZEN))
    (emptied,) = take(workspace, day_of(2, {key: {} for key in DOZEN}))
    (missed,) = take(workspace, day_of(3, {"K0": DOZEN["K0"]}))
    (refused,) = take(workspace, day_of(0, {"K0": {}}, version="v2"))
    assert "price_cents turned to null in 12 items" in emptied and "11 items went missing" in missed
    assert "loses 11 of 12 rows" in refused and "ingest --accept" in refused
    assert take(workspace, day_of(1, DOZEN)) == []
    assert select(workspace, "SELECT list(held ORDER BY started_at) FROM runs") == [([True, False, True, True],)]


def test_a_repair_that_lacks_a_batch_does_not_hold_up_the_daily_run(workspace):
    first, late, third, fourth = prices(1, 2, 3, 4)
    take(workspace, first, third)
    min(workspace.root.glob("rows/**/*.parquet")).unlink()
    with pytest.raises(ScrapeError, match="Replaying history needs"):
        take(workspace, late, fourth)
    assert [change[2:4] for change in change_log(workspace)] == [(1, 3), (3, 4)]


def test_repairing_the_last_runs_does_not_replay_the_first(workspace):
    days = prices(*range(1, 12))
    take(workspace, *days)
    for path in sorted(workspace.root.glob("rows/**/*.parquet"))[:8]:
        path.unlink()
    take(workspace, day_of(9, {"A": {"price_cents": 50}}))
    assert [change[2:4] for change in change_log(workspace)][-3:] == [(8, 9), (9, 50), (50, 11)]


def test_a_damaged_batch_is_never_applied(workspace):
    path = write_batch(workspace, *prices(1))
    content = bytearray(path.read_bytes())
    content[20] ^= 1
    path.write_bytes(content)
    with pytest.raises(ScrapeError, match="does not match the hash"):
        ingest(workspace, Reporter())
    assert select(workspace, "FROM runs") == []
