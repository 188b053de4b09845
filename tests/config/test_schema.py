import pytest

from scrapeledger.config.schema import load_schema, schema_conflict
from scrapeledger.errors import UsageError

from support.folders import write

PAY = 'pay = { type = "money", meaning = "Yearly pay." }'
CITY = 'city = { type = "text", meaning = "Where.", since = 2 }'


def schema(workspace, *fields, versions=1, table="jobs"):
    listed = (f'{number} = {{ date = 2026-01-01, note = "A note." }}' for number in range(1, versions + 1))
    text = "\n".join([f'table = "{table}"', "[versions]", *listed, "[fields]", *fields])
    return load_schema(write(workspace, "schema/job.toml", text))


@pytest.mark.parametrize(
    ("field", "said"),
    [
        (PAY.replace("pay", "url", 1), "fields.url: scrape-cli has a column of that name"),
        (PAY.replace("money", "float"), "fields.pay.type: invalid"),
        ('pay = { type = "money" }', "fields.pay: needs the key `meaning`"),
        (CITY, "version 2 is not in"),
        (CITY.replace("since = 2", "tolerance = 1"), "only integer, decimal and money"),
    ],
)
def test_a_mistake_is_named(workspace, field, said):
    with pytest.raises(UsageError, match=said):
        schema(workspace, field)


def test_a_field_may_be_added_tuned_and_rolled_back(workspace):
    first = schema(workspace, PAY)
    second = schema(workspace, PAY.replace(" }", ", tolerance = 5, track = false }"), CITY, versions=2)
    assert schema_conflict(first, second) is None and schema_conflict(second, first) is None


@pytest.mark.parametrize(
    ("fields", "settings", "said"),
    [
        ([PAY.replace("money", "text")], {"versions": 2}, "another type"),
        ([PAY.replace("Yearly", "Monthly")], {}, "add a new field with since = 2"),
        ([CITY], {"versions": 2}, "fields.pay was removed"),
        ([PAY, CITY.replace(", since = 2", "")], {"versions": 2}, "give the field since = 2"),
        ([PAY], {"table": "posts"}, "Keep both names"),
    ],
)
def test_a_breach_says_what_to_do_instead(workspace, fields, settings, said):
    assert said in schema_conflict(schema(workspace, PAY), schema(workspace, *fields, **settings))
