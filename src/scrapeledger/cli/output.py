"""Writing results to standard output, or to a file that appears only once it is complete."""

from __future__ import annotations

import csv
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import msgspec

from scrapeledger.cli.options import Format
from scrapeledger.cli.tables import as_json, as_text, print_table, records
from scrapeledger.errors import UsageError
from scrapeledger.showing import printable
from scrapeledger.workspace.files import atomic

if TYPE_CHECKING:
    import pyarrow as pa

_BY_SUFFIX = {f".{each}": each for each in Format} | {".ndjson": Format.JSONL, ".json": Format.JSONL}
_OTHER_DOCUMENTS = (".xls", ".ods", ".docx", ".pdf", ".html", ".zip")
_ROWS_AT_ONCE = 10_000


def choose_format(format: Format | None, output: Path | None) -> Format:
    """The format asked for, or else the file's. Call it before any work, since it refuses an unknown suffix."""
    if format or output is None:
        return format or Format.TABLE
    suffix = output.suffix.lower()
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if suffix in ("", ".txt") or (output.exists() and not output.is_file()):
        return Format.TABLE
    raise UsageError(
        f"{output}: {suffix} is not a format that scrape-cli writes. "
        "End the name in .xlsx, .csv, .jsonl, .parquet or .txt, or add --format."
    )


def refuse_misnamed(output: Path, suffix: str, what_it_is: str) -> None:
    """Refuse a file name whose suffix promises another kind of file than the one that is written."""
    if output.suffix.lower() in {*_BY_SUFFIX, *_OTHER_DOCUMENTS} - {suffix}:
        raise UsageError(
            f"{output}: {what_it_is}, so end the name in {suffix}. For rows, use `changes`, `items` or `history`."
        )


def write_rows(
    rows: pa.RecordBatchReader | pa.Table,
    format: Format | None,
    output: Path | None,
    for_people: Callable[[Iterator[dict[str, Any]], TextIO], None] | None = None,
) -> None:
    """Write rows in a format, and flush them. `for_people` prints the format `table` in a command's own layout."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    reader = rows.to_reader(_ROWS_AT_ONCE) if isinstance(rows, pa.Table) else rows
    names = reader.schema.names
    format = choose_format(format, output)
    if format in (Format.PARQUET, Format.XLSX) and output is None and sys.stdout.isatty():
        raise UsageError(f"The format {format} is not for a terminal. Add --output FILE.{format}.")
    with text_destination(output) as file:
        match format:
            case Format.TABLE if for_people:
                for_people((row for batch in reader for row in batch.to_pylist()), file)
            case Format.TABLE:
                print_table(names, records(reader), file=file)
            case Format.CSV:
                write_csv(reader, file)
            case Format.JSONL:
                _write_lines((as_json(dict(zip(names, record, strict=True))) for record in records(reader)), file)
            case Format.PARQUET:
                with pq.ParquetWriter(file.buffer, reader.schema, compression="zstd") as writer:
                    for batch in reader:
                        writer.write_batch(batch)
            case Format.XLSX:
                from scrapeledger.cli.workbook import write_workbook

                write_workbook(reader, file.buffer)


def write_csv(reader: pa.RecordBatchReader, file: TextIO) -> None:
    """Write CSV with a header line, and with no cell that a spreadsheet would run as a formula."""
    from scrapeledger.formats.csv import inert_cell

    safe = _safe_for(file)
    writer = csv.writer(file)
    for line in chain([reader.schema.names], records(reader)):
        writer.writerow(repr(cell) if isinstance(cell, float) else safe(inert_cell(as_text(cell))) for cell in line)


def print_json(value: object) -> None:
    _write_lines([msgspec.json.format(as_json(value), indent=2)], sys.stdout)


@contextmanager
def destination(output: Path) -> Iterator[Path]:
    """Where to write. A device or a named pipe is written in place, since a rename would replace it."""
    if output.is_dir():
        raise UsageError(f"{output} is a folder. Name a file.")
    suffixes = {suffix.lower() for suffix in output.resolve().suffixes}
    if output.exists() and suffixes & {".duckdb", ".warc", ".arc", ".wacz"}:
        raise UsageError(f"{output} is a store or a capture, and would be overwritten. Name another file.")
    if output.exists() and not output.is_file():
        yield output
    else:
        with atomic(output.resolve(), replace=True) as draft:
            yield draft


@contextmanager
def text_destination(output: Path | None) -> Iterator[TextIO]:
    if output is None:
        if sys.__stdout__ is None:
            raise UsageError("Standard output is closed, so the result would be lost. Add --output FILE.")
        yield sys.stdout
        sys.stdout.flush()
    else:
        with destination(output) as path, path.open("w", encoding="utf-8", newline="") as file:
            yield file


def _write_lines(lines: Iterable[str], file: TextIO) -> None:
    safe = _safe_for(file)
    file.writelines(f"{safe(line)}\n" for line in lines)


def _safe_for(file: TextIO) -> Callable[[str], str]:
    return printable if file.isatty() else str
