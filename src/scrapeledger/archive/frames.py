"""The compression layer of a WARC file: reading and writing gzip members and zstd frames."""

import os
import re
import zlib
from collections.abc import Generator, Iterable, Iterator
from enum import Enum
from pathlib import Path
from typing import BinaryIO

import zstandard

from scrapeledger.archive.model import BrokenError

CHUNK = 1 << 17
DICTIONARY_MAGIC = b"\x5d\x2a\x4d\x18"
ZSTD_LEVEL = 3
_GZIP_LEVEL = 6
_MAX_DICTIONARY = 1 << 25
_AT_ONCE = 1 << 22
_SKIPPABLE = b"\x2a\x4d\x18"

_Frame = Generator[bytes, None, int]
"""Yields a frame's content, and returns the offset at which the frame ends."""


class Packing(Enum):
    """How a file is compressed. Each value is how a record starts in such a file."""

    PLAIN = b"WARC/"
    GZIP = b"\x1f\x8b\x08"
    ZSTD = b"\x28\xb5\x2f\xfd"


class CorruptError(BrokenError):
    """Decompression failed, so the earlier output of this frame cannot be trusted either."""


class Unpacker:
    """Reads a file's decompressed bytes from any frame on, in bounded memory. Several may share a file."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.file = file
        self.size = file.seek(0, os.SEEK_END)
        self.packing = _packing_of(self.raw(0, 16), name)
        self.dictionary = self._read_dictionary()
        self._zstd = zstandard.ZstdDecompressor(dict_data=self.dictionary)
        self.frames_passed = 0
        self.seek(0)

    def raw(self, offset: int, size: int) -> bytes:
        """Bytes of the file as it is stored."""
        self.file.seek(offset)
        data = self.file.read(size)
        if len(data) < size:  # A zip's directory or a stub can promise more than there is.
            self.size = min(self.size, offset + len(data))
        return data

    def seek(self, offset: int) -> None:
        """Go to the frame that starts at `offset`. `advance` enters it."""
        self.frame_offset = self.next_frame = offset
        self.has_zstd_checksum = False
        self._frame: _Frame | None = None
        self._buffer = memoryview(b"")  # A view, so that taking a header does not copy the page behind it.
        self._taken = 0

    @property
    def offset(self) -> int | None:
        """Where to seek in order to get the next byte again. None in the middle of a compressed frame."""
        if self.packing is Packing.PLAIN:
            return self.frame_offset + self._taken
        return None if self._taken else self.frame_offset

    @property
    def is_between_frames(self) -> bool:
        return self._frame is None and not self._buffer

    def peek(self, size: int) -> bytes:
        """The next bytes of this frame; fewer only at its end."""
        while len(self._buffer) < size and self._fill():
            pass
        return bytes(self._buffer[:size])

    def advance(self) -> bool:
        """Move on to the next frame if this one is used up. False at the end of the file."""
        while not self.peek(1):
            if self.next_frame >= self.size:
                return False
            self.seek(self.next_frame)
            frames = {Packing.PLAIN: self._plain, Packing.GZIP: self._gzip_member, Packing.ZSTD: self._zstd_frame}
            self._frame = frames[self.packing](self.frame_offset)
        return True

    def take(self, size: int) -> bytes:
        """Up to `size` of the bytes that are already unpacked."""
        taken, self._buffer = self._buffer[:size], self._buffer[size:]
        self._taken += len(taken)
        return bytes(taken)

    def chunks(self, size: int) -> Iterator[bytes]:
        """Exactly `size` bytes. A record may span frames, but never one that starts another record."""
        while size:
            if not self.peek(1) and (not self.advance() or self.peek(7) == b"WARC/1."):
                raise BrokenError("the record is cut short")
            chunk = self.take(size)
            size -= len(chunk)
            yield chunk

    def chunks_at(self, offset: int, size: int) -> Iterator[bytes]:
        """Exactly `size` bytes from the frame that starts at `offset`."""
        self.seek(offset)
        self.advance()
        return self.chunks(size)

    def skip_to(self, marker: bytes) -> bool:
        """Drop bytes up to the next `marker` in this frame."""
        while not (found := re.search(re.escape(marker), self._buffer)):
            self.take(max(0, len(self._buffer) - len(marker)))
            if not self._fill():
                return False
        self.take(found.start())
        return True

    def find(self, marker: bytes, start: int) -> int:
        """The offset of the next `marker` in the file as stored, else the file's size."""
        while start < self.size:
            if (found := self.raw(start, CHUNK + len(marker)).find(marker)) >= 0:
                return start + found
            start += CHUNK
        return self.size

    def _fill(self) -> bool:
        if self._frame is None:
            return False
        try:
            more = next(self._frame)
            self._buffer = memoryview(bytes(self._buffer) + more)
        except StopIteration as end:
            self._frame = None
            if end.value is None:  # The frame had already failed.
                self.next_frame = self.size
            else:
                self.next_frame = end.value
                self.frames_passed += 1
            return False
        except (zlib.error, zstandard.ZstdError) as error:
            raise CorruptError(f"its compressed data is corrupt ({error})") from error
        return True

    def _plain(self, offset: int) -> _Frame:
        while data := self.raw(offset, CHUNK // 4):
            offset += len(data)
            yield data
        return offset

    def _gzip_member(self, offset: int) -> _Frame:
        inflater = zlib.decompressobj(wbits=31)
        while not inflater.eof:
            data = inflater.unconsumed_tail
            if not data:
                data = self.raw(offset, CHUNK // 8)
                offset += len(data)
            content = inflater.decompress(data, CHUNK)
            if not (data or content or inflater.eof):
                raise BrokenError("the file is cut short")
            yield content
        return offset - len(inflater.unused_data)

    def _zstd_frame(self, offset: int) -> _Frame:
        """Decompress a block at a time, since the library does not limit how much one call returns."""
        start = self.raw(offset, 18)
        if start[1:4] == _SKIPPABLE and start[0] >> 4 == 5:
            end = offset + 8 + int.from_bytes(start[4:8], "little")
            if end > self.size:
                raise BrokenError("the file is cut short")
            return end
        frame = zstandard.get_frame_parameters(start)
        head_size = zstandard.frame_header_size(start)
        self.has_zstd_checksum = frame.has_checksum
        # A page-sized frame is a third faster in one call. If that fails, recover as many blocks as possible.
        if 0 < frame.content_size <= _AT_ONCE and (whole := self._at_once(offset, head_size)):
            yield whole[0]
            return whole[1]
        decoder = self._zstd.decompressobj()
        decoder.decompress(start[:head_size])
        offset += head_size
        for end in self._block_ends(offset):
            yield decoder.decompress(self.raw(offset, end - offset))
            offset = end
        return offset

    def _at_once(self, offset: int, head_size: int) -> tuple[bytes, int] | None:
        """The frame's content and end."""
        try:
            for end in self._block_ends(offset + head_size):
                if end - offset > _AT_ONCE:
                    return None
            return self._zstd.decompress(self.raw(offset, end - offset)), end
        except (BrokenError, zstandard.ZstdError):
            return None

    def _block_ends(self, offset: int) -> Iterator[int]:
        is_last = False
        while not is_last:
            block = int.from_bytes(self.raw(offset, 3), "little")
            is_last = bool(block & 1)
            repeats_one_byte = block & 6 == 2
            offset += 3 + (1 if repeats_one_byte else block >> 3)
            if is_last and self.has_zstd_checksum:
                offset += 4
            if offset > self.size:
                raise BrokenError("the file is cut short")
            yield offset

    def _read_dictionary(self) -> zstandard.ZstdCompressionDict | None:
        start = self.raw(0, 8)
        if not start.startswith(DICTIONARY_MAGIC):
            return None
        data = self.raw(8, min(int.from_bytes(start[4:], "little"), _MAX_DICTIONARY))
        try:
            if data.startswith(Packing.ZSTD.value):
                data = zstandard.ZstdDecompressor().stream_reader(data).read(_MAX_DICTIONARY)
            dictionary = zstandard.ZstdCompressionDict(data)
            zstandard.ZstdDecompressor(dict_data=dictionary).decompressobj()
        except zstandard.ZstdError:
            return None  # Each frame that needs it is then reported as damaged.
        return dictionary


def _packing_of(start: bytes, name: str) -> Packing:
    """Detect the compression from the first bytes, or from the name if those are damaged."""
    if start.startswith((Packing.PLAIN.value, b"filedesc:")):
        return Packing.PLAIN
    if start.startswith(Packing.GZIP.value):
        return Packing.GZIP
    if start.startswith(Packing.ZSTD.value) or start[1:4] == _SKIPPABLE:
        return Packing.ZSTD
    suffix = name.lower().removesuffix(".open").rpartition(".")[2]
    return {"gz": Packing.GZIP, "zst": Packing.ZSTD, "zstd": Packing.ZSTD}.get(suffix, Packing.PLAIN)


class Packer:
    """Appends to a file, one frame per record. It buffers nothing, so a killed process loses no written record."""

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
        """Write bytes as they are."""
        while data:
            written = os.pwrite(self._file.fileno(), data, self.end)
            self.end += written
            data = data[written:]

    def packed_size(self, content: bytes) -> int:
        """How many bytes `content` would take in a frame of its own."""
        return sum(map(len, self._compress([content], len(content))))

    def cut(self, end: int) -> None:
        """Drop all that follows `end`."""
        self.end = end
        self._file.truncate(end)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _compress(self, parts: Iterable[bytes], size: int) -> Iterator[bytes]:
        is_zstd = self.packing is Packing.ZSTD
        if size <= 8 * CHUNK:
            content = b"".join(parts)
            yield self._zstd.compress(content) if is_zstd else zlib.compress(content, _GZIP_LEVEL, wbits=31)
            return
        stream = self._zstd.compressobj(size) if is_zstd else zlib.compressobj(_GZIP_LEVEL, wbits=31)
        yield from map(stream.compress, parts)
        yield stream.flush()
