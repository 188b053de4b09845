"""The sheets of an Excel or OpenDocument workbook, with their cells as text."""

import html
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from scrapeledger.formats.text import StructuredText

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_LINK_FORMULA = re.compile(r'<c r="([A-Z]+)(\d+)"[^<>]*><f[^<>]*>(HYPERLINK\([^<]*)')


class Sheet(NamedTuple):
    """One sheet, from its cell A1."""

    name: str
    rows: list[tuple[int, list[str]]]
    """Those that are not blank, with their numbers."""
    links: dict[tuple[int, int], str]
    """The address or `=HYPERLINK` formula of a cell, by its row's number and its place in the row."""


def is_workbook(start: bytes) -> bool:
    """Whether data starts as a workbook does. So do other zip files and documents, which `read_sheets` refuses."""
    return start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def read_sheets(data: bytes) -> list[Sheet]:
    """The sheets that are not hidden, in their order. Raises ValueError."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    has_links = b"xl/workbook.xml" in data  # Only .xlsx gives them.
    sheets = []
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for number, about in enumerate(book.sheets_metadata, 1):
            if about.visible == SheetVisibleEnum.Visible:
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=False, load_hyperlinks=has_links)
                links = dict(_links(sheet, data, number)) if has_links else {}
                sheets.append(Sheet(about.name, list(_rows(sheet)), links))
    except (CalamineError, OSError) as error:
        raise ValueError(f"not a workbook that can be read ({error}). Save it again as .xlsx or CSV") from None
    return sheets


def _rows(sheet: "CalamineSheet") -> Iterator[tuple[int, list[str]]]:
    rows: list[Any] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for number, values in enumerate(rows, 1):
        cells = [value if isinstance(value, str) else _as_text(value) for value in values]
        if "".join(cells).strip():
            yield number, cells


def _as_text(value: object) -> str:
    """A number has the 15 digits that Excel shows. A date is in ISO 8601, and an error is its code, as in `#N/A`."""
    if isinstance(value, float):
        text = f"{value:.15G}"
        return StructuredText(text) if "." in text else text
    return str(value).upper() if isinstance(value, bool) else str(getattr(value, "value", value))


def _links(sheet: "CalamineSheet", data: bytes, number: int) -> Iterator[tuple[tuple[int, int], str]]:
    for link in sheet.hyperlinks:
        (row, column), _ = link.range
        if link.target:
            yield (row + 1, column), f"{link.target}#{link.location}" if link.location else link.target
    # The library gives only what a formula shows.
    with suppress(KeyError, BadZipFile), ZipFile(io.BytesIO(data)) as parts:
        for letters, line, formula in _LINK_FORMULA.findall(parts.read(f"xl/worksheets/sheet{number}.xml").decode()):
            column = sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters))) - 1
            yield (int(line), column), "=" + html.unescape(formula)
