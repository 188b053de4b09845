"""dlt's SCD2 merge into DuckDB, from Arrow. DuckDB computes the row hash that dlt asks for with Arrow input."""

import os
import sys
from pathlib import Path

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"

import dlt
import duckdb

FIELDS = "source_id, title, price_cents, currency, in_stock, brand, category, rating, review_count"

database, batch = sys.argv[1:]
rows = duckdb.sql(f"SELECT {FIELDS}, hash({FIELDS})::VARCHAR AS row_hash FROM read_parquet(?)", params=[batch])
disposition = {"disposition": "merge", "strategy": "scd2", "row_version_column_name": "row_hash"}
table = dlt.resource([rows.to_arrow_table()], name="products", write_disposition=disposition)
folder = Path(database).with_suffix(".pipelines")
dlt.pipeline("peer", destination=dlt.destinations.duckdb(database), dataset_name="shop", pipelines_dir=folder).run(
    table
)
