from decimal import Decimal

import pytest

from scrapeledger.formats.json import read_json
from scrapeledger.page.json_query import compile_query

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
    with pytest.raises(ValueError, match="another shape"):
        compile_query("values(missing)")(DATA)
