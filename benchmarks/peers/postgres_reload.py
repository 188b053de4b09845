"""The plain way to keep Postgres up to date: empty both tables, and COPY everything again, in one transaction."""

import sys
import tempfile
from pathlib import Path

import duckdb
import psycopg

store, url = sys.argv[1:]
TYPES = {"JSON": "jsonb", "VARCHAR[]": "text"}
INDEXES = {
    "products": ["(id)", "USING hash (source_id)"],
    "product_changes": ["(id)", "(product_id, changed_at)", "(field, changed_at)"],
}

with duckdb.connect(store, read_only=True) as db, psycopg.connect(url) as pg, tempfile.TemporaryDirectory() as folder:
    for table, indexes in INDEXES.items():
        described = db.execute(f"DESCRIBE {table}").fetchall()
        columns = ", ".join(f"{name} {TYPES.get(kind, kind)}" for name, kind, *_ in described)
        pg.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns}); TRUNCATE {table}")
        for number, index in enumerate(indexes):
            pg.execute(f"CREATE INDEX IF NOT EXISTS {table}_{number} ON {table} {index}")
        path = Path(folder) / "rows.csv"
        db.execute(f"COPY {table} TO '{path}' (HEADER false, PRESERVE_ORDER false)")
        with pg.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy, path.open("rb") as file:
            while part := file.read(1 << 17):
                copy.write(part)
