"""`store.duckdb`: each item's current state and its changes. No other package knows its private tables.

Start with `ingest`. `plan` puts a source's runs in order, `apply/` turns them into items and events, and `read/`
answers queries. `tables` and `ledger` define the private tables, and `views` the public ones. A *timeline* is one
source's history in one table.
"""
