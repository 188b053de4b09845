"""Plain text, in the encodings that editors and spreadsheets save: UTF-8, UTF-16 with a BOM, and Windows-1252."""

import io
import logging
import re
import unicodedata
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from scrapeledger.formats.gzip import open_unpacked

if TYPE_CHECKING:
    from bs4.dammit import UnicodeDammit

BOM = "\ufeff"

_BLOCK = 1 << 20
_NOT_ASCII = bytes(range(128, 256))
_MARKUP_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*<")

# Soft hyphens, zero-width spaces, word joiners and marks of direction. Joiners shape emoji and some scripts, so they
# go only where they can shape nothing: beside a Latin letter, a digit, a space or an end.
_UNSEEN = re.compile(
    "[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff]"
    "|(?<![^\0-\u024f])[\u200c\u200d]+|[\u200c\u200d]+(?![^\0-\u024f])"
)
_SPACES = re.compile("[\t \u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]+")

# The library logs a warning for empty input, which Python would print.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def decode_text(data: bytes) -> str:
    """The text, without its BOM. Nothing that it says about its own encoding counts, as it would in HTML."""
    return _decoded(data).unicode_markup or ""


def one_form(text: str) -> str:
    """The text without the differences that nobody can see: hidden characters, kinds of space, spellings of accents."""
    if text.isascii() and "  " not in text and "\t" not in text:
        return text
    return unicodedata.normalize("NFC", _SPACES.sub(" ", _UNSEEN.sub("", text)))


def is_markup(data: bytes) -> bool:
    """Whether this starts as HTML and XML do. They may name their own encoding, and so are not plain text."""
    return _MARKUP_START.match(data) is not None


class TextFile:
    """A text file that may be gzipped, and larger than memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._encoding = _decoded(_sample(path)).original_encoding

    def open(self) -> TextIO:
        """The text from its start, with line ends as they are. Reading raises ValueError where it is damaged."""
        with self._open() as text:
            has_bom = text.read(1) == BOM
        text = self._open()
        if has_bom:
            text.read(1)
        return text

    def _open(self) -> TextIO:
        return io.TextIOWrapper(open_unpacked(self._path), self._encoding, newline="")


def _decoded(data: bytes) -> "UnicodeDammit":
    from bs4.dammit import UnicodeDammit  # Slow to load.

    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])


def _sample(path: Path) -> bytes:
    """The first block that is not all ASCII and the next, since ASCII fits any encoding."""
    with open_unpacked(path) as file:
        blocks = iter(partial(file.read, _BLOCK), b"")
        block = next((block for block in blocks if not block.isascii()), b"")
        block += file.read(_BLOCK)
        if not file.read(1):
            return block
    # The sample may end inside a character. The padding keeps the units of UTF-16 whole.
    return block.rstrip(_NOT_ASCII).ljust(len(block), b"\0")
