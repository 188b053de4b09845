import gzip
import io

import pytest
from warcio.archiveiterator import ArchiveIterator

from scrapeledger.archive.model import UnreadableCaptureError

from support.archives import crawl, listed, reader_of, record, response, shop_pages
from support.folders import write


def bundle(workspace, path, number):
    with reader_of(workspace) as reader:
        data = reader.records(listed(workspace, path)[1][number])
    records = ArchiveIterator(io.BytesIO(data), check_digests="raise")
    return [(one.rec_type, one.content_stream().read()) for one in records]


def test_a_revisits_bundle_holds_its_original_and_its_request(workspace):
    pages = shop_pages(3)
    crawl(workspace, pages)
    found = bundle(workspace, crawl(workspace, pages, 1), 1)
    assert found == [("response", pages["/p/1"]), ("revisit", b""), ("request", b"")]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_bundle_holds_a_request_that_came_first(workspace, pack):
    records = [
        part
        for name in (b"a", b"b", b"c")
        for part in (
            record("request", "/api", b"POST / HTTP/1.1\r\n\r\n" + name, Record_ID=f"<urn:x:{name.decode()}>"),
            response("/api", name.upper(), Concurrent_To=f"<urn:x:{name.decode()}>"),
        )
    ]
    path = write(workspace, "a.warc", pack(b"".join(records)))
    assert bundle(workspace, path, 1) == [("response", b"B"), ("request", b"b")]


def test_a_missing_original_may_have_been_pruned(workspace):
    first, second = (crawl(workspace, shop_pages(1), day) for day in (0, 1))
    first.unlink()
    with reader_of(workspace) as reader, pytest.raises(UnreadableCaptureError, match=f"{first.name}.*pruned"):
        reader.read(listed(workspace, second)[1][0])


def test_a_body_past_the_limit_fails_alone(workspace):
    path = write(workspace, "a.warc.gz", gzip.compress(b"".join(response("/", bytes(size)) for size in (1, 10**6, 2))))
    _, large, small = listed(workspace, path)[1]
    with reader_of(workspace, 1000) as reader:
        with pytest.raises(UnreadableCaptureError, match="body_mb"):
            reader.read(large)
        assert reader.read(small).body == bytes(2)


def test_a_file_edited_after_it_was_listed_is_refused(workspace):
    path = write(workspace, "a.warc", response("/", b"$149"))
    (capture,) = listed(workspace, path)[1]
    path.write_bytes(path.read_bytes().replace(b"$149", b"$148"))
    with reader_of(workspace) as reader, pytest.raises(UnreadableCaptureError, match="has changed"):
        reader.read(capture)
