"""`import`: old CSV, JSON and Parquet snapshots, as batches with no capture."""
