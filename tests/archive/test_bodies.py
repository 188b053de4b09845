import gzip
import zlib

import pyarrow as pa
import pytest

from scrapeledger.archive.bodies import decode_body
from scrapeledger.archive.model import BrokenError, TooLargeError

PAGE = "<p>Crème, 149 €</p>".encode() * 50
ENCODERS = [
    ("gzip", gzip.compress),
    ("X-Gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("br", lambda data: pa.compress(data, "brotli", asbytes=True)),
    ("zstd", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ("deflate, gzip", lambda data: gzip.compress(zlib.compress(data))),
]
CHUNKED = [("Transfer-Encoding", "Chunked")]


def chunked(data):
    return b"5;x=1\r\n%s\r\n%X\r\n%s\r\n0\r\nTrailer: 1\r\n\r\n" % (data[:5], len(data) - 5, data[5:])


@pytest.mark.parametrize(("coding", "encode"), ENCODERS)
def test_each_coding(coding, encode):
    headers = [("content-encoding", coding)]
    assert decode_body(encode(PAGE), headers, 10**6) == PAGE
    assert decode_body(chunked(encode(PAGE)), headers + CHUNKED, 10**6) == PAGE
    assert decode_body(PAGE, headers + CHUNKED, 10**6) == PAGE  # Stored decoded, under the old headers.
    with pytest.raises(BrokenError):
        decode_body(encode(PAGE)[:-6], headers, 10**6)
    with pytest.raises(TooLargeError):
        decode_body(encode(bytes(3 * 10**6)), headers, 10**6)


@pytest.mark.parametrize("body", [b"123\n456\n", b"2\r\nnot a chunk\r\n", b"0\r\n1\r\n"])
def test_a_body_that_only_starts_like_a_chunk_is_kept(body):
    assert decode_body(body, CHUNKED, 100) == body


@pytest.mark.parametrize("size", [10, 14, 100])
def test_a_cut_chunked_body_is_refused(size):
    with pytest.raises(BrokenError):
        decode_body(chunked(PAGE)[:size], CHUNKED, 10**6)


def test_a_body_shorter_than_its_content_length_is_refused():
    with pytest.raises(BrokenError, match="3 of 7 bytes"):
        decode_body(b"$14", [("Content-Length", "7")], 100)
