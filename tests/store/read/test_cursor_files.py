import json

import pytest

from scrapeledger.errors import Error, UsageError
from scrapeledger.store.read.feed import follow_cursor
from scrapeledger.store.read.selection import Selection

from support.folders import on_day, write_source
from support.shop import SOURCE, load, write_day


@pytest.fixture
def shop(workspace):
    write_source(workspace, SOURCE)
    write_day(workspace, 0, {"A": 100})
    load(workspace)
    return workspace


def advance(workspace, **filters):
    path = workspace.root / "client.cursor"
    with follow_cursor(workspace, Selection(**filters), path, 0) as rows:
        rows.read_all()
    return json.loads(path.read_text())


def test_a_rebuilt_store_is_refused(shop):
    advance(shop)
    shop.store.unlink()
    load(shop)
    with pytest.raises(Error, match=r"rebuilt.*Delete it"):
        advance(shop)


def test_a_restored_store_is_refused_even_once_it_has_caught_up(shop):
    backup = shop.store.read_bytes()
    write_day(shop, 1, {"A": 90})
    load(shop)
    advance(shop)
    shop.store.write_bytes(backup)
    for _ in ("behind", "caught up"):
        with pytest.raises(Error, match="restored backup"):
            advance(shop)
        load(shop)


def test_the_filters_stay_those_of_the_first_delivery(shop):
    advance(shop, drops=True, since=on_day(0))
    assert advance(shop, drops=True, since=on_day(5))["filters"]["since"] == f"{on_day(0):%Y-%m-%dT%H:%M:%SZ}"
    with pytest.raises(UsageError, match="made with --drops"):
        advance(shop)
    with pytest.raises(UsageError, match="--until"):
        advance(shop, drops=True, until=on_day(5))


def test_another_file_is_never_taken_for_a_cursor(shop):
    (path := shop.root / "client.cursor").write_text("my notes")
    with pytest.raises(UsageError, match="is not a cursor"):
        advance(shop)
    assert path.read_text() == "my notes"


def test_a_cursor_of_the_first_format_goes_on(shop):
    reached = advance(shop)
    first_format = reached | {"format": 1, "filters": {"source": "shop", "field": "title"}}
    (shop.root / "client.cursor").write_text(json.dumps(first_format))
    with pytest.raises(UsageError, match="--source shop --field title"):
        advance(shop)
    assert advance(shop, sources=frozenset(["shop"]), fields=frozenset(["title"]))["commit"] == reached["commit"]
