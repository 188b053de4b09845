"""The sheets of an Excel or OpenDocument workbook, with their cells as text."""

import html
import io
import re
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from scrapeledger.formats.text import StructuredText

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_MOST_BYTES = 10**9
_LINK_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"[^<>]*><f[^<>]*>(HYPERLINK\([^<]*)')


class Sheet(NamedTuple):
    """One sheet, from its cell A1."""

    name: str
    rows: list[tuple[int, list[str]]]
    """The rows that are not blank, with their numbers."""
    links: dict[tuple[int, int], str]
    """The address or `=HYPERLINK` formula of a cell, by its row's number and its place in the row."""


def is_workbook(start: bytes) -> bool:
    """Whether data starts as a workbook does. So do other zip files and documents, which `read_sheets` refuses."""
    return start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def read_sheets(data: bytes) -> list[Sheet]:
    """The sheets that are not hidden, in their order. Raises ValueError."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    sheets = []
    try:
        parts = _checked_parts(data)
        has_links = "xl/workbook.xml" in parts  # Only .xlsx gives them.
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for number, about in enumerate(book.sheets_metadata, 1):
            if about.visible == SheetVisibleEnum.Visible:
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=False, load_hyperlinks=has_links)
                links = dict(_links(sheet, parts.get(f"xl/worksheets/sheet{number}.xml", b""))) if has_links else {}
                sheets.append(Sheet(about.name, list(_rows(sheet)), links))
    except (CalamineError, BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise ValueError(f"not a workbook that can be read ({error}). Save it again as .xlsx or CSV") from None
    return sheets


def _checked_parts(data: bytes) -> dict[str, bytes]:
    """The files in a zip. The library tests no checksum, and so would give wrong cells for a damaged one."""
    if not data.startswith(b"PK"):
        return {}
    with ZipFile(io.BytesIO(data)) as parts:
        if sum(part.file_size for part in parts.infolist()) > _MOST_BYTES:
            raise ValueError("it unpacks to more than 1 GB")
        return {name: parts.read(name) for name in parts.namelist()}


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


def _links(sheet: "CalamineSheet", xml: bytes) -> Iterator[tuple[tuple[int, int], str]]:
    for link in sheet.hyperlinks:
        (row, column), _ = link.range
        if link.target:
            yield (row + 1, column), f"{link.target}#{link.location}" if link.location else link.target
    # The library gives only the text that a formula shows, so link formulas are read from the XML.
    for letters, line, formula in _LINK_FORMULA.findall(xml) if b"HYPERLINK(" in xml else ():
        column = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters))) - 1
        yield (int(line), column), "=" + html.unescape(formula.decode())
