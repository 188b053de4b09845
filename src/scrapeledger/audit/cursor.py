"""The file that remembers how far a client's deliveries have come."""

from datetime import datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from scrapeledger.audit.changes import Selection
from scrapeledger.store import ledger
from scrapeledger.store.sql import Connection, count, row
from scrapeledger.store.tables import log_table
from scrapeledger.workspace.errors import ScrapeError, UsageError
from scrapeledger.workspace.files import atomic, read_text
from scrapeledger.workspace.formats import decode_versioned

FORMAT = 2
_START_AGAIN = "Delete it to get everything from the start, and have the client replace its copy with that delivery."


class Cursor(msgspec.Struct, kw_only=True):
    format: int
    store: str
    commit: int
    learned_at: datetime | None
    """When the store last learned something. One restored from a backup reuses commit numbers, but never this time."""
    filters: Selection


def resume(db: Connection, path: Path, selection: Selection) -> tuple[int, Cursor]:
    """The last commit that was delivered, and the cursor to save once the rest has been."""
    if selection.until:
        raise UsageError("With --until, the cursor would move past changes that it never delivered. Leave it out.")
    store, commit = row(db, "SELECT id, commits FROM _ledger.store")
    (learned_at,) = row(db, f"SELECT max(moment) FROM ({_moments(db)})")
    reached = Cursor(format=FORMAT, store=store, commit=commit, learned_at=learned_at, filters=selection)
    saved = _read(path)
    if saved is None:
        return 0, reached
    if saved.store != store:
        raise ScrapeError(f"{path} is from another store, or from before this one was rebuilt. {_START_AGAIN}")
    if saved.commit > commit or not _remembers(db, saved.learned_at):
        raise ScrapeError(f"{path} has seen history that the store lacks, as after a restored backup. {_START_AGAIN}")
    # An age such as 7d is fixed by the first delivery; if it moved on, a late change could fall behind it.
    if replace(selection, since=saved.filters.since) != saved.filters:
        raise UsageError(
            f"{path} was made with {_as_options(saved.filters)}, and other filters would skip or repeat rows. "
            "Use the same ones, or another cursor file."
        )
    return saved.commit, replace(reached, filters=saved.filters)


def save(cursor: Cursor, path: Path) -> None:
    with atomic(path.resolve(), replace=True) as draft:
        draft.write_bytes(msgspec.json.encode(cursor) + b"\n")


def _read(path: Path) -> Cursor | None:
    text = read_text(path).strip() if path.exists() else ""
    if not text:
        return None
    try:
        cursor = decode_versioned(text, Cursor, FORMAT, path)
        if cursor.format == 1:
            # It had one `source` and one `field` at most.
            filters = msgspec.json.decode(text)["filters"]
            filters |= {f"{key}s": [filters[key]] for key in ("source", "field") if key in filters}
            cursor.filters = msgspec.convert(filters, Selection)
        return cursor
    except msgspec.MsgspecError as error:
        raise UsageError(f"{path} is not a cursor ({error}). Restore it, or name a new file to start again.") from None


def _moments(db: Connection) -> str:
    parts = ["SELECT recorded_at AS moment FROM _ledger.batches"]
    parts += [
        f"SELECT {moment} FROM {log_table(table)}"
        for table in ledger.schemas(db)
        for moment in ("recorded_at", "retracted_at")
    ]
    return " UNION ALL ".join(parts)


def _remembers(db: Connection, moment: datetime | None) -> bool:
    return moment is None or count(db, f"SELECT count(*) FROM ({_moments(db)}) WHERE moment = ?", [moment]) > 0


def _as_options(filters: Selection) -> str:
    options = [f"--source {source}" for source in sorted(filters.sources)]
    options += [f"--field {field}" for field in sorted(filters.fields)]
    if filters.drops:
        options.append("--drops")
    return " ".join(options) or "no filters"
