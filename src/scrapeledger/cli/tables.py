"""Values as text or JSON, and tables for people."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TextIO

import msgspec
import typer

from scrapeledger.errors import UsageError
from scrapeledger.showing import printable, show_decimal

if TYPE_CHECKING:
    import pyarrow as pa

_ENCODER = msgspec.json.Encoder(enc_hook=str, decimal_format="number")
WIDEST_NAME = 40
"""Keys and titles are shortened to this."""
MEASURED_ROWS = 1000
"""A longer table takes its widths from this many rows, and streams the rest."""
_NUMBER = re.compile(r"([-+]?\d[\d,.]*(%|×| [A-Za-z]{1,3})?|[-–]|yes|no)?")
_NEVER_FOLDED = 19
"""Times, amounts and ids fit in this width. Only wider columns give way on a narrow terminal."""


def as_json(value: object) -> str:
    return _ENCODER.encode(_trimmed(value)).decode()


def as_text(value: object) -> str:
    match value:
        case None:
            return ""
        case str():
            return value
        case float():
            return repr(value)
        case msgspec.Raw():
            text = bytes(value).decode()
            return msgspec.json.decode(text, type=str) if text.startswith('"') else text
        case datetime() | date() | time():
            return value.isoformat().replace("+00:00", "Z")
    return as_json(value).strip('"')


def records(reader: "pa.RecordBatchReader") -> Iterator[tuple[Any, ...]]:
    """Each row's values. Those of a JSON column stay JSON, as `msgspec.Raw`."""
    for batch in reader:
        yield from zip(*map(_values, batch.columns), strict=True)


def _values(column: "pa.Array") -> list[Any]:
    if getattr(column.type, "extension_name", None) == "arrow.json":
        # In JSON text a line break can only be white space.
        return [text and msgspec.Raw(" ".join(text.split("\n")).strip()) for text in column.storage.to_pylist()]
    try:
        return list(column.to_pylist(maps_as_pydicts="lossy"))
    except OverflowError:
        raise UsageError("A time in the result is outside the years 1 to 9999. Cast it to VARCHAR.") from None


def _trimmed(value: object) -> object:
    """The value, with each decimal in it as a JSON number that has no padding zeros."""
    match value:
        case Decimal() if value.is_finite():
            return msgspec.Raw(show_decimal(value))
        case dict():
            return {key: _trimmed(each) for key, each in value.items()}
        case list() | tuple():
            return [_trimmed(each) for each in value]
        case msgspec.Struct():
            return _trimmed(msgspec.structs.asdict(value))
    return value


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], *, title: str | None = None, file: TextIO | None = None
) -> None:
    """Print a table. It is fitted to a terminal, but never wrapped or cut in a pipe or a file."""
    from rich.cells import cell_len

    file = file or sys.stdout
    header = list(map(_cell, columns))
    lines = (list(map(_cell, row)) for row in rows)
    first = list(islice(lines, MEASURED_ROWS))
    widths = [max(map(cell_len, cells)) for cells in zip(header, *first, strict=True)]
    numeric = [all(_NUMBER.fullmatch(line[number]) for line in first) for number in range(len(header))]
    if title:
        print_heading(title, file)
    if file.isatty() and len(first) < MEASURED_ROWS and _print_fitted(header, first, widths, numeric, file):
        return
    for line in chain([header], first, lines):
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = (gap + cell if right else cell + gap for cell, gap, right in zip(line, gaps, numeric, strict=True))
        file.write("  ".join(cells).rstrip() + "\n")


def _print_fitted(
    header: list[str], lines: list[list[str]], widths: list[int], numeric: list[bool], file: TextIO
) -> bool:
    """Print the table with its wide columns folded, and say whether the terminal was wide enough for that."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(file=file)
    if sum(min(width, _NEVER_FOLDED) + 2 for width in widths) - 2 > console.width:
        return False  # Folding every column would be harder to read than letting the terminal wrap the lines.
    table = Table(box=None, pad_edge=False, header_style="bold")
    for name, width, right in zip(header, widths, numeric, strict=True):
        table.add_column(
            Text(name), justify="right" if right else "left", overflow="fold", no_wrap=width <= _NEVER_FOLDED
        )
    for line in lines:
        table.add_row(*map(Text, line))
    console.print(table)
    return True


def print_heading(text: str, file: TextIO | None = None) -> None:
    typer.secho(_cell(text), bold=True, file=file)


def _cell(value: object) -> str:
    text = f"{value:%Y-%m-%d %H:%M:%S}" if isinstance(value, datetime) else as_text(value)
    return printable(text).replace("\n", " ")


def short_key(key: str) -> str:
    """A long key, cut to its end, which is what tells URLs apart. `history` and `trace` accept this form too."""
    return key if len(key) <= WIDEST_NAME else f"…{key[1 - WIDEST_NAME :]}"
