"""Appending records to a file, one compressed frame each."""

import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import zstandard

from scrapeledger.archive.unpack import CHUNK, Packing

ZSTD_LEVEL = 3
GZIP_LEVEL = 6


class Packer:
    """Nothing is buffered between calls, so a killed process loses no record that it has written."""

    def __init__(
        self, path: Path, packing: Packing, dictionary: zstandard.ZstdCompressionDict | None = None, end: int = 0
    ) -> None:
        self.packing, self.dictionary, self.end = packing, dictionary, end
        self._zstd = zstandard.ZstdCompressor(ZSTD_LEVEL, dictionary, write_checksum=True)
        self._file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0)
        self.cut(end)

    def append(self, parts: Iterable[bytes], size: int) -> int:
        """Write one frame of `size` bytes of content, and return its offset."""
        offset = self.end
        for data in self._compress(parts, size):
            self.append_raw(data)
        return offset

    def append_raw(self, data: bytes) -> None:
        while data:
            written = os.pwrite(self._file.fileno(), data, self.end)
            self.end += written
            data = data[written:]

    def cut(self, end: int) -> None:
        self.end = end
        self._file.truncate(end)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _compress(self, parts: Iterable[bytes], size: int) -> Iterator[bytes]:
        if size <= 8 * CHUNK:
            content = b"".join(parts)
            is_zstd = self.packing is Packing.ZSTD
            yield self._zstd.compress(content) if is_zstd else zlib.compress(content, GZIP_LEVEL, wbits=31)
            return
        stream = (
            self._zstd.compressobj(size) if self.packing is Packing.ZSTD else zlib.compressobj(GZIP_LEVEL, wbits=31)
        )
        yield from map(stream.compress, parts)
        yield stream.flush()
