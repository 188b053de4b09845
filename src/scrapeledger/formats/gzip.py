"""Gzip data, known by its first bytes since names and content types are often wrong."""

import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

_MAGIC = b"\x1f\x8b"
_CHUNK = 1 << 18


class GzipError(ValueError):
    """Gzip data is cut short or corrupt."""


def is_gzip(start: bytes) -> bool:
    return start.startswith(_MAGIC)


def gunzip_chunks(file: IO[bytes], *, allow_stray_end: bool = False) -> Iterator[bytes]:
    """The content of every member, in chunks of bounded size. Raises GzipError.

    Browsers pass over stray bytes after a compressed response. In a file they may be a damaged member.
    """
    data = file.read(_CHUNK)
    while True:
        member = zlib.decompressobj(wbits=31)
        while not member.eof:
            data = data or file.read(_CHUNK)
            try:
                chunk = member.decompress(data, _CHUNK)
            except zlib.error:
                raise GzipError("its gzip data is corrupt") from None
            if chunk:
                yield chunk
            elif not data:
                raise GzipError("its gzip data is cut short")
            data = member.unconsumed_tail
        data = _after_padding(member.unused_data, file)
        if not data or (allow_stray_end and not is_gzip(data)):
            return


def gunzip(data: bytes, most_bytes: int) -> bytes:
    """The content of gzip data; other data as it is. It stops once past `most_bytes`, so check the length."""
    if not is_gzip(data):
        return data
    content = io.BytesIO()
    for chunk in gunzip_chunks(io.BytesIO(data)):
        content.write(chunk)
        if content.tell() > most_bytes:
            break
    return content.getvalue()


def open_unpacked(path: Path) -> IO[bytes]:
    """The content of a gzip file, as a stream; any other file as it is."""
    file = path.open("rb")
    if is_gzip(file.peek(len(_MAGIC))):
        return io.BufferedReader(_Unpacked(file), _CHUNK)
    return file


def _after_padding(data: bytes, file: IO[bytes]) -> bytes:
    """The data after a member and its zero padding, read far enough to tell whether another member starts."""
    data = data.lstrip(b"\0")
    while len(data) < len(_MAGIC) and (more := file.read(_CHUNK)):
        data = (data + more).lstrip(b"\0")
    return data


class _Unpacked(io.RawIOBase):
    """`gunzip_chunks` as a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._chunks = gunzip_chunks(file)
        self._rest = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._rest or next(self._chunks, b"")
        size = min(len(chunk), len(buffer))
        buffer[:size] = chunk[:size]
        self._rest = chunk[size:]
        return size

    def close(self) -> None:
        self._file.close()
        super().close()
