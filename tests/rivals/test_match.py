import csv

import pytest
from msgspec.structs import replace

from scrapeledger import UsageError, Workspace
from scrapeledger.config.schema import Field
from scrapeledger.rivals.likeness import describe, find_candidates
from scrapeledger.sql import connect

from support.batches import SCHEMA, UNREADABLE, day_of, take
from support.command import cli, select
from support.folders import on_day, write, write_source

SHOP = replace(SCHEMA, fields=SCHEMA.fields | {"gtin": Field("text", "Barcode.")})
BARCODE = "4006381333931"


@pytest.mark.parametrize(
    ("ours", "theirs", "is_likely"),
    [
        ("Bruno BX-200 toaster, black", "BRUNO Toaster BX200 (black)", True),
        ("Café Noir beans 1 kg", "Cafe Noir Beans, 1000g", True),
        ("象印 炊飯器 NW-VC10", "象印マホービン 炊飯器 NWVC10", True),
        ("Bruno BX-200 toaster", "Bruno BX-2000 toaster", False),
        ("Bruno toaster, black", "Bruno toaster, red", False),
        ("Café Noir beans 1 kg", "Café Noir beans 500 g", False),
        ("Fizz cola 330 ml", "Fizz cola 6 x 330ml", False),
        ("Fizz cola 330 ml", "Fizz cola 330 ml six-pack", False),
        ("Pear Phone PX1500", "Pear Phone PX1500 case", False),
        ("Pear Phone 15", "Pear Phone 15 Pro", False),
    ],
)
def test_what_is_likely(tmp_path, ours, theirs, is_likely):
    one, other = ([describe(title, None, None, None, None)] for title in (ours, theirs))
    assert any(each.is_likely for each in find_candidates(connect(tmp_path), one, other)) == is_likely


def load(workspace, source, day, items, **settings):
    write(workspace, f"sources/{source}.toml", "")
    items = {key: {"title": key, "currency": "EUR"} | values for key, values in items.items()}
    take(workspace, day_of(day, items, schema=SHOP, **settings), source=source)


def kettle(cents, **more):
    return {"title": "Kettle", "price_cents": cents, "gtin": BARCODE} | more


@pytest.fixture
def api(workspace):
    write_source(workspace, "")
    toaster = {"title": "Bruno BX-200 toaster", "price_cents": 3000}
    load(workspace, "mine", 0, {"M": kettle(4000), "007": toaster})
    load(workspace, "north", 0, {"N": kettle(4500), "5012345678900": toaster})
    return Workspace(workspace.root)


def pairs(api):
    return {(row["source_id"], row["other_source_id"]) for row in api.rivals("mine").to_pylist()}


def answers(workspace):
    text = workspace.matches_file.read_text("utf-8-sig")
    return {row["source_id"]: row["same"] for row in csv.DictReader(text.splitlines(), delimiter=text[6])}


def test_a_barcode_counts_at_once_and_a_likely_match_does_not(api, workspace):
    found = api.match("mine", write=True).to_pylist()
    assert [(row["source_id"], row["likely"], row["certain"]) for row in found] == [
        ("007", True, False),
        ("M", True, True),
    ]
    assert answers(workspace) == {"M": "yes", "007": ""} and pairs(api) == {("M", "N")}


def test_answers_outlast_excel_and_the_next_match(api, workspace):
    lines = [
        "Source;Source ID;Other source;Other source ID;Title;Other title;Same;Notiz",
        "mine;7;north;5,01235E+12;Bruno BX-200 toaster;Bruno BX-200 toaster;WAHR;geprüft",
        "mine;M;north;N;Kettle;Kettle;Nein;",
    ]
    workspace.matches_file.write_bytes("\r\n".join(lines).encode("cp1252"))
    load(workspace, "south", 0, {"=S": kettle(1, title="=1+A1")})
    api.match("mine", write=True)
    assert pairs(api) == {("007", "5012345678900"), ("M", "=S")}
    saved = workspace.matches_file.read_text("utf-8-sig").splitlines()
    assert saved == [*lines, "mine;M;south;'=S;Kettle;'=1+A1;yes"]


def test_answers_that_disagree_are_refused(api, workspace):
    header = "source,source_id,other_source,other_source_id,same\n"
    workspace.matches_file.write_text(f"{header}mine,M,north,N,yes\nmine,M,north,N,no\n")
    with pytest.raises(UsageError, match=r"matches\.csv: line 3 says no"):
        api.rivals("mine")


def test_since_when_a_rival_is_cheaper_follows_both_prices_and_a_repair(api, workspace):
    api.match("mine", write=True)
    for day, cents in enumerate([3900, 4200, 3800, 3600], 1):
        load(workspace, "north", day, {"N": kettle(cents)})
    since = "SELECT cheaper_since, gap_percent FROM product_rivals"
    assert select(workspace, since) == [(on_day(3), -10)]
    load(workspace, "north", 2, {"N": kettle(3950)}, version="v2")
    assert select(workspace, since) == [(on_day(1), -10)]
    load(workspace, "mine", 2, {"M": kettle(3700)})
    assert select(workspace, since)[0][0] == on_day(4)
    assert "37.00 EUR  north" in cli(workspace, "rivals", "mine").stdout
    assert "Where mine stands" in api.report()


@pytest.mark.parametrize(
    ("offer", "left_out"),
    [
        (kettle(100, in_stock=False), "sold out"),
        (kettle(100, currency="GBP"), "other currency"),
        (kettle(UNREADABLE), "stale"),
        (None, "delisted"),
    ],
)
def test_an_offer_that_cannot_be_had_undercuts_nobody(api, workspace, offer, left_out):
    api.match("mine", write=True)
    load(workspace, "north", 1, {"N": kettle(100)})
    load(workspace, "north", 2, {"N": offer} if offer else {"other": {}})
    (row,) = api.rivals("mine").to_pylist()
    assert (row["left_out"], row["cheaper_since"]) == (left_out, None)
