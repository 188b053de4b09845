"""Reading a file of examples: CSV, a workbook or JSON Lines, with a `url` and some fields' values."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from scrapeledger.config.source import Source
from scrapeledger.errors import UsageError, suggest
from scrapeledger.extract.field_types import field_types
from scrapeledger.formats.csv import folded, is_total, read_table
from scrapeledger.formats.json import is_json_file, read_objects
from scrapeledger.formats.text import TextFile
from scrapeledger.workspace.reporting import Reporter

_URL = "url"


@dataclass(frozen=True)
class ExampleLine:
    """One row of the file. A value that is blank or null is left out."""

    number: int
    url: str
    values: dict[str, Any]


def read_examples(path: Path, source: Source, reporter: Reporter) -> list[ExampleLine]:
    """The file's examples. Raises UsageError, naming the line, for a mistake."""
    known = [_URL, *field_types(source.schema)]
    by_folded = {folded(name): name for name in known}
    lines = []
    left_out: dict[str, None] = {}
    try:
        for number, row in _rows(path, reporter):
            values = {}
            for column, value in row.items():
                if value is None or str(value).strip() == "":
                    continue
                if not column:
                    continue  # A data frame is saved with its index under no name.
                if folded(column) not in by_folded:
                    if not get_close_matches(folded(column), by_folded, cutoff=0.75):
                        left_out[column] = None
                        continue
                    problem = f"the schema {source.schema.name!r} has no field {column!r}. {suggest(column, known)}"
                    raise UsageError(f"{path}: line {number}: {problem}")
                values[by_folded[folded(column)]] = value
            url = str(values.pop(_URL, "")).strip()
            if is_total(url, map(str, row.values())):
                continue
            if values and not url:
                raise ValueError(f"line {number} has no `url`. Give the address of the page that shows its values")
            if values:
                lines.append(ExampleLine(number, url, values))
    except ValueError as error:
        raise UsageError(f"{path}: {str(error).rstrip('.')}.") from None
    for column in left_out:
        reporter.note(f"The column {column!r} is left out: the schema has no such field. {suggest(column, known)}")
    if not lines:
        raise UsageError(f"{path} has no example. Give CSV or JSON Lines, with a `url` and some fields' values.")
    return lines


def _rows(path: Path, reporter: Reporter) -> Iterator[tuple[int, dict[str, Any]]]:
    if is_json_file(path):
        with TextFile(path).open() as text:
            yield from read_objects(text)
        return
    table = read_table(path, _URL)
    if table.note:
        reporter.note(f"{path}: {table.note}.")
    named = [folded(name) for name in table.names if name]
    if len(set(named)) < len(named):
        raise ValueError("two columns have the same name. Remove one")
    for number, cells in table.rows():
        if table.surplus(cells):
            raise ValueError(f"line {number} has more cells than the header. Put quotes around a value with a comma")
        columns = zip(table.names, cells, table.with_links(number, cells), strict=False)
        yield number, {name: link if folded(name) == _URL else cell for name, cell, link in columns}
