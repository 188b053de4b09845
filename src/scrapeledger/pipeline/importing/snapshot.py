"""What every kind of snapshot file has in common: named columns, and rows that come a chunk at a time."""

import gzip
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol, TextIO, cast

from w3lib.encoding import html_to_unicode

CHUNK_ROWS = 20_000
_SAMPLE_BYTES = 4 << 20


class Chunk(NamedTuple):
    lines: Sequence[int]
    """Where each row is in the file, for messages."""
    cells: dict[str, Sequence[Any]]


class Snapshot(Protocol):
    columns: list[str]
    line_word: str

    def chunks(self, columns: set[str]) -> Iterator[Chunk]: ...


def folded(name: str) -> str:
    """Equal for `price_cents`, `Price Cents` and `priceCents`."""
    return re.sub(r"[\W_]", "", name).casefold() or name


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path) if is_gzip else path.open("rb"))


def open_text(path: Path) -> TextIO:
    """A file may be larger than memory, so its first lines name the encoding."""
    with open_bytes(path) as file:
        encoding = html_to_unicode(None, file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES))[0]
    text = io.TextIOWrapper(open_bytes(path), encoding, newline="")
    if text.read(1) != "\ufeff":
        text.seek(0)
    return text
