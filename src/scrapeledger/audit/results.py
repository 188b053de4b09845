"""A query's result as a stream of Arrow batches."""

import pyarrow as pa
from duckdb import DuckDBPyRelation

_ROWS_AT_ONCE = 20_000


def stream(relation: DuckDBPyRelation) -> pa.RecordBatchReader:
    """DuckDB hands JSON over as plain text, so those columns get their type back."""
    is_json = [str(kind) == "JSON" for kind in relation.types]
    reader = relation.to_arrow_reader(_ROWS_AT_ONCE)
    schema = pa.schema(
        field.with_type(pa.json_()) if json else field for field, json in zip(reader.schema, is_json, strict=True)
    )
    return pa.RecordBatchReader.from_batches(schema, (batch.cast(schema) for batch in reader))
