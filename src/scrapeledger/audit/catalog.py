"""What the store holds: its schemas, sources and items, found by the names that a person types."""

from collections.abc import Collection
from dataclasses import dataclass

from scrapeledger.store import ledger
from scrapeledger.store.ledger import Timeline
from scrapeledger.store.sql import Connection, column, count
from scrapeledger.workspace.errors import UsageError, suggest
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.schema import Schema

PRICE = "price_cents"
_CANDIDATES = 20


@dataclass(frozen=True)
class Scope:
    """One schema, and the timelines of the chosen sources in it."""

    schema: Schema
    timelines: list[Timeline]


def scopes(db: Connection, workspace: Workspace, sources: Collection[str]) -> list[Scope]:
    timelines = ledger.timelines(db)
    known = [*workspace.source_names(), *(line.source for line in timelines)]
    for source in sources:
        if source not in known:
            raise UsageError(f"There is no source {source!r} in the store. {suggest(source, known)}")
    chosen = [line for line in timelines if not sources or line.source in sources]
    return [
        Scope(schema, lines)
        for table, schema in ledger.schemas(db).items()
        if (lines := [line for line in chosen if line.table == table])
    ]


def prices_to_pay(schema: Schema) -> list[str]:
    money = [field for field in schema.tracked if schema.fields[field].type == "money"]
    return [PRICE] if PRICE in money else money


def check_logged(field: str, schemas: list[Schema]) -> None:
    logged = ["listed", *(name for schema in schemas for name in schema.tracked)]
    if field in logged or not schemas:
        return
    if any(field in schema.fields for schema in schemas):
        raise UsageError(f"{field!r} has `track = false`, so its changes are not logged. `trace` shows its readings.")
    raise UsageError(f"There is no field {field!r}. {suggest(field, logged)}")


def find_item(db: Connection, workspace: Workspace, source: str, source_id: str) -> tuple[Schema, Timeline]:
    """Where the item was seen last, or else where a repair withdrew it. A source may have moved between schemas."""
    places = [(scope.schema, line) for scope in scopes(db, workspace, [source]) for line in scope.timelines]
    seen = {
        moment: (schema, line)
        for schema, line in places
        for moment in column(db, f"SELECT last_seen FROM {line.items} WHERE source_id = ?", [source_id])
    }
    if seen:
        return seen[max(seen)]
    retired = "SELECT count(*) FROM _ledger.retired WHERE timeline = ? AND source_id = ?"
    for schema, line in places:
        if count(db, retired, [line.number, source_id]):
            return schema, line
    hint = _near_items(db, places, source_id)
    raise UsageError(f"The source {source!r} has no item {source_id!r} in the store. {hint}")


def _near_items(db: Connection, places: list[tuple[Schema, Timeline]], typed: str) -> str:
    """People also paste an item's URL, or type a part of its title."""
    near = []
    for schema, line in places:
        titled = f"OR contains(lower({title_of(schema)}), lower($typed))"
        meant = f"SELECT source_id FROM {line.items} item WHERE url = $typed {titled} ORDER BY 1 LIMIT 3"
        if found := column(db, meant, {"typed": typed}):
            return f"Did you mean {' or '.join(map(repr, found))}?"
        near += column(
            db,
            f"""SELECT source_id FROM {line.items}
                ORDER BY jaro_winkler_similarity(lower(source_id), lower(?)) DESC, 1 LIMIT {_CANDIDATES + 1}""",
            [typed],
        )
    return suggest(typed, near)


def title_of(schema: Schema) -> str:
    """SQL for what people call the row `item`."""
    named = [field for field in ("title", "name") if field in schema.fields and schema.fields[field].type == "text"]
    return f'item."{named[0]}"' if named else "NULL::VARCHAR"
