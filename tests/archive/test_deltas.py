import gzip
import hashlib
import io
import random
import shutil

import pytest
from warcio.archiveiterator import ArchiveIterator

from scrapeledger.archive.check import check_run
from scrapeledger.archive.export import export_run
from scrapeledger.archive.history import HistoryWriter
from scrapeledger.archive.model import GitOrigin, Role, UnreadableCaptureError
from scrapeledger.archive.recovery import seal_abandoned
from scrapeledger.archive.revisits import with_losses_failed
from scrapeledger.archive.writer import ArchiveWriter
from scrapeledger.workspace.reporting import Reporter

from support.archives import SHOP, bodies, crawl, exchange, listed, note, reader_of, shop_page, start
from support.docs import blocks, section
from support.folders import on_day


def noise(seed, size):
    return random.Random(seed).randbytes(size // 2).hex().encode()


def pages_on(day, count=3):
    """Each is unlike the others, and has a new token every day."""
    return {f"/{number}": noise(number, 8000) + noise(f"token {day}", 32) for number in range(count)}


def originals_of(workspace, path):
    return {workspace.root / file for file in listed(workspace, path)[0].needs()}


def full_records(warc_gz):
    """The type, HTTP status and body of each record that has a digest, once warcio has found that it matches."""
    found = []
    for record in ArchiveIterator(io.BytesIO(warc_gz), check_digests="raise"):
        body = record.content_stream().read()
        if digest := record.rec_headers["WARC-Payload-Digest"]:
            assert digest == f"sha256:{hashlib.sha256(body).hexdigest()}"
            found.append((record.rec_type, record.http_headers and record.http_headers.get_statuscode(), body))
    return found


def exported(workspace, path):
    output = workspace.root / "copy.warc.gz"
    export_run(workspace, path, output, Reporter())
    return full_records(output.read_bytes())


def test_deltas_lean_on_one_full_body_under_30_days_old(workspace):
    days = (0, 1, 29, 30, 31)
    paths = [crawl(workspace, pages_on(day), day) for day in days]
    assert [originals_of(workspace, path) for path in paths] == [set(), {paths[0]}, {paths[0]}, set(), {paths[3]}]
    assert paths[2].stat().st_size < paths[0].stat().st_size / 4
    paths[1].unlink()
    assert all(bodies(workspace, path) == pages_on(day) for day, path in zip(days, paths, strict=True) if day != 1)


def test_the_documented_recipe_decodes_a_delta(workspace):
    crawl(workspace, pages_on(0, 12))
    path = crawl(workspace, pages_on(1, 12), 1)
    capture = listed(workspace, path)[1][5]
    recipe = {}
    exec(*blocks(section("docs/captures.md", "Deltas"), "python"), recipe)
    assert capture.body_at and recipe["body_at"](path, capture.at.offset) == pages_on(1, 12)["/5"]


def test_long_headers_are_stored_once_a_run(workspace):
    headers = [(b"Content-Security-Policy", noise("policy", 20_000))]
    crawl(workspace, pages_on(0, 10), headers=headers)
    assert crawl(workspace, pages_on(1, 10), 1, headers=headers).stat().st_size < 20_000


def test_a_page_that_goes_back_and_forth_is_always_its_own_body(workspace):
    versions = [pages_on(day, 1) for day in (0, 1, 1, 0, 1)]
    paths = [crawl(workspace, pages, day) for day, pages in enumerate(versions)]
    assert [bodies(workspace, path) for path in paths] == versions
    assert [originals_of(workspace, path) for path in paths[1:]] == [{paths[0]}] * 4


@pytest.mark.parametrize(("changed", "full_on"), [(40, [0]), (6000, [0, 5]), (30_000, [0, 1])])
def test_a_full_body_is_stored_once_the_deltas_have_paid_for_it(workspace, changed, full_on):
    first = noise(0, 32_000)
    later = noise(1, changed) + first[changed:]
    paths = [crawl(workspace, {"/": (later if day else first) + noise(day, 16)}, day) for day in range(9)]
    assert [day for day, path in enumerate(paths) if not originals_of(workspace, path)] == full_on


@pytest.mark.parametrize("size", [130_000, 1_040_000, 20_000_000])
def test_a_delta_reaches_all_of_a_large_original(workspace, size):
    feed = noise(0, size)
    later = noise(1, 400) + feed[40 : size // 2] + noise(2, 400) + feed[size // 2 :]
    crawl(workspace, {"/": feed})
    second = crawl(workspace, {"/": later}, 1)
    assert second.stat().st_size < 10_000 and bodies(workspace, second) == {"/": later}
    with reader_of(workspace, size // 2) as reader, pytest.raises(UnreadableCaptureError, match="over the limit"):
        reader.read(listed(workspace, second)[1][0])


def test_a_body_that_starts_like_a_zstd_dictionary_is_only_content(workspace):
    body = b"\x37\xa4\x30\xec" + noise(0, 8000)
    first = crawl(workspace, {"/": body})
    second = crawl(workspace, {"/": body + b"!"}, 1)
    assert originals_of(workspace, second) == {first} and bodies(workspace, second) == {"/": body + b"!"}


def test_gzip_has_no_deltas_but_serves_as_an_original(workspace):
    paths = [crawl(workspace, pages_on(day), day, packing) for day, packing in enumerate(["zstd", "gzip", "zstd"])]
    assert [body for *_, body in full_records(paths[1].read_bytes())] == list(pages_on(1).values())
    assert originals_of(workspace, paths[2]) == {paths[1]} and bodies(workspace, paths[2]) == pages_on(2)


def test_a_delta_has_its_own_status_and_headers(workspace):
    crawl(workspace, pages_on(0, 1), headers=[(b"Link", b"old"), (b"Content-Length", b"8032")])
    writer = start(workspace, 1)
    body = pages_on(0)["/0"][:7000]
    writer.write(exchange("/new", body, 1, 410), note("/0", redirects=(SHOP + "/0",)))
    (capture,) = listed(workspace, writer.finish(ended_at=on_day(1), stopped=None))[1]
    with reader_of(workspace) as reader:
        assert capture.body_at and reader.read(capture) == (410, [("Content-Type", "text/html")], body)
        assert reader.locate(capture.at) == capture


@pytest.mark.parametrize("compression", ["zstd", "gzip"])
def test_a_304_after_a_delta_confirms_the_delta(workspace, compression):
    crawl(workspace, pages_on(0, 1), headers=[(b"ETag", b'"0"'), (b"Link", b"old")])
    paths = [crawl(workspace, pages_on(1, 1), 1, headers=[(b"ETag", b'"1"'), (b"Link", b"new")])]
    body = pages_on(1)["/0"]
    for day in (2, 3):
        writer = start(workspace, day, compression)
        assert writer.validators("/0") == {"If-None-Match": '"1"'} and writer.earlier_response("/0").body == body
        writer.write(exchange("/0", day=day, status=304, headers=[(b"Age", b"%d" % day)]), note("/0"))
        paths.append(writer.finish(ended_at=on_day(day), stopped=None))
    paths[0].unlink()
    (capture,) = listed(workspace, paths[-1])[1]
    with reader_of(workspace) as reader:
        headers = [("Content-Type", "text/html"), ("ETag", '"1"'), ("Link", "new"), ("Age", "3")]
        assert reader.read(capture) == (200, headers, body)
        assert b"HTTP/1.1 304" in gzip.decompress(reader.records(capture))


def test_a_rendered_page_and_the_response_behind_it_are_both_deltas(workspace):
    paths = []
    for day in (0, 1, 2):
        sent, shown = pages_on(day)["/0"], pages_on(min(day, 1))["/1"]
        writer = start(workspace, day)
        writer.write(exchange("/", sent, day, headers=[(b"Age", b"%d" % day)], rendered=shown), note("/"))
        writer.abandon()
        paths += seal_abandoned(workspace, "shop")
    (capture,) = listed(workspace, paths[2])[1]
    in_full = [("conversion", None, shown), ("response", "200", sent)]
    with reader_of(workspace) as reader:
        assert reader.read(capture) == (200, [("Age", "2"), ("Content-Type", "text/html; charset=utf-8")], shown)
        assert full_records(reader.records(capture)) == exported(workspace, paths[2]) == in_full
    assert paths[2].stat().st_size < 3000 and check_run(workspace, paths[2]).orphans == []


def test_copies_hold_full_bodies_and_nothing_of_the_original(workspace):
    first = crawl(workspace, pages_on(0))
    second = crawl(workspace, pages_on(1), 1)
    in_full = [("response", "200", body) for body in pages_on(1).values()]
    with reader_of(workspace) as reader:
        assert full_records(reader.records(listed(workspace, second)[1][0])) == in_full[:1]
    assert exported(workspace, second) == in_full
    first.unlink()
    assert bodies(workspace, workspace.root / "copy.warc.gz") == pages_on(1)


def test_our_files_read_as_a_folder_give_the_deltas_bodies(workspace):
    folder = workspace.root / "old"
    folder.mkdir()
    for day in (0, 1):
        shutil.copy(crawl(workspace, pages_on(day, 1), day), folder)
    with reader_of(workspace) as reader:
        assert [reader.read(one).body for one in listed(workspace, folder)[1]] == [pages_on(d)["/0"] for d in (0, 1)]


@pytest.mark.parametrize("harm", ["delete", "flip"])
def test_a_lost_original_fails_its_deltas_and_is_not_leant_on_again(workspace, harm):
    first = crawl(workspace, pages_on(0, 1), compression="gzip")
    second = crawl(workspace, pages_on(1, 1), 1)
    data = bytearray(first.read_bytes())
    data[len(data) // 2] ^= 1
    first.unlink() if harm == "delete" else first.write_bytes(data)
    losses = []
    (capture,) = with_losses_failed(workspace, listed(workspace, second)[1], losses.append)
    assert first.name in capture.failure and len(losses) == 1
    assert [one.url for one in check_run(workspace, second).orphans] == [SHOP + "/0"]
    third = crawl(workspace, pages_on(2, 1), 2)
    assert originals_of(workspace, third) == set() and bodies(workspace, third) == pages_on(2, 1)


def test_another_body_in_the_originals_place_is_never_believed(workspace):
    body = pages_on(0)["/0"]
    first = crawl(workspace, {"/": body}, compression="gzip")
    second = crawl(workspace, {"/": body + b"!"}, 1)
    (capture,) = listed(workspace, second)[1]
    other = crawl(workspace, {"/": body[::-1]}, 2, "gzip")
    other_offset = listed(workspace, other)[1][0].at.offset
    first.write_bytes(first.read_bytes()[: capture.body_at.offset] + other.read_bytes()[other_offset:])
    with reader_of(workspace) as reader, pytest.raises(UnreadableCaptureError, match="does not match its digest"):
        reader.read(capture)
    assert check_run(workspace, second).orphans == [capture]


def test_a_resumed_crawl_keeps_its_deltas_and_repeats_one(workspace):
    first = crawl(workspace, pages_on(0), -1)
    writer = start(workspace)
    writer.write(exchange("/0", pages_on(1)["/0"]), note("/0"))
    writer.abandon()
    writer, _ = ArchiveWriter.resume(workspace, "shop")
    writer.repeat(writer.capture_of("/0"), note("/0", Role.LIST))
    captures = listed(workspace, writer.finish(ended_at=on_day(0), stopped=None))[1]
    with reader_of(workspace) as reader:
        assert [reader.read(one).body for one in captures] == [pages_on(1)["/0"]] * 2
    assert {one.body_at.file for one in captures} == {workspace.relative(first)}
    assert len({one.capture_id for one in captures}) == 2


def test_versions_from_git_are_deltas_across_imports(workspace):
    run_ids = [f"2026030{day}T060000Z-0000000000" for day in (1, 2, 3, 4)]
    for known in (0, 2):
        writer = HistoryWriter(workspace, "shop", "a.html", compression="zstd", imported_at=on_day(9))
        for day, run_id in enumerate(run_ids[: known + 2]):
            if day < known:
                writer.skip(run_id)
            else:
                writer.write(run_id, on_day(day), GitOrigin("old", "a.html", "abc"), io.BytesIO(shop_page(day)))
        writer.close()
    paths = sorted(workspace.captures("shop").iterdir())
    assert [originals_of(workspace, path) for path in paths] == [set(), {paths[0]}, {paths[0]}, {paths[0]}]
    with reader_of(workspace) as reader:
        assert reader.read(listed(workspace, paths[3])[1][0]) == (200, [("Content-Type", "text/html")], shop_page(3))
    assert exported(workspace, paths[3]) == [("resource", None, shop_page(3))]
