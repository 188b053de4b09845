"""How far each source has come in the mirror. Postgres keeps that, so it moves in one transaction with the rows."""

import msgspec

from scrapeledger.commands.mirror.server import Database
from scrapeledger.errors import Error, newer_format
from scrapeledger.store.read.feed import Cursor

TABLE = "scrape_cli_cursors"
_FORMAT = 2


class Share(msgspec.Struct):
    """What one source has in one of the mirror's tables."""

    columns: list[str]
    rows: int
    last_id: int = 0
    ids: str = ""
    values: str = ""
    """The last four are its `RowsDigest`. Format 1 has only `rows`, so all its rows are compared once."""


class Position(msgspec.Struct):
    """What the mirror has of one source. Postgres keeps these names."""

    cursor: Cursor
    runs: list[str]
    """Some of its runs. They tell a rebuilt store from another workspace that has a source of the same name."""
    tables: dict[str, Share]


def read_positions(database: Database) -> dict[str, Position]:
    """Each mirrored source's position. The table for them is made if need be."""
    if not database.columns_of(TABLE):
        database.create(TABLE, "source text PRIMARY KEY, format integer, delivered_at timestamptz, position json")
    place = f"{database.namespace}.{TABLE} in Postgres"
    saved = database.execute(f'SELECT source, format, "position"::text FROM {database.qualified(TABLE)}').fetchall()
    positions = {}
    for source, format, text in saved:
        if format > _FORMAT:
            raise newer_format(place, format, _FORMAT)
        try:
            positions[source] = msgspec.json.decode(text, type=Position)
        except msgspec.MsgspecError as error:
            raise Error(f"{place} is damaged ({error}). Drop it, and deliver again with --replace.") from None
    return positions


def save_positions(database: Database, reached: dict[str, Position], *, forget_others: bool) -> None:
    """Record these positions, in place of the same sources' earlier ones."""
    table = database.qualified(TABLE)
    database.execute(f"DELETE FROM {table} WHERE $1 OR source = ANY($2)", [forget_others, list(reached)])
    for source, position in reached.items():
        text = msgspec.json.encode(position).decode()
        database.execute(f"INSERT INTO {table} VALUES ($1, $2, now(), $3)", [source, _FORMAT, text])
