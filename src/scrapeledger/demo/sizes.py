"""What the week takes as changes, beside what it would take as a snapshot a day."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from scrapeledger.store import connection
from scrapeledger.store.sql import Connection, count, literal
from scrapeledger.workspace.layout import Workspace

_VALUES = "source, source_id, title, price_cents, currency, in_stock, rating::DECIMAL(3, 2)"
_STATE = f"SELECT {_VALUES}, last_seen FROM products"
_CHANGES = "SELECT product_id, field, old_value, new_value, changed_at FROM product_changes"
_SNAPSHOT = f"SELECT {_VALUES}, {{0}} FROM products_at({{0}}) WHERE listed"


class Size(NamedTuple):
    rows: int
    bytes: int


def measure(workspace: Workspace) -> tuple[Size, Size]:
    """Diff-only and snapshots, both as CSV: at this size a database file is nearly all empty blocks."""
    with connection.reading(workspace) as db:
        ends = db.execute("SELECT ended_at FROM runs").fetchall()
        return _size(db, [_STATE, _CHANGES]), _size(db, [_SNAPSHOT.format(literal(end)) for (end,) in ends])


def _size(db: Connection, selects: list[str]) -> Size:
    rows = size = 0
    with TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        for select in selects:
            rows += count(db, f"COPY ({select}) TO {literal(path)} (HEADER false)")
            size += path.stat().st_size
    return Size(rows, size)
