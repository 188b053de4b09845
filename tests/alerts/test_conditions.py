from decimal import Decimal

import pytest
from msgspec.structs import replace

from scrapeledger import UsageError
from scrapeledger.config.schema import Field, Schema

from support.batches import SCHEMA, day_of, take
from support.folders import write

SHOP = replace(SCHEMA, fields=SCHEMA.fields | {"sku": Field("text", "Code.")})


def item(title, cents, currency="EUR", **more):
    return {"title": title, "price_cents": cents, "currency": currency, "in_stock": True, "rating": Decimal(4)} | more


STEADY = {
    "K": item("Steel Kéttles", 2000, sku="KW-071"),
    "P": item("Japan pan", 1000),
    "Y": item("Yen", 2000, "JPY"),
    "X": item("Swap", 5000),
    "S": item("Seller", 5000),
    "B": item("Back", 5000, in_stock=False),
    "G": item("Goer", 5000),
}
RETURNER = {"R": item("Returner", 500)}
TODAY = STEADY | RETURNER | {
    "K": item("Steel Kéttles", 1800, sku="KW-071"),
    "P": item("Japan pan", 800),
    "Y": item("Yen", 2500, "JPY", rating=Decimal("3.5")),
    "X": item("Swap", 1000, "USD"),
    "S": item("Seller", 5000, in_stock=False),
    "B": item("Back", 5000),
    "N": item("Newcomer", 1999),
}  # fmt: skip
del TODAY["G"]
KETTLE, PAN = "Steel Kéttles (shop): 20.00 EUR → 18.00 EUR (-10%)", "Japan pan (shop): 10.00 EUR → 8.00 EUR (-20%)"
PAN += ", not under its 30-day low of 7.00 EUR"
RETURNED = "Returner (shop): listed again, 5.00 EUR"
NEWCOMER, RATING = "Newcomer (shop): new, 19.99 EUR", "Yen (shop): rating 4 → 3.5 (-12.5%)"
EXPECTED = {
    'drop = "10%"': [PAN, KETTLE],
    'drop = "10.5 %"': [PAN],
    "rise = true": ["Yen (shop): 2,000 JPY → 2,500 JPY (+25%)"],
    "below = 20.00": [KETTLE, NEWCOMER, RETURNED],
    "below = 18\nitem = ['K', 'Y']": [],
    "lowest = true": [f"{KETTLE}, the lowest yet"],
    "sold_out = true\nback_in_stock = true": ["Back (shop): back in stock", RETURNED, "Seller (shop): sold out"],
    "new = true\ndelisted = true": ["Goer (shop): delisted", NEWCOMER],
    'field = "rating"': [RATING],
    'field = "rating"\nbelow = 3.6': [RATING],
    'item = "KW-071"': [KETTLE],
    'title = "kettle, STEEL"': [KETTLE],
    'title = "jap"': [],
    'where = "new_value::INT BETWEEN 700 AND 900 -- some values are text"': [PAN],
    "where = \"op = 'new'\"": [NEWCOMER],
}


def test_each_condition_finds_its_own(hooks, workspace):
    first = STEADY | RETURNER | {"P": item("Japan pan", 700)}
    take(workspace, day_of(0, first, schema=SHOP), day_of(1, STEADY, schema=SHOP))
    tables = (f'[a{number}]\nto = "{hooks.url(f"h{number}")}"\n{text}\n' for number, text in enumerate(EXPECTED))
    write(workspace, "alerts.toml", "".join(tables))
    assert hooks.notify() == {}
    take(workspace, day_of(2, TODAY, schema=SHOP))
    taken = hooks.notify()
    found = {
        text: [line[2:] for line in taken.get(f"h{number}", "").splitlines() if line.startswith("• ")]
        for number, text in enumerate(EXPECTED)
    }
    assert found == EXPECTED
    assert "https://shop.example/K" in taken["h0"]


def test_each_mistake_is_named_and_spares_the_other_alerts(hooks, workspace):
    jobs = Schema("job", "jobs", 1, {"role": Field("text", "Role."), "seats": Field("integer", "Seats.")})
    take(workspace, day_of(0, {"A": {"role": "Cook", "seats": 4}}, schema=jobs))
    mistakes = {
        "drop = true": "drop: there is no tracked money field",
        "drop = 10": "drop: write a percentage",
        "dorp = true": "dorp: unknown key. Did you mean 'drop'?",
        "sold_out = true": "sold_out: there is no tracked field 'in_stock'",
        'title = "cook"': "title: there is no text field",
        'field = "seat"': "field: There is no field 'seat'",
        'source = "shp"': "source: There is no source 'shp'",
        "item = []": "item: is empty",
        'item = "A"\nnew = false': "new: is false",
        'where = "pay > 1"': "where: Binder Error",
        'where = "true); DROP TABLE due; --"': "where: Parser Error",
        "where = \"title IN (FROM read_csv('alerts.toml'))\"": "where: Permission Error",
    }
    tables = [f'[a{number}]\nto = "{hooks.url()}"\n{text}\n' for number, text in enumerate(mistakes)]
    tables.append(f'[good]\nto = ["${{UNSET_HOOK}}", "nope://s3cret", "{hooks.url()}"]\nfield = "seats"\ndrop = "50%"')
    write(workspace, "alerts.toml", "".join(tables))
    with pytest.raises(UsageError):
        hooks.notify()
    take(workspace, day_of(1, {"A": {"role": "Cook", "seats": 1}}, schema=jobs))
    with pytest.raises(UsageError) as raised:
        hooks.notify()
    said = str(raised.value)
    assert [words for number, words in enumerate(mistakes.values()) if f"a{number}.{words}" not in said] == [], said
    assert "good.to[0]: the environment variable UNSET_HOOK" in said and "good.to[1]: is not a URL" in said
    assert "s3cret" not in said
    assert [text.splitlines()[1] for _, text in hooks.taken] == ["• A (shop): seats 4 → 1 (-75%)"]
