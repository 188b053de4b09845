import json
from datetime import timedelta
from decimal import Decimal
from itertools import count

import pyarrow.parquet as pq
import pytest

from scrapeledger.archive.model import Role
from scrapeledger.batch.columns import PAGE_ERROR, arrow_schema
from scrapeledger.extract.stage import ParseCounts, extract_captures
from scrapeledger.workers.cluster import open_executor

from support.folders import on_day, write
from support.site import Answer

FIELDS = '[extract.fields]\nsource_id = { css = "b" }\nprice = { css = "i" }\n'
CARDS = 'items = { css = "p" }\n' + FIELDS


def card(key, price="$1"):
    return f"<p><b>{key}</b><i>{price}</i></p>"


def test_rows_carry_their_stamps(extractor, captures, extract):
    shop = extractor(CARDS)
    (capture,) = captures({"list": card("A") + card("B", "$2 or $3")})
    (first, second), tally = extract(shop, [capture])
    assert extract.table.schema == arrow_schema(shop.source.schema)
    assert {name: value for name, value in first.items() if value is not None} == {
        "outcome": "item",
        "source": "shop",
        "source_id": "A",
        "position": 0,
        "price": 100,
        "requested_url": "https://shop.example/list",
        "url": "https://shop.example/list",
        "redirects": [],
        "fetched_at": on_day(0),
        "parsed_at": on_day(92) - timedelta(hours=6),
        "extractor_version": shop.version,
        "schema_version": 1,
        "capture_id": capture.capture_id,
        "capture_file": capture.at.file,
        "capture_offset": 0,
        "payload_digest": capture.payload_digest,
        "branches": {"source_id": "0", "price": "0"},
        "errors": {},
        "raw": {"price": "$1"},
    }
    assert (second["position"], second["price"], second["raw"]) == (1, None, {"price": "$2 or $3"})
    assert (tally.pages, tally.items, tally.unreadable) == (1, 2, {"price": 1})


def test_awkward_values_reach_arrow(extractor, captures, extract):
    fields = "".join(f'{name} = {{ json = "{name}" }}\n' for name in ("source_id", "text", "score", "data"))
    scores = ["1e19", "0e-50", "0e999", "1.5" + "0" * 50, "1e-999"]
    items = (rf'{{"source_id": 1, "text": "a\u0000\ud800", "score": {score}, "data": ["\udc00"]}}' for score in scores)
    rows, _ = extract(
        extractor(f'items = {{ json = "@" }}\n[extract.fields]\n{fields}'), captures({"": f"[{','.join(items)}]"})
    )
    assert [row["score"] for row in rows] == [10**19, 0, 0, Decimal("1.5"), 0]
    assert (rows[0]["text"], rows[0]["data"]) == ("a\ufffd\ufffd", '["\ufffd"]')


def test_many_pages_come_in_order_with_few_in_flight(workspace, extractor, captures, extract, pool):
    pages = captures({f"p/{number}": card(number) for number in range(200)})
    assert [row["source_id"] for row in extract(extractor(FIELDS), pages)[0]] == list(map(str, range(200)))
    taken = count()
    endless = (pages[next(taken) % 200] for _ in count())
    tables = extract_captures(workspace, extractor(FIELDS), endless, pool, ParseCounts(), parsed_at=on_day(1))
    next(tables)
    tables.close()
    assert next(taken) <= 1000 * pool.width  # Enough is read ahead to see the end of a run coming.


def test_a_task_hands_back_what_follows_a_large_feed(extractor, captures, extract):
    feeds = {f"f/{number}": json.dumps(list(range(20_000)) if number == 40 else [-number]) for number in range(60)}
    rows, tally = extract(
        extractor('items = { json = "@" }\n[extract.fields]\nsource_id = { json = "@" }'), captures(feeds)
    )
    assert [int(row["source_id"]) for row in rows] == [*range(0, -40, -1), *range(20_000), *range(-41, -60, -1)]
    assert tally.pages == 60


def test_a_capture_without_a_believable_date_or_a_response_fails(extractor, captures, extract):
    (capture,) = captures({"p": card("A")})
    changes = [{"fetched_at": None}, {"fetched_at": on_day(93)}, {"status": None, "failure": "timed out"}]
    rows, tally = extract(extractor(FIELDS), [capture._replace(**change) for change in changes])
    assert [(row["outcome"], row["fetched_at"]) for row in rows] == [
        ("failed", None),
        ("failed", None),
        ("failed", on_day(0)),
    ]
    assert (tally.failed, tally.failed_pages, tally.failed_list_count) == (3, 3, 0)
    assert (tally.reasons["timed out"], tally.examples["timed out"]) == (1, capture.url)


def test_match_leaves_pages_out_but_not_the_failure_of_a_list(extractor, captures, extract):
    item, about, down = captures({"p/A": card("A"), "about": card("B"), "list": Answer(status=503)})
    moved = about._replace(requested_url="https://shop.example/p/B")
    lists = [
        about._replace(role=Role.LIST, gave_links=True),
        down._replace(role=Role.LIST),
        down._replace(role=Role.SITEMAP),
    ]
    rows, tally = extract(extractor('match = "/p/"\n' + FIELDS), [item, about, moved, down, *lists])
    assert [row["source_id"] for row in rows] == ["A", "B"]
    assert tally.failed_lists == ["https://shop.example/list: status 503"] * 2
    assert (tally.pages, tally.failed_pages, tally.failed, tally.reasons) == (5, 2, 0, {"status 503": 2})


TROUBLES = {
    "raise KeyError('x')": "sources/shop.py line 5: KeyError: 'x'",
    "sys.exit(3)": "SystemExit: 3",
    "os._exit(3)": "exit status 3",
    "time.sleep(60)": "limits.page_seconds",
    "re.match('(a+)+$', 'a' * 64 + 'b')": "limits.page_seconds",
    "ctypes.string_at(0)": "Segmentation fault",
    "bytearray(600 << 20)": "limits.memory_mb",
}


def test_a_bad_page_fails_alone(workspace, extractor, captures, extract, capfd):
    cases = "".join(f"    if page.text == '{number}':\n        {code}\n" for number, code in enumerate(TROUBLES))
    head = "import ctypes, os, re, sys, time\ndef extract(page):\n    print('chatter'), os.write(1, b'noise')\n"
    write(workspace, "sources/shop.py", f"{head}{cases}    yield {{'source_id': page.text}}\n")
    shop = extractor('python = "shop.py"\n[limits]\npage_seconds = 0.7\nmemory_mb = 500')
    with open_executor(shop.source.limits) as executor:
        rows, tally = extract(shop, captures({f"p/{n}": str(n) for n in range(-40, 20)}), executor)
    assert [row["source_id"] for row in rows] == [None if n in range(len(TROUBLES)) else str(n) for n in range(-40, 20)]
    for row, reason in zip(rows[40:], TROUBLES.values(), strict=False):
        assert reason in row["errors"][PAGE_ERROR]
    assert tally.failed_pages == len(TROUBLES)
    assert capfd.readouterr().out == ""


@pytest.fixture
def keep(extract, tmp_path):
    def keep_last_rows():
        pq.write_table(extract.table, tmp_path / "earlier.parquet", row_group_size=3)
        return tmp_path / "earlier.parquet"

    return keep_last_rows


def by_place(rows):
    return sorted(rows, key=lambda row: (row["requested_url"], row["position"]))


def test_unchanged_pages_are_copied_and_give_the_plain_rows(extractor, captures, extract, keep):
    def run(day, price):
        pages = {f"{n}": card(n) + card(f"{n}b", "?") + card("") for n in range(5)}
        pages |= {"moves": card("M", price), "gone": Answer(status=404), "down": Answer(status=503)}
        found = captures(pages, day, Role.ITEM)
        return [*found, found[0]._replace(requested_url="https://shop.example/old")]

    shop, first, second = extractor(CARDS), run(0, "$1"), run(1, "$2")
    extract(shop, first[:-1])
    earlier = keep()
    (plain, plain_tally), (copied, tally) = extract(shop, second), extract(shop, second, reuse=earlier)
    assert by_place(copied) == by_place(plain)
    assert tally.reused_pages == 7
    assert vars(tally) | {"reused_pages": 0, "totals": None} == vars(plain_tally) | {"totals": None}


def test_a_page_that_the_earlier_run_held_twice_is_copied_once(extractor, captures, extract, keep):
    twice = [
        *captures({"p": card("A") + card("B")}, 0, Role.LIST),
        *captures({"p": card("A") + card("B")}, 1, Role.LIST),
    ]
    extract(extractor(CARDS), twice)
    rows, tally = extract(extractor(CARDS), twice[1:], reuse=keep())
    assert ([row["source_id"] for row in rows], tally.reused_pages) == (["A", "B"], 1)


@pytest.mark.parametrize(
    ("key", "role", "reused"),
    [
        ("url", Role.ITEM, 1),
        ("url", None, 0),
        ("headers['content-type']", Role.ITEM, 0),
        ("fetched_at.year", Role.ITEM, 0),
    ],
)
def test_only_what_is_sure_to_be_the_same_is_reused(workspace, extractor, captures, extract, keep, key, role, reused):
    write(workspace, "sources/shop.py", f"def extract(page):\n    yield {{'source_id': page.{key}}}")
    shop, pages = extractor('python = "shop.py"'), captures({"p": "same"}, 0, role)
    extract(shop, pages)
    assert extract(shop, pages, reuse=keep())[1].reused_pages == reused


def test_a_damaged_earlier_batch_only_means_reading_again(workspace, extractor, captures, extract):
    damaged = write(workspace, "rows/shop/old.parquet", b"PAR1 not really")
    rows, tally = extract(extractor(FIELDS), captures({"p": card("A")}, 0, Role.ITEM), reuse=damaged)
    assert (len(rows), tally.reused_pages) == (1, 0)
