import gzip
import hashlib
import random
import resource
import tracemalloc

import pytest
import zstandard
from fastwarc.warc import ArchiveIterator as FastIterator
from warcio.archiveiterator import ArchiveIterator

from scrapeledger.archive import writer as writing
from scrapeledger.archive.model import Role, UnreadableCaptureError
from scrapeledger.archive.recovery import seal_abandoned
from scrapeledger.archive.runs import find_runs
from scrapeledger.archive.writer import ArchiveWriter
from scrapeledger.errors import Error

from support.archives import SHOP, bodies, crawl, exchange, listed, note, reader_of, shop_page, shop_pages, start
from support.folders import on_day

both_packings = pytest.mark.parametrize("compression", ["zstd", "gzip"])
TAGGED = [(b"ETag", b'"1"')]


def records_in(path):
    return [(dict(one.headers.items()), one.reader.read()) for one in FastIterator(str(path), parse_http=False)]


def types_in(path):
    return [head["WARC-Type"] for head, _ in records_in(path)]


@both_packings
def test_pages_read_back_across_several_indexes(workspace, compression, monkeypatch):
    monkeypatch.setattr(writing, "PAGES_PER_INDEX", 10)
    pages = shop_pages(25)
    path = crawl(workspace, pages, compression=compression)
    run, _ = listed(workspace, path)
    assert bodies(workspace, path) == pages
    assert (run.is_native, run.stopped, run.damage, run.started_at) == (True, None, [], on_day(0))
    assert path.name.startswith(run.id + ".warc.")


def test_fastwarc_finds_each_capture_at_its_pointer(workspace):
    path = crawl(workspace, shop_pages(12))
    heads = {one.stream_pos: dict(one.headers.items()) for one in FastIterator(str(path), parse_http=False)}
    captures = listed(workspace, path)[1]
    assert len(captures) == 12
    for capture in captures:
        head = heads[capture.at.offset]
        assert head["WARC-Record-ID"] == f"<{capture.capture_id}>"
        assert head["WARC-Payload-Digest"] == capture.payload_digest
        assert zstandard.get_frame_parameters(path.read_bytes()[capture.at.offset :]).has_checksum


def test_warcio_verifies_our_digests(workspace):
    with crawl(workspace, shop_pages(2), compression="gzip").open("rb") as file:
        verdicts = [
            one.content_stream().read() and one.digest_checker.passed
            for one in ArchiveIterator(file, check_digests=True)
            if one.rec_type == "response"
        ]
    assert verdicts == [True, True]


def test_the_dictionary_stores_a_shared_template_once(workspace):
    assert crawl(workspace, shop_pages(20)).stat().st_size < 2 * len(gzip.compress(shop_page(0))) + 20 * 600


def test_a_crawl_that_would_grow_gets_no_dictionary(workspace):
    assert crawl(workspace, {"/": b"<p>hi</p>"}).read_bytes().startswith(b"\x28\xb5\x2f\xfd")


def test_fastwarc_reads_a_dictionary_made_from_huge_pages(workspace):
    template = random.Random(1).randbytes(700_000).hex().encode()
    path = crawl(workspace, {f"/{number}": template + b"%d" % number for number in range(3)})
    assert path.read_bytes().startswith(b"\x5d\x2a\x4d\x18") and types_in(path).count("response") == 3


def test_hops_retries_and_robots_are_kept_but_are_not_pages(workspace):
    writer = start(workspace)
    writer.write(exchange("/robots.txt"), note("/robots.txt", Role.ROBOTS))
    writer.write(exchange("/old", status=301), None)
    writer.write(exchange("/new", status=503), None)
    writer.write(exchange("/new", b"page", day=1), note("/old", Role.LIST, redirects=(SHOP + "/old",), gave_links=True))
    writer.write(exchange("/slow", status=None, failure="timed out"), note("/slow"))
    writer.write(exchange("/cut", b"$14", truncated="disconnect"), note("/cut"))
    path = writer.finish(ended_at=on_day(2), stopped="it reached max_pages")
    run, (page, slow, cut) = listed(workspace, path)
    assert (page.requested_url, page.url, page.redirects) == (SHOP + "/old", SHOP + "/new", (SHOP + "/old",))
    assert (page.role, page.gave_links, slow.status, slow.failure) == (Role.LIST, True, None, "timed out")
    assert (run.stopped, run.ended_at, types_in(path).count("response")) == ("it reached max_pages", on_day(1), 5)
    with reader_of(workspace) as reader:
        assert [reader.locate(one.at) for one in (page, slow, cut)] == [page, slow, cut]
        with pytest.raises(UnreadableCaptureError, match="cut short"):
            reader.read(cut)


def test_outdated_headers_are_renamed_and_others_stay_as_sent(workspace):
    sent = [(b"Content-Encoding", b"br"), (b"content-length", b"2"), (b"X-Place", b"caf\xe9")]
    block = records_in(crawl(workspace, {"/": b"plain"}, headers=sent))[1][1]
    assert block.endswith(
        b"X-Crawler-Content-Encoding: br\r\nX-Crawler-content-length: 2\r\nX-Place: caf\xe9\r\n"
        b"Content-Length: 5\r\n\r\nplain"
    )


def test_text_from_a_site_makes_no_header_lines(workspace):
    evil = "x\r\nWARC-Evil: 1\r\n\r\n\udce9"
    writer = start(workspace)
    headers = [(b"Content-Type", b"a\r\nWARC-Evil: 1\r\n\r\n")]
    writer.write(exchange("/" + evil, b"page", reason=evil, ip=evil, headers=headers), note("/" + evil))
    writer.write(exchange("/b", status=None, failure=evil), note("/b", redirects=(evil,)))
    path = writer.finish(ended_at=on_day(0), stopped=evil)
    assert not any("WARC-Evil" in head or b"\nWARC-Evil" in block for head, block in records_in(path))
    assert list(bodies(workspace, path).values()) == [b"page", None]


def test_a_rendered_document_stands_in_for_the_body(workspace):
    writer = start(workspace)
    writer.write(exchange("/", b"<script>", headers=TAGGED, rendered="<p>5 €</p>".encode()), note("/"))
    path = writer.finish(ended_at=on_day(0), stopped=None)
    (capture,) = listed(workspace, path)[1]
    with reader_of(workspace) as reader:
        page = reader.read(capture)
        assert b"<script>" in gzip.decompress(reader.records(capture))
    assert page == (200, [("ETag", '"1"'), ("Content-Type", "text/html; charset=utf-8")], "<p>5 €</p>".encode())
    assert capture.payload_digest == "sha256:" + hashlib.sha256(page.body).hexdigest()
    assert start(workspace, 1).validators("/") == {}


@both_packings
def test_a_large_body_is_never_held_in_memory(workspace, tmp_path, compression):
    with (tmp_path / "body").open("w+b") as body:
        body.truncate(20_000_000)
        tracemalloc.start()
        path = crawl(workspace, {"/feed": body}, compression=compression)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8_000_000 and bodies(workspace, path) == {"/feed": bytes(20_000_000)}


def test_revisits_refer_straight_to_a_full_response_under_30_days_old(workspace):
    pages = shop_pages(2)
    paths = [crawl(workspace, pages, day) for day in (0, 10, 29, 31, 32)]
    needs = [listed(workspace, path)[0].needs() for path in paths]
    first, fourth = workspace.relative(paths[0]), workspace.relative(paths[3])
    assert needs == [set(), {first}, {first}, set(), {fourth}]
    assert all(bodies(workspace, path) == pages for path in paths)
    assert types_in(paths[2]).count("revisit") == 2


def test_a_304_reads_as_the_page_that_it_confirms(workspace):
    crawl(workspace, {"/": b"page"}, headers=TAGGED)
    writer = start(workspace, 1)
    assert writer.validators("/") == {"If-None-Match": '"1"'} and writer.earlier_response("/").body == b"page"
    writer.write(exchange("/", day=1, status=304, headers=[(b"Content-Type", b"text/plain")]), note("/"))
    writer.write(exchange("/moved", day=1, status=304), note("/"))
    path = writer.finish(ended_at=on_day(1), stopped=None)
    confirmed, elsewhere = listed(workspace, path)[1]
    assert (confirmed.status, confirmed.content_type, confirmed.fetched_at) == (200, "text/html", on_day(1))
    assert (elsewhere.status, elsewhere.body_at) == (304, None)
    assert records_in(path)[1][0]["WARC-Profile"].endswith("server-not-modified")
    with reader_of(workspace) as reader:
        assert reader.read(confirmed) == (200, [("Content-Type", "text/html"), ("ETag", '"1"')], b"page")


@pytest.mark.parametrize(("second", "is_used"), [(b"00", False), (b"01", True)])
def test_a_date_from_the_second_of_the_response_is_no_validator(workspace, second, is_used):
    stamp = b"Sun, 01 Mar 2026 06:00:%s GMT"
    crawl(workspace, {"/": b"page"}, headers=[(b"Last-Modified", stamp % b"00"), (b"Date", stamp % second)])
    assert bool(start(workspace, 1).validators("/")) == is_used


@pytest.mark.parametrize("harm", ["delete", "flip"])
def test_a_body_that_cannot_be_read_back_is_stored_again(workspace, harm):
    pages = shop_pages(1)
    first, _ = (crawl(workspace, pages, day, "gzip", TAGGED) for day in (0, 1))
    data = bytearray(first.read_bytes())
    data[len(data) // 2] ^= 1
    first.unlink() if harm == "delete" else first.write_bytes(data)
    assert start(workspace, 2).validators("/p/0") == {}
    third = crawl(workspace, pages, 2)
    assert listed(workspace, third)[0].needs() == set() and bodies(workspace, third) == pages


def test_a_partial_run_does_not_hide_what_earlier_ones_stored(workspace):
    first = crawl(workspace, shop_pages(2))
    start(workspace, 1).finish(ended_at=on_day(1), stopped="the site refused")
    assert listed(workspace, crawl(workspace, shop_pages(2), 2))[0].needs() == {workspace.relative(first)}


@both_packings
def test_a_file_cut_anywhere_seals_with_its_whole_pages(workspace, compression, monkeypatch):
    monkeypatch.setattr(writing, "PAGES_PER_INDEX", 4)
    pages = {f"/{number}": b"<p>page %d</p>" % number * 20 for number in range(6)}
    writer, ends = start(workspace, compression=compression), []
    for path, body in pages.items():
        writer.write(exchange(path, body), note(path, found=b"links"))
        ends.append(writer.path.stat().st_size)
    whole = writer.path.read_bytes()
    writer.abandon()
    for size in [*range(ends[3], len(whole), 97), len(whole)]:
        writer.path.write_bytes(whole[:size])
        (sealed,) = seal_abandoned(workspace, "shop")
        run, kept = listed(workspace, sealed)[0], bodies(workspace, sealed)
        assert kept.items() <= pages.items() and len(kept) >= sum(end <= size for end in ends)
        assert (run.stopped, run.damage) == ("it was interrupted", [])
        sealed.unlink()


def test_pages_are_safe_before_a_dictionary_is_chosen(workspace):
    start(workspace).write(exchange("/", shop_page(0)), note("/"))
    assert find_runs(workspace, "shop") == []
    assert bodies(workspace, *seal_abandoned(workspace, "shop")) == {"/": shop_page(0)}


def test_a_crawl_killed_just_before_its_rename_is_whole(workspace):
    path = crawl(workspace, shop_pages(1))
    path.rename(f"{path}.open")
    assert seal_abandoned(workspace, "shop") == [path] and listed(workspace, path)[0].stopped is None


def test_sealing_drops_an_empty_file_and_leaves_other_crawlers_alone(workspace):
    writer = start(workspace)
    writer.path.write_bytes(b"")
    theirs = writer.path.with_name("heritrix.warc.gz.open")
    theirs.touch()
    assert ArchiveWriter.resume(workspace, "shop") is None
    assert seal_abandoned(workspace, "shop") == [] and list(theirs.parent.iterdir()) == [theirs]


def test_sealing_does_not_hide_damage(workspace):
    writer = start(workspace, compression="gzip")
    for path, body in shop_pages(3).items():
        writer.write(exchange(path, body), note(path))
    data = bytearray(writer.path.read_bytes())
    data[len(data) // 2] ^= 1
    writer.path.write_bytes(data)
    run, captures = listed(workspace, *seal_abandoned(workspace, "shop"))
    assert len(run.damage) == 1 and [one.url for one in captures] == [SHOP + "/p/0", SHOP + "/p/2"]


@both_packings
@pytest.mark.parametrize("done", [3, 11])
def test_a_resumed_crawl_is_one_whole_run(workspace, compression, done):
    pages = list(shop_pages(14).items())
    writer = start(workspace, compression=compression)
    for path, body in pages[:done]:
        writer.write(exchange(path, body), note(path, found=path.encode()))
    writer.abandon()
    with writer.path.open("ab") as file:
        file.write(b"\x28\xb5\x2f")
    writer, notes = ArchiveWriter.resume(workspace, "shop")
    for path, body in pages[done:]:
        writer.write(exchange(path, body), note(path))
    assert [(each.key, each.found) for each in notes] == [(path, path.encode()) for path, _ in pages[:done]]
    final = writer.finish(ended_at=on_day(0), stopped=None)
    run, _ = listed(workspace, final)
    assert (run.stopped, run.damage, bodies(workspace, final)) == (None, [], dict(pages))


def test_a_full_disk_leaves_a_file_that_seals(workspace):
    writer = start(workspace)
    writer.write(exchange("/a", b"kept"), note("/a"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(Error, match="Cannot write"):
            writer.write(exchange("/b", shop_page(1)), note("/b"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(Error, match="Cannot write"):
        writer.finish(ended_at=on_day(0), stopped=None)
    assert bodies(workspace, *seal_abandoned(workspace, "shop")) == {"/a": b"kept"}


def test_validators_from_the_end_of_a_redirect_are_not_offered_for_its_start(workspace):
    writer = start(workspace)
    writer.write(exchange("/new", b"page", headers=TAGGED), note("/old", redirects=(SHOP + "/old",)))
    writer.finish(ended_at=on_day(0), stopped=None)
    assert start(workspace, 1).validators("/old") == {}
    crawl(workspace, {"/old": b"page"}, 1)
    assert start(workspace, 2).validators("/old") == {}
