"""A table in CSV, TSV or a workbook, as people save them. Feeds, imports, examples and URL lists are read here."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from scrapeledger.formats.gzip import open_unpacked
from scrapeledger.formats.sheets import Sheet, is_workbook, read_sheets
from scrapeledger.formats.text import BOM, TextFile, is_binary

CUT_ROW = "a CSV row has fewer cells than the header"

_DELIMITERS = ",;\t|"
_TOTALS = frozenset({"Total", "TOTAL", "Total:", "Totals", "Grand Total", "Grand total", "Sum"})
_USUAL_KEYS = frozenset({"id", "sourceid", "productid", "sku", "gtin", "ean"})
_DELIMITER_LINE = re.compile(r'"?sep=(.)"?[,;\t|]*\s*', re.IGNORECASE)
_LINK_FORMULA = re.compile(r'=HYPERLINK\("([^"]+)" *[,;)].*', re.IGNORECASE)
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
# Signs alone, or a signed figure such as a phone number, and then perhaps plain words. A word straight after a figure
# is a syntax error and never a cell's name, and there is no bracket after it to call with, nor any `|` or `!`.
_HARMLESS = re.compile(r"[-+ ]+|[-+][-\d\xa0 (),./%$€£¥]*[\d%)][ \xa0]*+([^\W\d]|[°€£$¥]|$)[\w\xa0 °€£$¥.,%]*+")
_VALUE = re.compile(r"\W*\d[\d\W]*(T[\d\W]+)?(Z|UTC|[AP]M)?")
_DATE = re.compile(r"\d+[-/. ]+\w+[-/. ]+\d\d|\w+ \d\d?, \d{4}")
_WRITER_FAILED = re.compile(r"\berror\b|exception\b|\btimed? ?out|truncated|^\s*<", re.IGNORECASE)
_SAMPLE_LINES = 200
_SAMPLE_ROWS = 30
_SAMPLE_VALUES = 1000
_ROWS_OF_A_PATTERN = 5
_MOST_TITLES = 12
_LONGEST_CELL = 16 << 20

_OpenLines = Callable[[], AbstractContextManager[Iterable[str]]]
NumberedRow = tuple[int, list[str]]
"""The number of the line on which a row starts, and its cells."""


class CsvRow(dict[str, str]):
    """Cells by the name of their column. Case, spaces and punctuation don't count, where that leaves one column."""

    __slots__ = ("columns",)
    columns: "_Columns"

    def __missing__(self, name: str) -> str:
        cell: str | None = self.get(name)
        if cell is None:
            raise KeyError(name)
        return cell

    def get(self, name: str, default: Any = None) -> Any:
        return dict.get(self, self.columns[name], default)


class LongRow(CsvRow):
    """A row with more cells than the header: any of its values may have slipped into the wrong column."""

    __slots__ = ()


class CutRow(CsvRow):
    """A row that was cut short. Even its last cell may be incomplete."""

    __slots__ = ()


def read_table(path: Path, key: str | None = None, encoding: str | None = None) -> "CsvTable":
    """The table in a CSV file or a workbook: its `names` and its `rows()` of text. Raises ValueError.

    `key` is as for `CsvTable`, and `encoding` is that of text that is not UTF-8.
    """
    with open_unpacked(path) as file:
        if is_workbook(start := file.read(8)):
            return SheetTable(start + file.read(), key)
    text = TextFile(path, encoding)
    with text.open() as file:
        if is_binary(file.read(64)):
            raise ValueError("it is not text, but a file such as a PDF or an image. Save the table as CSV or .xlsx")
    table = CsvTable(text.open, key)
    table.note = text.note
    return table


def feed_rows(table: "CsvTable", *, declared: bool) -> list[CsvRow]:
    """All the rows of a feed. Unless `declared` as a table, it must look like one, since any text may have commas."""
    names = table.names
    columns = _Columns(names)
    rows = []
    for line, cells in table.rows():
        if len(cells) == len(names):
            kind = CsvRow
        elif table.is_note(line, cells):
            continue
        elif table.surplus(cells):
            kind = LongRow
        else:
            kind = CutRow if table.is_cut(line, cells) else CsvRow
        row = kind(zip(names, cells))  # noqa: B905 - a keyword makes each call much slower
        row.columns = columns
        rows.append(row)
    signs_of_csv = [declared, len(names) > 1, bool(rows)]
    if signs_of_csv.count(True) < 2:
        raise ValueError("neither JSON nor CSV")
    for name, count in Counter(names).items():
        if name and count > 1:
            raise ValueError(f"a CSV feed with two columns named {name!r}")
    return rows


class CsvTable:
    """CSV with a header. Only its first lines are held, so it may be larger than memory.

    `open_lines` gives the lines from the start, each time that it is called. `key` is the name of a column that the
    header is expected to have, which tells it from a title. The delimiter is the best fit of `delimiters`.
    """

    note: str | None = None
    """A note for the user about a guess that was made in reading it."""

    def __init__(self, open_lines: _OpenLines, key: str | None = None, delimiters: str = _DELIMITERS) -> None:
        self._open_lines = open_lines
        with open_lines() as lines:
            sample = list(islice(lines, _SAMPLE_LINES))
        stated = _DELIMITER_LINE.fullmatch(sample[0]) if sample else None
        if stated:
            sample[0] = "\n"
        sample_text = "".join(sample)
        present = [delimiter for delimiter in delimiters if delimiter in sample_text or delimiter == delimiters[0]]
        guesses = {
            delimiter: _guess_header(_numbered_rows(sample, delimiter, strict=False), key)
            for delimiter in (stated[1] if stated else present)
        }
        self.delimiter = max(guesses, key=lambda delimiter: guesses[delimiter].fit)
        _, self._header_line, self._header = guesses[self.delimiter]

    @staticmethod
    def of_text(text: str, key: str | None = None, delimiters: str = _DELIMITERS) -> "CsvTable":
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        lines = io.StringIO(text, newline="")

        @contextmanager
        def rewound() -> Iterator[Iterable[str]]:
            # A short row starts a second pass in the middle of the first.
            place = lines.tell()
            lines.seek(0)
            yield lines
            lines.seek(place)

        return CsvTable(rewound, key, delimiters)

    @cached_property
    def names(self) -> list[str]:
        return [name.strip() for name in self._header]

    def rows(self) -> Iterator[NumberedRow]:
        """The rows under the header, with as many cells as each has. See `surplus`, `is_note` and `is_cut`."""
        if not self._header:
            return
        # Files that were appended to each other repeat their header, and their BOM. Pasted ones may end in a fence.
        first, *others = self._header
        no_rows = (self._header, [BOM + first, *others], [f'{BOM}"{first}"', *others], ["```"])
        for row in islice(self.rows_from(self._header_line), 1, None):
            if row[1] not in no_rows:
                yield row

    def rows_from(self, line: int, *, strict: bool = True) -> Iterator[NumberedRow]:
        """Every row from a line on, including titles and the header. Unless `strict`, an unclosed quote is no error."""
        quoted = self._has_quoting()
        with self._open_lines() as lines:
            yield from _numbered_rows(islice(lines, line - 1, None), self.delimiter, line, quoted, strict)

    def with_links(self, line: int, cells: list[str]) -> list[str]:
        """A row's cells, with the address of each hyperlink in place of the words that it shows."""
        return [link[1] if (link := _LINK_FORMULA.fullmatch(cell.strip())) else cell for cell in cells]

    def surplus(self, cells: list[str]) -> str:
        """The text that a row has past the last column. If there is any, its values may have slipped."""
        return "".join(cells[len(self.names) :]).strip()

    def is_note(self, line: int, cells: list[str]) -> bool:
        """Whether a row is a comment or a footer, and not a row that was cut short."""
        if len(cells) > 1 or not self._is_short(cells) or _WRITER_FAILED.search(cells[0]):
            return False
        text = cells[0].strip()
        if text.startswith("#") and not any(key.startswith("#") for key in self._stats.values[0]):
            return True
        if line == self._stats.unended_line and any(" " in key for key in self._stats.values[0]):
            return False
        return " " in text or text.upper() in ("END", "EOF") or is_total(text)

    def is_cut(self, line: int, cells: list[str]) -> bool:
        """Whether a row lacks cells, and not just because the file's writer leaves out empty ones at the end."""
        if not self._is_short(cells) or is_total(cells[0].strip()):
            return False
        stats = self._stats
        if stats.writes_empty_ends or (len(cells) == 1 and _WRITER_FAILED.search(cells[0])):
            return True
        if line == stats.unended_line and not stats.short_rows[len(cells)]:
            return True
        if line != stats.unended_line and stats.short_rows.total() > 1:
            return False
        is_the_exception = stats.short_rows.total() == 1 and stats.full_rows >= _ROWS_OF_A_PATTERN
        return is_the_exception or looks_truncated(cells[-1], stats.others_like_the_last(cells))

    def ends_early(self, *, declared: bool) -> bool:
        """Whether the last row looks cut. Unless the text is `declared` as CSV, the others must fit the header."""
        if len(self.names) < 2:
            return False
        try:
            line, cells = self._stats.last_row
        except ValueError as error:
            return declared and "unexpected end" in str(error)  # It stops within quotes.
        stats = self._stats
        if not (declared or (stats.full_rows and not stats.odd_rows)) or self.is_note(line, cells):
            return False
        if self._is_short(cells):
            return self.is_cut(line, cells)
        return len(cells) == len(self.names) and looks_truncated(cells[-1], stats.others_like_the_last(cells))

    def _is_short(self, cells: list[str]) -> bool:
        return any(self.names[len(cells) :])

    @cached_property
    def _stats(self) -> "_RowStats":
        """Statistics of all the rows. They take an extra pass, which only a file with a short row needs."""
        stats = _RowStats([Counter() for _ in self.names])
        line, cells = 0, self.names
        for row in self.rows():
            stats.odd_rows += len(cells) != len(self.names)
            line, cells = row
            stats.add(cells, is_short=self._is_short(cells))
        stats.last_row = line, cells
        with self._open_lines() as lines:
            last_line = deque(lines, maxlen=1)[0]
        if last_line.strip() and not last_line.endswith(("\n", "\r")):
            stats.unended_line = line
            if self._is_short(cells) and len(cells) > 1:
                stats.short_rows[len(cells)] -= 1
        return stats

    def _has_quoting(self) -> bool:
        """Many tab-separated files have no quoting, and so use quotes freely."""
        if self.delimiter != "\t":
            return True
        with self._open_lines() as lines:
            if not any('"' in line for line in lines):
                return True
        with self._open_lines() as lines:
            try:
                for _ in _reader(islice(lines, self._header_line - 1, None), "\t", quoted=True, strict=True):
                    pass
            except csv.Error:
                return False
        return True


class SheetTable(CsvTable):
    """The table in a workbook: on the first sheet that has the `key` column, or else on the first with columns."""

    def __init__(self, data: bytes, key: str | None = None) -> None:
        sheets = [sheet for sheet in read_sheets(data) if sheet.rows] or [Sheet("", [], {})]
        self._sheet = max(sheets, key=lambda sheet: _guess_header(sheet.rows, key).fit[:2])
        _, self._header_line, self._header = _guess_header(self._sheet.rows, key)
        if len(sheets) > 1:
            self.note = f"of its {len(sheets)} sheets, only {self._sheet.name!r} was read"

    def rows_from(self, line: int, *, strict: bool = True) -> Iterator[NumberedRow]:
        return (row for row in self._sheet.rows if row[0] >= line)

    def with_links(self, line: int, cells: list[str]) -> list[str]:
        # A cell that was typed over keeps its old link, so an address that it shows comes first.
        links = [cell if "://" in cell else self._sheet.links.get((line, at), cell) for at, cell in enumerate(cells)]
        return super().with_links(line, links)


def _numbered_rows(
    lines: Iterable[str], delimiter: str, first_line: int = 1, quoted: bool = True, strict: bool = True
) -> Iterator[NumberedRow]:
    """The rows that are not blank."""
    reader = _reader(lines, delimiter, quoted, strict)
    line = first_line
    try:
        for cells in reader:
            if cells and (cells[0].strip() or "".join(cells).strip()):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(f'not valid CSV at line {line} ({error}). Close the quote, or write it as ""') from None


def inert_cell(text: str) -> str:
    """The text, with an apostrophe before it if a spreadsheet could run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text


def folded(name: str) -> str:
    """A column name without case or punctuation, so that `price_cents` equals `Price Cents` and `priceCents`."""
    return re.sub(r"[\W_]", "", name).casefold() or name


def is_total(key: object, cells: Iterable[str] = ()) -> bool:
    """Whether a row is the sum under a table: its key says so, or it has none and one of its `cells` does."""
    return key in _TOTALS if key else not _TOTALS.isdisjoint(map(str.strip, cells))


def may_have_total(keys: Iterable[object]) -> bool:
    """A quick test of whether any of these keys could belong to a row that `is_total`."""
    return not (_TOTALS | {None}).isdisjoint(keys)


def looks_truncated(value: str, others: Collection[str]) -> bool:
    """Whether a value looks cut short beside the others of its column, as `12` does beside `10.00` and `8.50`."""
    if not others or value in others:
        return False
    form = _form(value)
    forms = set(map(_form, others))
    if form not in forms:
        return any(other.startswith(form) for other in forms)
    if value.isalpha():
        return any(other.startswith(value) and other.isalpha() for other in others)
    # Numbers that end a code or a URL are often of one length.
    lengths = set(map(len, others))
    is_code = value[-1:].isdigit() and not re.fullmatch(r"\W*[\d.,]+", value)
    return is_code and len(lengths) == 1 and len(value) < min(lengths)


def _form(value: str) -> str:
    """`$129.99` has the form `$9.00`, and `AB-12` the form `a-9`."""
    form = re.sub(r"(?<![\d.,])\d+", "#", re.sub(r"[^\W\d]+(?: [^\W\d]+)*", "a", value))
    return re.sub(r"\d", "0", form).replace("#", "9")


@dataclass
class _RowStats:
    """How the rows of a file usually end, which tells a cut row from one that is just short."""

    values: list[Counter[str]]
    """For each column, some of its values."""
    short_rows: Counter[int] = field(default_factory=Counter)
    """Counted by their number of cells. Notes and the `unended_line` are left out."""
    full_rows: int = 0
    odd_rows: int = 0
    """How many rows, apart from the last, are not as wide as the header."""
    last_row: NumberedRow = (0, [])
    writes_empty_ends: bool = False
    unended_line: int | None = None
    """Where the last row starts, if no line end follows it."""

    def add(self, cells: list[str], *, is_short: bool) -> None:
        if not is_short:
            self.full_rows += 1
            self.writes_empty_ends |= len(cells) <= len(self.values) and not cells[-1]
        elif len(cells) > 1:
            self.short_rows[len(cells)] += 1
        for values, cell in zip(self.values, cells if len(cells) > 1 else (), strict=False):
            if len(values) < _SAMPLE_VALUES:
                values[cell] += 1

    def others_like_the_last(self, cells: list[str]) -> Counter[str]:
        """What other rows have in the column where this one ends."""
        return self.values[len(cells) - 1] - Counter(cells[-1:])


class _Columns(dict[str, str]):
    """A cache of the column that each requested name refers to. The rows of a table share one."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(zip(names, names, strict=True))
        self._names = names

    def __missing__(self, name: str) -> str:
        in_any_case = [column for column in self._names if column.casefold() == name.casefold()]
        alike = [column for column in self._names if folded(column) == folded(name)]
        if in_any_case:
            self[name] = in_any_case[0]
        elif len(alike) == 1:
            self[name] = alike[0]
        else:
            self[name] = name
        return self[name]


def _reader(lines: Iterable[str], delimiter: str, quoted: bool, strict: bool) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict)


# Finding the header, which a spreadsheet may save under titles.


class _HeaderGuess(NamedTuple):
    """The likeliest header among some rows. A greater `fit` is a better one."""

    fit: tuple[int, ...]
    header_line: int
    header: list[str]


def _guess_header(numbered: Iterable[NumberedRow], key: str | None) -> _HeaderGuess:
    found = list(islice(numbered, _SAMPLE_LINES if key else _SAMPLE_ROWS))
    if not found:
        return _HeaderGuess((), 1, [])
    rows = [cells for _, cells in found]
    with_key = [at for at, cells in enumerate(rows) if key and _names_any(cells, {folded(key)})]
    start = max(with_key, key=lambda at: _count_names(rows[at])) if with_key else _count_titles(rows)
    line, header = found[start]
    widths = [len(cells) for cells in rows[start:]]
    agreeing = widths.count(len(header))
    fit = (bool(with_key), len(header) > 1, agreeing, agreeing == len(widths), len(header))
    return _HeaderGuess(fit, line, header)


def _count_titles(rows: list[list[str]]) -> int:
    """How many rows stand above the header. They are titles only if a header and a row follow them."""
    start = count = next((at for at, cells in enumerate(rows[:-1]) if _filled(cells[1:])), 0)
    for at in range(start + 1, min(len(rows) - 1, start + _MOST_TITLES)):
        filled = _filled(rows[at])
        could_be_header = len(filled) > 1 and _count_names(filled) == len(filled)
        if could_be_header and all(_is_title(cells, rows[at], rows[at + 1 :]) for cells in rows[start:at]):
            count = at
        if len(filled) > 2:
            break
    return count


def _is_title(cells: list[str], header: list[str], body: list[list[str]]) -> bool:
    """Whether a row is a title above `header`. If not, it is the header itself, and `header` a row of words."""
    filled = _filled(cells)
    if len(filled) == 1:
        # A data frame of one column is saved under a header such as `,price`.
        return len(cells) != 2 or bool(cells[0].strip())
    if _names_any(cells, _USUAL_KEYS):
        return False
    if len(filled) == 2 and _DATE.match(filled[1]):
        return True
    usual_width = Counter(map(len, body)).most_common(1)[0][0]
    is_narrower = len(filled) < len(_filled(header))
    if is_narrower and len(cells) < usual_width:
        return True
    if folded(header[0]) in _USUAL_KEYS:
        return True
    # A header may be wider than its rows too, but its cells are seldom phrases.
    is_phrase = len(cells) > usual_width and sum(" " in cell for cell in filled) > len(filled) / 2
    return (is_narrower or is_phrase) and _heads_values(header, body)


def _heads_values(header: list[str], body: list[list[str]]) -> bool:
    """Whether some column has a word in `header`, and only numbers or dates under it."""
    for at, name in enumerate(header):
        column = _filled([cells[at] for cells in body if at < len(cells)])
        if name.strip() and column and all(map(_VALUE.fullmatch, column)):
            return True
    return False


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _count_names(cells: list[str]) -> int:
    """How many cells could name a column, as numbers and dates seldom do."""
    return sum(not _VALUE.fullmatch(cell) for cell in _filled(cells))


def _names_any(cells: list[str], names: set[str] | frozenset[str]) -> bool:
    return not names.isdisjoint(map(folded, cells))
