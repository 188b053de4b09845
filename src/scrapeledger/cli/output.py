"""Results, on standard output or in a file that appears whole. Import it late: it loads Arrow."""

import csv
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TextIO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from scrapeledger.cli.options import Format
from scrapeledger.cli.tables import as_csv, as_json, print_table, records
from scrapeledger.errors import UsageError
from scrapeledger.showing import printable
from scrapeledger.workspace.files import atomic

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
    """For a file of one kind, whose name must not promise another."""
    if output.suffix.lower() in {*_BY_SUFFIX, *_OTHER_DOCUMENTS} - {suffix}:
        raise UsageError(
            f"{output}: {what_it_is}, so end the name in {suffix}. For rows, use `changes`, `items` or `history`."
        )


def write_rows(rows: pa.RecordBatchReader | pa.Table, format: Format | None, output: Path | None) -> None:
    """A column of the type `pa.json_()` holds JSON values. All is flushed by the time that this returns."""
    reader = rows.to_reader(_ROWS_AT_ONCE) if isinstance(rows, pa.Table) else rows
    format = choose_format(format, output)
    if format is Format.PARQUET:
        _write_parquet(reader, output)
        return
    if format is Format.XLSX:
        _write_xlsx(reader, output)
        return
    names, lines = reader.schema.names, records(reader)
    with text_destination(output) as file:
        if format is Format.TABLE:
            print_table(names, lines, file=file)
        elif format is Format.CSV:
            write_csv(reader, file)
        else:
            _write_lines((as_json(dict(zip(names, record, strict=True))) for record in lines), file)


def write_csv(reader: pa.RecordBatchReader, file: TextIO) -> None:
    """With a header line."""
    safe = _safe_for(file)
    lines = chain([reader.schema.names], records(reader))
    csv.writer(file).writerows([safe(as_csv(cell)) for cell in line] for line in lines)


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


def _write_parquet(reader: pa.RecordBatchReader, output: Path | None) -> None:
    if output is None and sys.stdout.isatty():
        raise UsageError("Parquet is not for a terminal. Add --output FILE.parquet.")
    with text_destination(output) as file, pq.ParquetWriter(file.buffer, reader.schema, compression="zstd") as writer:
        for batch in reader:
            writer.write_batch(batch)


def _write_xlsx(reader: pa.RecordBatchReader, output: Path | None) -> None:
    from scrapeledger.cli.workbook import write_workbook

    if output is None and sys.stdout.isatty():
        raise UsageError("A workbook is not for a terminal. Add --output FILE.xlsx.")
    with text_destination(output) as file:
        write_workbook(reader, file.buffer)


def _write_lines(lines: Iterable[str], file: TextIO) -> None:
    safe = _safe_for(file)
    file.writelines(f"{safe(line)}\n" for line in lines)


def _safe_for(file: TextIO) -> Callable[[str], str]:
    return printable if file.isatty() else str
