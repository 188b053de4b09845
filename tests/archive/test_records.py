import gzip
import hashlib
import random

import pytest
import zstandard

from scrapeledger.archive.check import check_run
from scrapeledger.archive.records import parse_headers
from scrapeledger.errors import Error

from support.archives import bodies, crawl, listed, response
from support.command import cli
from support.folders import write, write_source
from support.shop import SOURCE, product_page


def test_plain_headers():
    head = b"HTTP/1.1 200 OK\r\nETag:  W/1 \r\nLocation: /caf\xc3\xa9?a=b:c\r\nEmpty:\r\n\r\n"
    assert parse_headers(head) == [("ETag", "W/1"), ("Location", "/café?a=b:c"), ("Empty", "")]


PAGES = {f"/{number}": b"<p>%s</p>" % random.Random(number).randbytes(150).hex().encode() * 2 for number in range(9)}
PACKINGS = {
    "warc": bytes,
    "warc.gz": gzip.compress,
    "warc.zst": zstandard.ZstdCompressor(write_checksum=True).compress,
}


def records(digests):
    for path, body in PAGES.items():
        yield response(
            path, body, **{"Payload_Digest": f"sha256:{hashlib.sha256(body).hexdigest()}"} if digests else {}
        )


def harmed(data, dice):
    at = dice.randrange(len(data))
    return dice.choice(
        [
            data[:at],
            data[:at] + bytes([data[at] ^ 1 << dice.randrange(8)]) + data[at + 1 :],
            data[:at] + dice.randbytes(dice.randint(1, 200)) + data[at:],
            data[:at] + data[at + dice.randint(1, 400) :],
            data[:at] + bytes(64) + data[at + 64 :],
        ]
    )


@pytest.mark.parametrize("compression", ["zstd", "gzip"])
def test_any_harm_to_our_archive_is_named(workspace, compression):
    path = crawl(workspace, PAGES, compression=compression)
    whole, run_id, dice = path.read_bytes(), listed(workspace, path)[0].id, random.Random(compression)
    for _ in range(120):
        path.write_bytes(harmed(whole, dice))
        run, _ = listed(workspace, path)
        found = bodies(workspace, path)
        assert all(body in (None, PAGES[page]) for page, body in found.items())
        assert run.id == run_id and (run.damage or found == PAGES)


@pytest.mark.parametrize("layout", ["warc", "warc.gz", "warc.zst", "whole.warc.gz", "whole.warc.zst"])
def test_harm_to_another_tools_archive_gives_no_wrong_body(workspace, layout):
    pack, parts = PACKINGS[layout.removeprefix("whole.")], list(records(digests=layout == "warc"))
    whole = pack(b"".join(parts)) if layout.startswith("whole") else b"".join(map(pack, parts))
    dice, pages_read = random.Random(layout), 0
    for _ in range(120):
        path = write(workspace, f"a.{layout}", harmed(whole, dice))
        try:
            found = bodies(workspace, path)
        except Error:
            continue
        assert set(found.values()) <= {None, *PAGES.values()}
        pages_read += len(found)
    assert pages_read or layout == "whole.warc.zst"  # One block, so all or nothing.


@pytest.mark.parametrize("suffix", PACKINGS)
def test_a_record_cut_anywhere_costs_only_itself(workspace, suffix):
    pack, (before, victim, *after) = PACKINGS[suffix], list(records(digests=False))[:4]
    for size in range(6, len(victim) - 4, 13):
        path = write(workspace, f"a.{suffix}", b"".join(map(pack, [before, victim[:size], *after])))
        assert {page for page, body in bodies(workspace, path).items() if body} == {"/0", "/2", "/3"}, size
        assert [one.offset for one in listed(workspace, path)[0].damage] == [len(pack(before))]


def test_junk_between_records_is_named_once(workspace):
    first, second = map(gzip.compress, list(records(digests=False))[:2])
    path = write(workspace, "a.warc.gz", first + b"junk\x1f\x8b\x08junk" * 20 + second)
    assert bodies(workspace, path) == {page: PAGES[page] for page in ("/0", "/1")}
    assert [one.offset for one in listed(workspace, path)[0].damage] == [len(first)]


def test_a_damaged_page_of_ours_fails_under_its_own_url(workspace):
    path = crawl(workspace, PAGES)
    offset, data = listed(workspace, path)[1][4].at.offset, bytearray(path.read_bytes())
    data[offset + 30] ^= 1
    path.write_bytes(data)
    assert bodies(workspace, path) == PAGES | {"/4": None}
    assert [one.offset for one in check_run(workspace, path).damage] == [offset]


@pytest.mark.parametrize(("old", "new"), [(b"\n", b"\r\n"), (b"\r\n", b"\r\n\r\n"), (b"\r\n", b"\n")])
def test_converted_line_ends_are_named(workspace, old, new):
    write_source(workspace, SOURCE)
    path = workspace.root / "crawl.warc"
    whole = b"".join(response(f"/p/{sku}", product_page(sku, 1).encode()) for sku in "AB")
    path.write_bytes(whole.replace(old, new))
    exits = 3 if new == b"\n" else 1
    assert "line ends" in cli(workspace, "parse", "shop", path, exits=exits).stderr
