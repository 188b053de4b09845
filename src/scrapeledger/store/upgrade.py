"""Bringing a store of an earlier format up to date as it is opened, so that no other code knows of formats."""

from scrapeledger.sql import Connection, count, transaction
from scrapeledger.store import ledger, past
from scrapeledger.store.tables import widen_items
from scrapeledger.store.views import create_views


def upgrade(db: Connection) -> None:
    """Add the tables and columns that the store lacks, and make the views anew. No item or event changes."""
    if not count(db, "SELECT count(*) FROM duckdb_tables()"):
        ledger.create(db)
        return
    found = count(db, "SELECT format FROM _ledger.store")
    with transaction(db):
        if found == 1:
            ledger.create_tables_for_known_at(db)
            past.recover_commits(db, list(ledger.schemas(db).values()))
        timelines = ledger.timelines(db)
        for schema in ledger.schemas(db).values():
            sharing = [timeline for timeline in timelines if timeline.table == schema.table]
            for timeline in sharing:
                widen_items(db, timeline.items, schema)
                if found == 1:
                    past.recover_former_items(db, schema, timeline)
            create_views(db, schema, sharing, first_time=False)
        db.execute("ALTER TABLE _ledger.batches ADD COLUMN IF NOT EXISTS voided_at TIMESTAMPTZ")
        ledger.create_runs_view(db)
        db.execute("UPDATE _ledger.store SET format = ?", [ledger.FORMAT])
