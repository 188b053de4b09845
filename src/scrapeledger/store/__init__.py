"""The third stage: batches to current state and a change log in DuckDB."""
