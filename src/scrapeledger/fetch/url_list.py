"""A list of URLs, as people save it from an editor or a spreadsheet."""

import re
from collections.abc import Iterator
from itertools import takewhile, zip_longest
from pathlib import Path

from scrapeledger.errors import UsageError
from scrapeledger.fetch.urls import normalise, origin_of
from scrapeledger.formats.csv import CsvTable, NumberedRow, SheetTable, folded, read_table
from scrapeledger.workspace.files import read_text

_URL = re.compile(r"https?://|\$\{\w+\}", re.IGNORECASE)
_BROKEN_URL = re.compile(r"://|\bhttps?[:/]|\bwww\.|\b[\w-]+\.[a-z]{2,}(:\d+)?/|^[\d.]{7,}(:\d+)?/", re.IGNORECASE)
_ONLY_HOST_OR_PATH = re.compile(r"[\w-]+(\.[\w-]+)*\.[a-z]{2,}|/\S+", re.IGNORECASE)
_REST_OF_A_URL = re.compile(r"\S*([/=&?]|\.(html?|php|aspx?)\b)", re.IGNORECASE)
_URL_TITLE = re.compile(r"(product|page|item)?(urls?|links?|address)")
_SWALLOWED_ROW = re.compile(r"\n(.*[,;\t|])?https?://")
_COMMENT = re.compile(r"^\s*#(?![\d\t;,|]).*|\s#\s.*")
_BEFORE_A_URL = r"""[ "'<“]*(https?://|\$\{|=HYPERLINK)"""
_BESIDE_A_QUOTE = re.compile(r'"(?:http|\$)[^"]*" *([\t;,|])|(?:http|\$)[^"]*([\t;,|])"', re.IGNORECASE)
_SAMPLE_LINES = 2000


def read_url_list(path: Path, site: str | None = None) -> Iterator[tuple[int, str]]:
    """Each URL with its line number, or only those of one `site`."""
    return ((line, url) for line, url, _ in read_url_rows(path) if site is None or site_of(url) == site)


def site_of(url: str) -> str | None:
    """A written URL's host and port, without `www.`. None if it is no URL."""
    whole = normalise(url)
    return origin_of(whole).site if whole else None


def read_url_rows(path: Path) -> Iterator[tuple[int, str, dict[str, str]]]:
    """Each URL with its line number, and its row's cells by their titles. Title rows and comments are passed over."""
    try:
        table = read_table(path, "url")
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', error)}.") from None
    is_table = True
    if not isinstance(table, SheetTable):
        lines = ["" if _COMMENT.match(line) else line for line in re.split(r"\r\n|\r|\n", read_text(path))]
        delimiters = _delimiters_outside_urls(path, lines[:_SAMPLE_LINES])
        is_table = bool(delimiters)
        if is_table:
            table = CsvTable.of_text("\n".join(lines), "url", delimiters)
    rows = list(_table(path, table) if is_table else _plain_list(path, lines))
    column = _url_column(path, rows)
    titles: list[str] = []
    has_begun = False
    for number, cells in rows:
        cell = cells[column] if column < len(cells) else cells[0]
        if _URL.match(cell):
            has_begun = True
            named = enumerate(zip_longest(titles, cells, fillvalue=""), 1)
            yield number, cell, {title or f"column {place}": text for place, (title, text) in named}
        elif _ONLY_HOST_OR_PATH.fullmatch(cell) or (cell and any(map(_BROKEN_URL.search, cells))):
            where = f"column {column + 1} is " if is_table else ""
            raise UsageError(
                f"{path}: line {number}: {where}not a whole URL. "
                "Start it with https://, or leave the line out by starting it with #."
            )
        elif not has_begun:
            titles = cells


def _delimiters_outside_urls(path: Path, lines: list[str]) -> str:
    """The delimiters that `CsvTable` may choose from, or "" for a plain list. A URL can have commas in it too."""
    above = [line for line in takewhile(lambda line: not _URL.search(line), lines) if line.strip()]
    titles = above[-1] if above else ""
    rows = [_COMMENT.sub("", line).strip(" ") for line in lines if _URL.search(line)]

    def is_usual(pattern: str) -> bool:
        return 2 * sum(bool(re.search(pattern, row, re.I)) for row in rows) >= len(rows)

    if not rows or (_URL_TITLE.fullmatch(folded(titles)) and not re.search("[\t;,|]", titles)):
        return ""
    usual = [each for each in "\t;,|" if is_usual(re.escape(each))]
    before_urls = [each for each in usual if is_usual(re.escape(each) + _BEFORE_A_URL)]
    by_quotes = {found[1] or found[2] for found in map(_BESIDE_A_QUOTE.match, rows) if found}.intersection(usual)
    # A title such as "Watch list, May" names no columns.
    in_titles = [each for each in usual if each in titles and (f"{each} " not in titles or "url" in titles.lower())]
    return "".join(before_urls or sorted(by_quotes) or in_titles) or _delimiter_after_urls(path, rows, usual)


def _delimiter_after_urls(path: Path, rows: list[str], delimiters: list[str]) -> str:
    """For untitled lines such as `https://shop.example/a,Pan`, what ends the URL. Raises UsageError if unclear."""
    ends = []
    for delimiter in delimiters:
        urls, found, rests = zip(*(row.partition(delimiter) for row in rows), strict=True)
        if any(" " in url.strip() for url in urls):
            continue
        if delimiter == "\t":
            return delimiter
        if all(found) and not any(map(_REST_OF_A_URL.match, rests)):
            ends.append(delimiter)
    if not ends:
        return ""
    is_csv = path.suffix.lower() == ".csv"
    may_be_whole = not any(re.search(" |[;,|]$", row) for row in rows)
    are_in_queries = all("?" in row for row in rows)
    if may_be_whole and are_in_queries and not is_csv and ";" not in ends:
        return ""
    if len(ends) == 1 and (not may_be_whole or (is_csv and not are_in_queries)):
        return ends[0]
    raise UsageError(
        f"{path}: every URL is followed by {ends[0]!r}, which may be part of it or start another column. "
        f"Add a title row: `url` for one column, or names such as `url{ends[0]}name` for more."
    )


def _plain_list(path: Path, lines: list[str]) -> Iterator[NumberedRow]:
    """The rows of a list with one URL a line. It may have a bullet or a label before it, and a comment after it."""
    for number, line in enumerate(lines, 1):
        words = list(takewhile(lambda word: not word.startswith("#"), map(_clean, line.split())))
        if any(map(_URL.match, words[:-1])):
            raise UsageError(f"{path}: line {number}: text follows the URL. Write a space as %20, and # before a note.")
        if words:
            yield number, [words[-1] if _URL.match(words[-1]) else " ".join(words)]


def _table(path: Path, table: CsvTable) -> Iterator[NumberedRow]:
    """A table's rows, the header too. Only the URLs matter, so an unclosed quote is an error only if it hides one."""
    for number, cells in table.rows_from(1, strict=False):
        if any(map(_SWALLOWED_ROW.search, cells)) and not isinstance(table, SheetTable):
            raise UsageError(f"{path}: line {number}: a quote is not closed. Close it.")
        if not _COMMENT.match(cells[0] + ","):
            yield number, list(map(_clean, table.with_links(number, cells)))


def _clean(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b\"'<>“”")


def _url_column(path: Path, rows: list[NumberedRow]) -> int:
    columns: set[int] = set()
    titles: list[str] = []
    for _, cells in rows:
        columns.update(number for number, cell in enumerate(cells) if _URL.match(cell))
        if not columns and any(cells):
            titles = list(map(folded, cells))
    named = [column for column in columns if column < len(titles) and _URL_TITLE.fullmatch(titles[column])]
    if len(columns) > 1 and len(named) != 1:
        numbers = " and ".join(str(column + 1) for column in sorted(columns))
        raise UsageError(f"{path}: columns {numbers} hold URLs. Give the one to fetch the title `url`, in a row above.")
    return min(named or columns, default=0)
