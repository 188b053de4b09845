import gzip
import io
import random

import pytest

from scrapeledger.formats.gzip import GzipError, gunzip, gunzip_chunks

CONTENT = random.Random(1).randbytes(300_000) + bytes(900_000)
PACKED = gzip.compress(CONTENT)


def test_every_member_is_read():
    assert gunzip(PACKED + b"\0\0" + gzip.compress(b"") + PACKED + b"\0", 10**7) == CONTENT * 2


def test_unpacking_stops_soon_after_the_limit():
    assert 1000 < len(gunzip(gzip.compress(bytes(10**7)), 1000)) < 10**6


@pytest.mark.parametrize("data", [PACKED[:-1], PACKED[:99], PACKED[:-8] + bytes(8), PACKED + PACKED[1:]], ids=range(4))
def test_damage_is_refused(data):
    with pytest.raises(GzipError):
        gunzip(data, 10**7)


def test_stray_bytes_may_follow_a_response():
    assert b"".join(gunzip_chunks(io.BytesIO(PACKED + b"<!-- 3 ms -->"), allow_stray_end=True)) == CONTENT
