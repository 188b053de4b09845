from datetime import UTC, datetime
from decimal import Decimal

import pytest

from scrapeledger.extract.field_types import ValueFormat
from scrapeledger.formats.text import StructuredText
from scrapeledger.values import Amount, Cents

MARCH_4 = datetime(2026, 3, 4, tzinfo=UTC)


@pytest.mark.parametrize(
    ("kind", "value_format", "value", "expected"),
    [
        ("text", {}, Decimal("7.0"), "7"),
        ("text", {}, "\u200b Wasser\xadkocher\xa0 1\u202fl\u200d", "Wasserkocher 1 l"),
        ("text", {}, "👩\u200d🍳 می\u200cروم", "👩\u200d🍳 می\u200cروم"),
        ("json", {}, {"a": "x\xady"}, '{"a":"xy"}'),
        ("money", {}, "\u200b$1\xad9.99\u2060", 1999),
        ("text", {}, 2**70, "1180591620717411303424"),
        ("integer", {}, "1,204 reviews", 1204),
        ("integer", {}, Decimal("1e3"), 1000),
        ("integer", {"scale": Decimal(1000)}, "1.5", 1500),
        ("decimal", {}, Decimal("0.1234567890123456789"), Decimal("0.123456789012345679")),
        ("decimal", {"scale": Decimal("0.1")}, Decimal("1" * 21 + "." + "1" * 17), Decimal("1" * 20 + "." + "1" * 18)),
        ("money", {}, Amount(19.99), 1999),
        ("money", {"locale": "de_DE"}, Amount("1.250"), 125),
        ("money", {}, Cents(2**63 - 1), 2**63 - 1),
        ("boolean", {}, "No", False),
        ("boolean", {}, 1, True),
        ("timestamp", {}, "2026-03-04T02:00+02:00", MARCH_4),
        ("timestamp", {}, "Tue, 03 Mar 2026 19:00:00 EST", MARCH_4),
        ("timestamp", {}, "March 4, 2026", MARCH_4),
        ("timestamp", {}, MARCH_4.date(), MARCH_4),
        ("timestamp", {}, 1772582400, MARCH_4),
        ("timestamp", {"format": "%s"}, "1772582400", MARCH_4),
        ("timestamp", {"scale": Decimal("0.001")}, 1772582400000, MARCH_4),
        ("timestamp", {"format": "%d/%m/%Y"}, "04/03/2026", MARCH_4),
        ("timestamp", {"format": "%Y%m%d"}, 20260304, MARCH_4),
        ("timestamp", {"locale": "de_DE"}, "4. März 2026", MARCH_4),
        ("timestamp", {"locale": "es_ES", "format": "%d de %B de %Y"}, "4 de marzo de 2026", MARCH_4),
    ],
)
def test_a_readable_value(kind, value_format, value, expected):
    assert ValueFormat(**value_format).converter("field", kind)(value, None) == expected


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("text", {"a": 1}),
        ("integer", Decimal("1.5")),
        ("integer", 2**63),
        ("integer", True),
        ("decimal", 10**20),
        ("decimal", Decimal("9" * 20 + "." + "9" * 19)),
        ("decimal", Decimal("NaN")),
        ("decimal", Decimal("1e999999")),
        ("money", Cents(19.99)),
        ("money", Cents(1999.01)),
        ("money", Amount(float("inf"))),
        ("boolean", "maybe"),
        ("timestamp", "03/04/2026"),
        ("timestamp", "Wed, 04 Mar 2026 00:00:00 IST"),
        ("timestamp", 20260304),
        ("timestamp", 1772582400000),
        ("timestamp", "0001-01-01T00:00+05:00"),
        ("json", {"a": float("nan")}),
        ("json", {1, 2}),
    ],
)
def test_an_unreadable_value(kind, value):
    with pytest.raises(ValueError, match=r"\w"):
        ValueFormat().converter("field", kind)(value, None)


@pytest.mark.parametrize("value", ["$19", StructuredText("19 USD"), Amount("$19")])
def test_money_in_another_currency_than_the_rows(value):
    assert ValueFormat().money(value, "USD") == 1900
    with pytest.raises(ValueError, match="the row's currency is GBP"):
        ValueFormat().money(value, "GBP")
