import pytest

from scrapeledger.products.scan import values_in


@pytest.mark.parametrize(
    ("script", "values"),
    [
        ('{"price": 19.90, "rating": NaN}', [{"price": "19.90", "rating": None}]),
        ('/*<![CDATA[*/ {"url": "https://a.example"} /*]]>*/', [{"url": "https://a.example"}]),
        ('<!-- {"a": "x", // note\n "b": ["y",],} -->', [{"a": "x", "b": ["y"]}]),
        ('{"a": "x"};\n{"b": "y"}}', [{"a": "x"}, {"b": "y"}]),
        ('{"name": "24" desk, "oak", wide", "price": }', [{"name": '24" desk, "oak", wide', "price": None}]),
        ('{"name": "Cook\\\'s\n10\\%"}', [{"name": "Cook's\n10\\%"}]),
        ("{&quot;a&quot;: &quot;x&quot;}", [{"a": "x"}]),
        ('{"price": 19', []),
    ],
)
def test_what_templates_get_wrong(script, values):
    assert values_in(script) == values


@pytest.mark.parametrize("piece", ["[", '"', '" ', "/*", ", ", '{"a":', "\\"])
def test_long_runs_of_one_token(piece):
    assert values_in("{" + piece * 100_000) == []


@pytest.mark.parametrize(
    ("script", "values"),
    [
        ('\ufeff{"a":\xa0"b"}', [{"a": "b"}]),
        ('{"a": "b"\n"c": 1\n"d": 2}', [{"a": "b", "c": "1", "d": "2"}]),
        ('{"price": 9,50, "sizes": [9,50]}', [{"price": "9,50", "sizes": ["9", "50"]}]),
        ('{"a": 1}{"b": 2,}', [{"a": "1"}, {"b": "2"}]),
    ],
)
def test_stray_characters_and_lost_commas(script, values):
    assert values_in(script) == values
