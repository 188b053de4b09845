"""Plain text, in the encodings that editors and spreadsheets save: UTF-8, UTF-16 with a BOM, and Windows-1252."""

import io
import logging
import re
import unicodedata
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO

from scrapeledger.formats.gzip import open_unpacked

BOM = "\ufeff"

_BLOCK = 1 << 20
_NOT_TEXT = re.compile(r"\s*%PDF-|GIF8[79]a|\{\\rtf|[^<\n]{0,32}\0|.PNG\r\n")
_NOT_ASCII = bytes(range(128, 256))
_WORD_OF_A_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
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


class StructuredText(str):
    """Text that is written for machines, as in JSON-LD, so that its numbers follow no locale."""

    __slots__ = ()


class Decoded(NamedTuple):
    """Decoded text, with the encoding that it was read in."""

    encoding: str
    text: str
    note: str | None = None
    """A note for the user, if the encoding was guessed."""


def decode(data: bytes, encoding: str | None = None) -> Decoded:
    """The text by its BOM, else as UTF-8 if it is that, else in `encoding` or Windows-1252. Latin-1 takes any bytes.

    Unlike in HTML, an encoding that the text itself declares is ignored.
    """
    from bs4.dammit import UnicodeDammit  # Slow to load.

    # UTF-16 with no BOM can pass for UTF-8.
    first = encoding if encoding and b"\0" in data[:2] else "utf-8"
    read = UnicodeDammit(data, user_encodings=[first, encoding or "windows-1252", "latin-1"])
    found = read.original_encoding or "utf-8"
    is_assumed = found == "latin-1" != encoding or (found == "windows-1252" and not encoding)
    note = f"its encoding is not {encoding or 'UTF-8'}, and was taken to be {found.title()}"
    return Decoded(found, read.unicode_markup or "", note if is_assumed else None)


def decode_text(data: bytes) -> str:
    """The text, without its BOM."""
    return decode(data).text


def check_encoding(name: str) -> None:
    """Raises ValueError, with the remedy, unless this names an encoding."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not an encoding. Name one such as windows-1250 or shift_jis") from None


def is_binary(text: str) -> bool:
    """Whether decoded data is really a binary file, such as a PDF, an image or a workbook."""
    return _NOT_TEXT.match(text) is not None


def one_form(text: str) -> str:
    """The text normalised, so that hidden characters, kinds of space and spellings of accents make no difference."""
    if text.isascii() and "  " not in text and "\t" not in text:
        return text
    return unicodedata.normalize("NFC", _SPACES.sub(" ", _UNSEEN.sub("", text)))


def words_of(name: str) -> str:
    """A name as words in lower case: `wasPrice`, `WAS_PRICE` and `was--price` all give `was price`."""
    return " ".join(_WORD_OF_A_NAME.findall(name)).lower()


def is_markup(data: bytes) -> bool:
    """Whether this starts as HTML and XML do. They may name their own encoding, and so are not plain text."""
    return _MARKUP_START.match(data) is not None


class TextFile:
    """A text file that may be gzipped, and larger than memory."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self._path = path
        self._encoding, _, self.note = decode(_sample(path), encoding)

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


def _sample(path: Path) -> bytes:
    """A sample to detect the encoding from: the first block that is not all ASCII, and the next one."""
    with open_unpacked(path) as file:
        blocks = iter(partial(file.read, _BLOCK), b"")
        block = next((block for block in blocks if not block.isascii()), b"")
        block += file.read(_BLOCK)
        if not file.read(1):
            return block
    # The sample may end inside a character. The padding keeps the units of UTF-16 whole.
    return block.rstrip(_NOT_ASCII).ljust(len(block), b"\0")
