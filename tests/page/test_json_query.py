import json
import random
from decimal import Decimal

import pytest

from scrapeledger.formats.json import read_json, write_json
from scrapeledger.page.json_query import compile_query, embedded_json

DATA = read_json('{"rows": [{"id": "a", "p": 19.99}, {"id": "b", "p": 5}, {"id": "c", "p": 0.1}], "s": "0.10"}')


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("rows[?p == `19.99`].id", ["a"]),
        ("rows[?p > `0.1`].id", ["a", "b"]),
        ("rows[?id > `1`]", []),
        ("rows[?contains(`[0.1]`, p)].id", ["c"]),
        ("sum(rows[].p)", Decimal("25.09")),
        ("avg(rows[:2].p)", Decimal("12.495")),
        ("min(rows[].p)", Decimal("0.1")),
        ("max_by(rows, &p).id", "a"),
        ("sort_by(rows, &p)[].id", ["c", "b", "a"]),
        ("to_number(s)", Decimal("0.1")),
        ("to_number(rows[0].p)", Decimal("19.99")),
        ("to_string(rows[0].p)", "19.99"),
        ("type(rows[0].p)", "number"),
        ("s.deeper", None),
    ],
)
def test_numbers_stay_exact(expression, expected):
    assert compile_query(expression)(DATA) == expected


def test_a_function_given_the_wrong_type_is_an_error():
    with pytest.raises(ValueError, match="not have the shape"):
        compile_query("values(missing)")(DATA)


PIECES = ['"', "\\", "}", "]", "{", "[", ",", ":", ";", "\n", "é", "\0", "\ud800", "1e", "-", "//", "NaN", "var"]


def any_value(rng, depth=3):
    kind = rng.randrange(6 if depth else 4)
    if kind < 4:
        text = "x" + "".join(rng.choices(PIECES, k=3))
        return [None, rng.randrange(-(10**20), 10**20), Decimal(rng.randrange(10**20)).scaleb(-9), text][kind]
    members = [any_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return members if kind == 4 else {f"{rng.choice(PIECES)}{n}": member for n, member in enumerate(members)}


def test_any_value_is_found_amid_script_and_damage_never_raises():
    rng = random.Random(1)
    for _ in range(2000):
        value = [any_value(rng)]
        before, after = ("".join(rng.choices(PIECES, k=4)) for _ in range(2))
        script = f"{before};var meta{rng.choice(['=', ' = '])}{write_json(value)}{after}"
        assert list(embedded_json(script, "var meta =")) == [value]
        cut = rng.randrange(len(script))
        damaged = script[:cut] + rng.choice(PIECES) + script[cut + rng.randrange(3) :]
        assert len(list(embedded_json(damaged, "var meta ="))) <= 1
        (half,) = embedded_json("meta=" + write_json(value)[: cut % len(write_json(value))], "meta=")
        assert isinstance(half, ValueError)


@pytest.mark.parametrize(
    ("script", "after"),
    [
        ('//<![CDATA[\n{"a": 1.10}\n//]]>', None),
        ('<!-- {"a": 1.10}; -->', None),
        ("load(JSON.parse(" + json.dumps('{"a": 1.10}') + "))", "JSON.parse("),
        ('metadata = {"a": 2}; data = {"a": 1.10}', "data ="),
        ('if (data == null) go(); data = {"a": 1.10}', "data ="),
    ],
)
def test_json_as_scripts_hold_it(script, after):
    assert list(embedded_json(script, after)) == [{"a": Decimal("1.10")}]


def test_json_lines_are_a_list():
    assert read_json('{"a": 1}\r\n{"a": 2}\n') == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    "text", ["", '{"a": 1}\n{"a"', "[1] [2]", "[1e99999999999999999999]", "[" + "9" * 5000 + "]"], ids=range(5)
)
def test_broken_json_is_refused(text):
    with pytest.raises(ValueError, match="not valid JSON"):
        read_json(text)


def test_equal_values_are_equal_text():
    assert write_json({"b": [Decimal("1.50"), Decimal("1e2"), -0.0], "a": "é"}) == '{"a":"é","b":[1.5,100,0]}'
