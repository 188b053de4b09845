"""Reading a batch's rows, as SQL or as Arrow. Nothing else knows where in which file they lie."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from scrapeledger.batch.columns import ITEM, OTHER_READINGS
from scrapeledger.batch.info import Batch
from scrapeledger.sql import literal, parquet


def rows_of(*batches: Batch) -> str:
    """A SQL relation of all the rows of `batches`."""
    return parquet(*(batch.path for batch in batches))


def linked_from(batch: Batch) -> str:
    """SQL for that column of the batch's rows. Format 1 lacks it."""
    return "_linked_from" if batch.info.format > 1 else "NULL::VARCHAR"


def numbered_rows_of(batch: Batch) -> str:
    """A SQL relation of the batch's rows, each with its place in the batch as `_row`."""
    return f"(SELECT *, file_row_number AS _row FROM {rows_of(batch)})"


def items_of(batch: Batch, *, numbered: bool = False) -> str:
    """A SQL relation of the rows that are items, with `_row` if `numbered`."""
    rows = numbered_rows_of(batch) if numbered else rows_of(batch)
    return f"(FROM {rows} WHERE outcome = {literal(ITEM)})"


def other_readings_of(*batches: Batch) -> str:
    """A SQL relation of how their version read neighbouring captures: `source_id`, `capture_id` and the fields."""
    return f"(SELECT source_id, unnest({OTHER_READINGS}, recursive := true) FROM {rows_of(*batches)})"


def has_error(errors: str, field: str) -> str:
    """The SQL test, on the column `errors`, that tells an unreadable null from an absent one."""
    return f"coalesce(map_contains({errors}, {literal(field)}), false)"


def read_columns(batch: Batch, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """Some columns of every row, in order, a few rows at a time."""
    with pq.ParquetFile(batch.path) as file:
        yield from file.iter_batches(columns=columns)


def card_captures(batch: Batch) -> Iterator[list[dict[str, Any]]]:
    """The stamps of the list pages that the rows' cards are on, a few at a time."""
    if batch.info.extractor.extract.get("card"):
        for rows in read_columns(batch, ["_card_captures"]):
            yield rows["_card_captures"].flatten().to_pylist()


class RowGroups:
    """An open batch whose groups of rows can be read in any order. Damage raises OSError or an Arrow error."""

    def __init__(self, batch: Batch) -> None:
        self._file = pq.ParquetFile(batch.path, page_checksum_verification=True)

    def __len__(self) -> int:
        return int(self._file.num_row_groups)

    def read(self, group: int, columns: pa.Schema) -> pa.Table:
        """The group of that number, with exactly these columns and types."""
        return self._file.read_row_group(group, columns.names).select(columns.names).cast(columns)

    def close(self) -> None:
        self._file.close()
