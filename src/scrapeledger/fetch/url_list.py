"""A list of URLs, as people save it from an editor or a spreadsheet."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from scrapeledger.workspace.errors import UsageError
from scrapeledger.workspace.files import read_text

_URL = re.compile(r"https?://|\$\{\w+\}", re.IGNORECASE)
_BROKEN_URL = re.compile(r"://|\bhttps?[:/]|^www\.|^[\w-]+(\.[\w-]+)*\.[a-z]{2,}(:\d+)?/", re.IGNORECASE)
_BARE_HOST = re.compile(r"[\w-]+(\.[\w-]+)*\.[a-z]{2,}|/\S+", re.IGNORECASE)
_URL_TITLE = re.compile(r"((product|page|item)[ _-]?)?(urls?|links?|address)", re.IGNORECASE)
_HYPERLINK = re.compile(r'=HYPERLINK\("([^"]+)".*', re.IGNORECASE)
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"{\\rtf")
_DELIMITERS = "\t;,|"

Row = tuple[int, list[str]]


def read_url_list(path: Path) -> Iterator[tuple[int, str]]:
    """Each URL with its line number. Title rows, comments and other columns are passed over."""
    text = read_text(path)
    with path.open("rb") as file:
        if file.read(8).startswith(_WORKBOOK_MARKS):
            raise UsageError(f"{path}: this is a workbook or a document, not text. Save it as CSV, and name that file.")
    lines = re.split(r"\r\n|\r|\n", text)
    delimiter = _delimiter(lines)
    column = _url_column(path, _rows(path, lines, delimiter))
    for number, cells in _rows(path, lines, delimiter):
        urls = [cell for cell in cells if _URL.match(cell)]
        if column < len(cells) and _URL.match(cells[column]):
            yield number, cells[column]
        elif len(cells) == 1 and urls:
            yield number, urls[0]
        elif _looks_broken(cells, column):
            raise UsageError(f"{path}: line {number}: not a whole URL. Start it with https://, or the line with #.")


def _delimiter(lines: list[str]) -> str | None:
    """None for a URL a line. URLs hold commas too, so a delimiter counts only where no URL could explain it."""
    sample = [line.strip(" ") for line in lines[:2000] if line.strip() and not line.lstrip().startswith("#")]
    with_urls = [line for line in sample if _URL.search(line)]
    titles = sample[: sample.index(with_urls[0])] if with_urls else []
    for delimiter in _DELIMITERS:
        mark = re.escape(delimiter)
        beside_url = re.compile(rf"""{mark}\s*"?(https?://|=HYPERLINK)|"{mark}|{mark}"|{mark}(\s|$)|\t""", re.I)
        in_all = all(delimiter in line for line in with_urls)
        if in_all and any(delimiter in line for line in titles[-1:]):
            return delimiter
        evident = [line for line in with_urls if delimiter in line and beside_url.search(line)]
        if in_all and any(" " in line.partition(delimiter)[2] for line in with_urls):
            return delimiter
        if evident and (in_all or len(evident) * 2 >= len(with_urls)):
            return delimiter
    return None


def _rows(path: Path, lines: list[str], delimiter: str | None) -> Iterator[Row]:
    if delimiter is None:
        for number, line in enumerate(lines, 1):
            yield number, _words(line)
        return
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if cells and not cells[0].startswith("#"):
                yield reader.line_num, [_clean(cell) for cell in cells]
            elif len(cells) > 1 and cells[0] == "#":
                yield reader.line_num, cells
    except csv.Error as error:
        raise UsageError(f"{path}: line {reader.line_num}: {error}. Check the quotes on it and above it.") from None


def _words(line: str) -> list[str]:
    """A line of a plain list: a URL, perhaps with a bullet or label before it and a comment after it."""
    line = _clean(re.split(r"(?:^|\s)#|\t", line.strip(), maxsplit=1)[0])
    labelled = re.search(r"\s(https?://.*)", line)
    return [labelled[1] if labelled and not _URL.match(line) else line]


def _clean(cell: str) -> str:
    cell = cell.strip().strip("\ufeff\u200b\"'<>“”")
    return link[1] if (link := _HYPERLINK.fullmatch(cell)) else cell


def _url_column(path: Path, rows: Iterator[Row]) -> int:
    counts: Counter[int] = Counter()
    titles: list[str] = []
    for _, cells in rows:
        columns = [number for number, cell in enumerate(cells) if _URL.match(cell)]
        counts.update(columns)
        if not counts and any(cells):
            titles = cells
    named = [column for column in counts if column < len(titles) and _URL_TITLE.fullmatch(titles[column])]
    if len(counts) > 1 and len(named) != 1:
        numbers = " and ".join(str(column + 1) for column in sorted(counts))
        raise UsageError(f"{path}: columns {numbers} hold URLs. Give the one to fetch the title `url`, in a row above.")
    return (named or list(counts) or [0])[0]


def _looks_broken(cells: list[str], column: int) -> bool:
    own_cell = cells[column] if column < len(cells) else cells[0]
    others = [cell for cell in cells if not _URL.match(cell)]
    return bool(_BARE_HOST.fullmatch(own_cell)) or any(_BROKEN_URL.search(cell) for cell in others)
