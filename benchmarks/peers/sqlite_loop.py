"""The usual first ingest: look each row up by its key, log what differs, and write it back, in one transaction."""

import sqlite3
import sys

import pyarrow.parquet as pq

FIELDS = ["title", "price_cents", "currency", "in_stock", "brand", "category", "rating", "review_count"]
STAMPS = ["fetched_at", "url", "capture_id"]

database, batch = sys.argv[1:]
db = sqlite3.connect(database)
db.execute("PRAGMA journal_mode = WAL")
db.execute(f"CREATE TABLE IF NOT EXISTS products (source_id TEXT PRIMARY KEY, {', '.join(FIELDS + STAMPS)})")
db.execute("CREATE TABLE IF NOT EXISTS changes (source_id, field, old_value, new_value, changed_at)")
find = f"SELECT {', '.join(FIELDS)} FROM products WHERE source_id = ?"
insert = f"INSERT INTO products VALUES (?{', ?' * len(FIELDS + STAMPS)})"
update = f"UPDATE products SET {', '.join(f'{name} = ?' for name in FIELDS + STAMPS)} WHERE source_id = ?"
touch = "UPDATE products SET fetched_at = ?, url = ?, capture_id = ? WHERE source_id = ?"

with db:
    for rows in pq.ParquetFile(batch).iter_batches(10_000, columns=["source_id", *FIELDS, *STAMPS]):
        for row in rows.to_pylist():
            row["rating"], row["fetched_at"] = float(row["rating"]), row["fetched_at"].isoformat()
            key, values, stamps = row["source_id"], [row[name] for name in FIELDS], [row[name] for name in STAMPS]
            stored = db.execute(find, [key]).fetchone()
            if stored is None:
                db.execute(insert, [key, *values, *stamps])
            elif list(stored) == values:
                db.execute(touch, [*stamps, key])
            else:
                for name, old, new in zip(FIELDS, stored, values, strict=True):
                    if old != new:
                        db.execute("INSERT INTO changes VALUES (?, ?, ?, ?, ?)", [key, name, old, new, stamps[0]])
                db.execute(update, [*values, *stamps, key])
db.close()
