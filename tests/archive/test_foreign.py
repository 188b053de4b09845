"""A scan in sections gives exactly what the plain scan gives, whatever the file."""

import gzip
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from scrapeledger.archive import foreign
from scrapeledger.archive.foreign import scan_file

from support.archives import response

PACKINGS = {
    "plain": b"".join,
    "gzip": lambda records: b"".join(gzip.compress(record, 0) for record in records),
    "zstd": lambda records: b"".join(map(zstandard.ZstdCompressor(write_checksum=True).compress, records)),
    "whole gzip": lambda records: gzip.compress(b"".join(records)),
    "gzip, then two records a member": lambda records: b"".join(
        map(gzip.compress, [*records[:20], *map(bytes.__add__, records[20::2], records[21::2])])
    ),
}


@pytest.fixture
def both_scans(workspace, monkeypatch):
    monkeypatch.setattr(foreign, "SECTION_BYTES", 3000)

    def scan(data):
        (workspace.root / "a.warc").write_bytes(data)
        with ThreadPoolExecutor(1) as executor:
            return [list(scan_file(workspace, "a.warc", way)) for way in (executor, None)]

    return scan


def records(dice):
    """Some are longer than a section, and one holds an archive, whose records look like a section's first."""
    found = [response(f"/{n}", dice.randbytes(dice.choice([10, 500, 500, 7000]))) for n in range(30)]
    found[25] = response("/inner.warc.gz", PACKINGS["gzip"](found[:8]))
    return found


@pytest.mark.parametrize("packing", PACKINGS)
def test_sound_and_damaged_files(both_scans, packing):
    dice = random.Random(1)
    data = PACKINGS[packing](records(dice))
    in_sections, plain = both_scans(data)
    assert in_sections == plain
    assert len(plain) >= 30
    for _ in range(10):
        at = dice.randrange(len(data))
        in_sections, plain = both_scans(
            dice.choice([data[:at], data[:at] + bytes(9) + data[at + dice.randrange(20) :]])
        )
        assert in_sections == plain


def test_the_sections_of_a_sound_file_cover_all_of_it(workspace, both_scans):
    data = PACKINGS["gzip"](records(random.Random(2))[:25])
    plain = both_scans(data)[1]
    with ThreadPoolExecutor(1) as executor:
        joined = list(foreign._joined_sections(workspace, "a.warc", len(data), executor))
    assert len(joined) > 3
    assert [record for section in joined for record in section.records] == plain
