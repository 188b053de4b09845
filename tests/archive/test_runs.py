import base64
import gzip
import hashlib
import io
import zipfile

import pytest
import zstandard

from scrapeledger.archive.runs import find_runs, open_run
from scrapeledger.errors import Error
from scrapeledger.workspace.reporting import Reporter

from support.archives import SHOP, bodies, crawl, listed, reader_of, record, response, shop_page, shop_pages
from support.folders import on_day, write

PAGES = shop_pages(3)
RECORDS = [response(path, body) for path, body in PAGES.items()]


def sha1(data):
    return "sha1:" + base64.b32encode(hashlib.sha1(data).digest()).decode()


def archive(workspace, *records, name="a.warc"):
    return write(workspace, f"captures/shop/{name}", b"".join(records))


def redirect(path, target, day=0):
    return response(path, day=day, status=302, headers=f"Location: {target}")


def zipped(compression):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", compression) as package:
        package.writestr("datapackage.json", "{}")
        package.writestr("archive/1.warc.gz", gzip.compress(RECORDS[0]))
        package.writestr("archive/2.warc", b"".join(RECORDS[1:]))
    return data.getvalue()


def with_dictionary(pack):
    dictionary = zstandard.train_dictionary(4000, [shop_page(0)[at:][:500] for at in range(0, 20000, 100)])
    stored = pack(dictionary.as_bytes())
    frames = map(zstandard.ZstdCompressor(dict_data=dictionary).compress, RECORDS)
    return b"\x5d\x2a\x4d\x18" + len(stored).to_bytes(4, "little") + stored + b"".join(frames)


def arc_records():
    yield b"filedesc://a.arc 0.0.0.0 20260301060000 text/plain 9\n1 0 Test\n\n"
    for path, body in PAGES.items():
        block = b"HTTP/1.0 200 OK\r\n\r\n" + body
        yield f"{SHOP}{path} 192.0.2.1 20260301060000 text/html {len(block)}\n".encode() + block + b"\n"


def in_blocks(data, size):
    return b"".join(gzip.compress(data[at : at + size]) for at in range(0, len(data), size))


LAYOUTS = {
    "plain.warc": b"".join(RECORDS),
    "by record.warc.gz": b"".join(map(gzip.compress, RECORDS)),
    "WHOLE.WARC.GZ": gzip.compress(b"".join(RECORDS)),
    "mixed.warc.gz": gzip.compress(RECORDS[0]) + gzip.compress(b"".join(RECORDS[1:])),
    "blocks.warc.gz": in_blocks(b"".join(RECORDS), 101),
    "mislabelled #1.warc": b"".join(map(gzip.compress, RECORDS)),
    "whole.warc.zst": zstandard.compress(b"".join(RECORDS)),
    "raw dictionary.warc.zst": with_dictionary(bytes),
    "packed dictionary.warc.zst": with_dictionary(zstandard.compress),
    "stored #1.wacz": zipped(zipfile.ZIP_STORED),
    "deflated.wacz": zipped(zipfile.ZIP_DEFLATED),
    "old.arc": b"".join(arc_records()),
    "old.arc.gz": b"".join(map(gzip.compress, arc_records())),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_pages_in_any_order(workspace, name):
    path = archive(workspace, LAYOUTS[name], name=name)
    run, captures = listed(workspace, path)
    assert find_runs(workspace, "shop") == [path] and bodies(workspace, path) == PAGES
    assert (run.is_native, run.damage, run.started_at, run.ended_at) == (False, [], on_day(0), on_day(0))
    with reader_of(workspace) as reader:
        assert [reader.read(one).body for one in reversed(captures)] == [*reversed(PAGES.values())]
        assert [reader.locate(one.at) for one in captures] == captures


def test_runs_are_finished_archives_and_folders_of_them(workspace):
    ours = crawl(workspace, PAGES)
    for name in (".hidden.warc", "b.warc.gz.open", "notes.txt", "empty/notes.txt", "crawl/x/1.warc", "crawl/2.warc"):
        archive(workspace, RECORDS["1" in name], name=name)
    moved = write(workspace, f"captures/shop/older/{ours.name}", ours.read_bytes())
    folder = workspace.captures("shop") / "crawl"
    assert find_runs(workspace, "shop") == [ours, folder, moved]
    assert set(bodies(workspace, folder)) == {"/p/0", "/p/1"}


def test_another_tools_run_is_known_by_its_content(workspace):
    paths = [archive(workspace, RECORDS[name == "c"], name=f"{name}.warc") for name in "abc"]
    one, same, other = (listed(workspace, path)[0].id for path in paths)
    assert one == same != other


@pytest.mark.parametrize("content", [b"", b"<html>", gzip.compress(b"a,b\n"), b"PK\x03\x04junk"])
def test_a_file_that_is_no_archive_is_named(workspace, content):
    with pytest.raises(Error, match=r"a\.warc"):
        listed(workspace, archive(workspace, content))


def test_a_newer_format_is_refused(workspace):
    ours = gzip.decompress(crawl(workspace, PAGES, compression="gzip").read_bytes())
    with pytest.raises(Error, match="format version 99"):
        listed(workspace, archive(workspace, ours.replace(b"Scrape-Format: 3", b"Scrape-Format: 99")))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_our_archive_is_still_ours_when_repacked(workspace, pack):
    path = archive(workspace, pack(gzip.decompress(crawl(workspace, PAGES, compression="gzip").read_bytes())))
    run, _ = listed(workspace, path)
    assert (run.is_native, run.stopped, run.damage, bodies(workspace, path)) == (True, None, [], PAGES)


def test_our_run_finds_its_originals_when_copied_elsewhere(workspace):
    first, second = crawl(workspace, PAGES), crawl(workspace, PAGES, 1)
    copy = write(workspace, "elsewhere/copy.warc.zst", second.read_bytes())
    assert open_run(workspace, copy, Reporter(), "shop").needs() == {workspace.relative(first)}


def test_only_pages_count(workspace):
    path = archive(
        workspace,
        response("/robots.txt", headers="Content-Type: text/plain"),
        response("/logo", headers="Content-Type: image/svg+xml"),
        response("/app", headers="Content-Type: application/x-javascript"),
        response("/favicon.ico", status=404),
        redirect("/style.css", "/lost.css"),
        record("request", "/probe", b"HEAD /probe HTTP/1.1\r\n\r\n"),
        response("/probe"),
        response("/products/hat.js", b"{}", headers="Content-Type: application/json"),
        record("resource", "/saved", b"<p>saved</p>"),
    )
    assert bodies(workspace, path) == {"/products/hat.js": b"{}", "/saved": b"<p>saved</p>"}


def test_redirects_fold_into_one_capture(workspace):
    chains = [
        *(response("/earlier", b"1"), redirect("/late", "/earlier")),
        *(redirect("/a", "b#top"), redirect("/b", "https://shop.example:443/é"), response("/%C3%A9", b"2")),
        *(redirect("/cookie", "/cookie"), response("/cookie", b"3")),
        redirect("/lost", "/nowhere"),
        *(redirect("/x", "/y"), redirect("/y", "/x")),
    ]
    captures = listed(workspace, archive(workspace, *chains))[1]
    assert [(one.requested_url.removeprefix(SHOP), len(one.redirects), not one.failure) for one in captures] == [
        ("/late", 1, True),
        ("/a", 2, True),
        ("/cookie", 1, True),
        ("/lost", 0, False),
        ("/x", 1, False),
    ]


def test_a_retry_replaces_its_first_answer_but_history_stays(workspace):
    answers = [(503, 0), (200, 0), (500, 1), (200, 2)]
    run, captures = listed(workspace, archive(workspace, *(response("/", b"", day, status) for status, day in answers)))
    assert [one.status for one in captures] == [200, 500, 200] and run.ended_at == on_day(2)


@pytest.mark.parametrize("order", [1, -1])
def test_a_post_is_known_by_its_body(workspace, order):
    def post(body, status):
        return [record("request", "/api", b"POST /api HTTP/1.1\r\n\r\n" + body), response("/api", status=status)][
            ::order
        ]

    path = archive(workspace, *post(b"page 1", 500), *post(b"page 2", 503), *post(b"page 2", 200))
    assert [one.status for one in listed(workspace, path)[1]] == [500, 200]


@pytest.mark.parametrize(
    "reference",
    [
        {"Payload_Digest": sha1(b"page")},
        {"Refers_To": "<urn:uuid:1>", "status": 304},
        {"Refers_To_Target_URI": SHOP + "/", "Refers_To_Date": "2026-03-01T06:00:00Z"},
        {"status": 304, "headers": 'ETag: "1"'},
    ],
)
def test_revisits_are_resolved_across_files(workspace, reference):
    original = response("/", b"page", headers='ETag: "1"', Record_ID="<urn:uuid:1>", Payload_Digest=sha1(b"page"))
    archive(workspace, original, response("/", b"other", day=1), name="old/1.warc")
    path = archive(workspace, response("/", day=2, kind="revisit", **reference))
    run, (capture,) = listed(workspace, path)
    assert (capture.status, capture.fetched_at, bodies(workspace, path)) == (200, on_day(2), {"/": b"page"})
    assert run.needs() == {"captures/shop/old/1.warc"}


def test_a_revisit_is_not_matched_by_guesswork(workspace):
    path = archive(workspace, response("/", b"old"), response("/", day=1, kind="revisit", Payload_Digest=sha1(b"new")))
    assert "in no archive" in listed(workspace, path)[1][1].failure


def test_a_wrong_digest_fails_that_page_alone(workspace):
    chunked = b"2\r\nok\r\n0\r\n\r\n"
    path = archive(
        workspace,
        response("/bad", b"$19", Payload_Digest=sha1(b"$14")),
        response("/raw", chunked, headers="Transfer-Encoding: chunked", Payload_Digest=sha1(chunked)),
        response("/spec", chunked, headers="Transfer-Encoding: chunked", Payload_Digest=sha1(b"ok")),
        response("/cut", b"$1", Truncated="length"),
    )
    assert bodies(workspace, path) == {"/bad": None, "/raw": b"ok", "/spec": b"ok", "/cut": None}
    assert [(one.file, one.offset) for one in listed(workspace, path)[0].damage] == [("captures/shop/a.warc", 0)]


def test_an_unreadable_date_is_none(workspace):
    run, (capture,) = listed(workspace, archive(workspace, response("/", Date="yesterday")))
    assert capture.fetched_at is None and run.started_at is None
