"""Keeping apart different products that a shop gives one SKU.

The product reader sees one page, and takes the SKU for the key. Only the whole run shows that the SKU is shared.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile

import pyarrow as pa
import pyarrow.compute as pc

from scrapeledger.batch.columns import ITEM, arrow_schema
from scrapeledger.config.source import Source
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.store.identifiers import are_different_items
from scrapeledger.workspace.layout import Layout


def with_distinct_keys(workspace: Layout, source: Source, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """A run's rows, with the URL as the key wherever a SKU is shared. They are buffered on disk until all are read."""
    if not source.extract.uses_reader or SOURCE_ID in source.extract.fields:
        yield from tables
        return
    columns = arrow_schema(source.schema)
    with TemporaryFile(dir=workspace.make_scratch()) as file:
        keys = []
        with pa.ipc.new_stream(file, columns) as waiting:
            for rows in tables:
                waiting.write_table(rows.cast(columns))
                keys += rows[SOURCE_ID].filter(pc.equal(rows["outcome"], ITEM)).chunks

        def again() -> Iterator[pa.Table]:
            file.seek(0)
            return (pa.Table.from_batches([rows]) for rows in pa.ipc.open_stream(file))

        counts = pc.value_counts(pa.chunked_array(keys, pa.string()))
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        shared = _shared(source, again(), repeated) if len(repeated) else repeated
        for rows in again():
            yield _keyed_by_url(rows, shared) if len(shared) else rows


def _shared(source: Source, tables: Iterable[pa.Table], repeated: pa.Array) -> pa.Array:
    by_key = defaultdict(list)
    for rows in tables:
        for values in (
            rows.filter(_is_item_with(rows, repeated)).select([SOURCE_ID, *source.schema.tracked]).to_pylist()
        ):
            by_key[values[SOURCE_ID]].append(values)
    return pa.array([key for key, items in by_key.items() if are_different_items(source.schema, items)], pa.string())


def _keyed_by_url(rows: pa.Table, shared: pa.Array) -> pa.Table:
    is_shared = _is_item_with(rows, shared)
    address = pc.coalesce(*(rows[each] for each in ("product_url", "url", SOURCE_ID) if each in rows.column_names))
    # Such a row is not reused for an unchanged page, since its key depends on the other pages.
    for column, value in ((SOURCE_ID, address), ("input_digest", pa.scalar(None, pa.binary()))):
        rows = rows.set_column(rows.column_names.index(column), column, pc.if_else(is_shared, value, rows[column]))
    return rows


def _is_item_with(rows: pa.Table, keys: pa.Array) -> pa.ChunkedArray:
    return pc.and_(pc.equal(rows["outcome"], ITEM), pc.is_in(rows[SOURCE_ID], keys))
