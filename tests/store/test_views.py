from datetime import timedelta
from decimal import Decimal

from scrapeledger.config.schema import Field, Schema

from support.batches import SCHEMA, day_of, prices, take, with_field
from support.command import change_log, select
from support.folders import on_day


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
