import pytest

from scrapeledger.config.schema import Field, Schema
from scrapeledger.formats.differences import differing_passages
from scrapeledger.showing import show_change

SCHEMA = Schema("ad", "ads", 1, {"tags": Field("json", "Tags.")})


def test_each_passage_comes_with_the_words_around_it():
    words = [f"w{number}" for number in range(40)]
    edited = [*words[:5], "new", *words[5:30], *words[31:]]
    assert list(differing_passages(" ".join(words), " ".join(edited), context=1)) == [
        ("…w4 w5…", "…w4 new w5…"),
        ("…w29 w30 w31…", "…w29 w31…"),
    ]


def test_text_with_no_spaces_is_compared_by_its_characters():
    assert list(differing_passages("象印の炊飯器は五合です", "象印の炊飯器は三合です", context=1)) == [
        ("…は五合…", "…は三合…")
    ]


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ('["red","blue"]', '["blue","green",7]', ("removed red", "added green, 7")),
        ('{"a":1,"b":2}', '{"a":1,"b":2,"c":3}', ("removed nothing", "added c: 3")),
        ("[1,2]", "[2,1]", ("[1,2]", "[2,1]")),
    ],
)
def test_a_list_shows_what_was_removed_and_added(old, new, shown):
    assert show_change(SCHEMA, "tags", old, new, (None, None), 80) == shown


def test_edits_all_over_a_text_come_in_short_passages():
    old, new = (" ".join(f"Pot {n} has {n + more} reviews" for n in range(100, 140)) for more in (500, 600))
    passages = list(differing_passages(old, new, context=3))
    assert passages[0] == (
        "Pot 100 has 600 reviews Pot 101 has 601 reviews Pot 102…",
        "Pot 100 has 700 reviews Pot 101 has 701 reviews Pot 102…",
    )
    assert len(passages) == 20
