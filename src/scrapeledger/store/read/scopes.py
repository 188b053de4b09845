"""Which tables a choice of sources comes to, and which of a schema's fields people go by."""

from collections.abc import Collection
from dataclasses import dataclass

from scrapeledger.config.schema import Schema
from scrapeledger.errors import UsageError, suggest
from scrapeledger.sql import Connection, name
from scrapeledger.store import ledger
from scrapeledger.store.ledger import Timeline
from scrapeledger.workspace.layout import Layout

_PRICE = "price_cents"


@dataclass(frozen=True)
class Scope:
    """One schema, and the timelines of the chosen sources in it."""

    schema: Schema
    timelines: list[Timeline]


def scopes_of(db: Connection, workspace: Layout, sources: Collection[str]) -> list[Scope]:
    """The tables that these sources fill, or else all. An unknown source is an error."""
    timelines = ledger.timelines(db)
    known = [*workspace.source_names(), *(timeline.source for timeline in timelines)]
    for source in sources:
        if source not in known:
            raise UsageError(f"There is no source {source!r} in the store. {suggest(source, known)}")
    chosen = [timeline for timeline in timelines if not sources or timeline.source in sources]
    scopes = [
        Scope(schema, [timeline for timeline in chosen if timeline.table == table])
        for table, schema in ledger.schemas(db).items()
    ]
    return [scope for scope in scopes if scope.timelines]


def prices_to_pay(schema: Schema) -> list[str]:
    """The price, or else every tracked money field."""
    money = [field for field in schema.tracked if schema.fields[field].type == "money"]
    return [_PRICE] if _PRICE in money else money


def title_of(schema: Schema) -> str:
    """SQL for what people call the row `item`."""
    for field in ("title", "name"):
        if field in schema.fields and schema.fields[field].type == "text":
            return f"item.{name(field)}"
    return "NULL::VARCHAR"


def text_of(schema: Schema, field: str) -> str:
    """SQL for a code or an address of the row `item`, such as its `sku`. Null if the schema has no such field."""
    if field in schema.fields and schema.fields[field].type in ("text", "integer"):
        return f"item.{name(field)}::VARCHAR"
    return "NULL::VARCHAR"


def stated_page_of(schema: Schema) -> str:
    """SQL for the address of the row `item` as its page states it: `product_url`, `job_url` and so on."""
    return text_of(schema, f"{schema.entity}_url")
