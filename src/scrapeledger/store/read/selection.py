"""Choosing what to read from the store: tables, sources, fields and times, and items by their titles."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from scrapeledger.config.schema import Field, Schema
from scrapeledger.errors import UsageError, suggest
from scrapeledger.formats.percent import read_percent
from scrapeledger.sql import Connection, literal, name, one_of
from scrapeledger.store import ledger
from scrapeledger.store.judging import moved_by, prices_to_pay
from scrapeledger.store.ledger import Timeline
from scrapeledger.store.tables import log_table
from scrapeledger.store.views import all_items
from scrapeledger.workspace.layout import Layout

_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u2e80-\ud7af]")
"""Thai, Lao, Chinese, Japanese and Korean, where no space marks the end of a word."""


@dataclass(frozen=True)
class StoredTable:
    """One of the store's tables, such as `products`, limited to some of the sources that fill it."""

    schema: Schema
    timelines: list[Timeline]

    @property
    def sources(self) -> list[str]:
        return [timeline.source for timeline in self.timelines]

    @property
    def items(self) -> str:
        """SQL for the items of these sources."""
        return all_items(self.timelines)

    @property
    def log(self) -> str:
        """SQL for the table's change log, which holds the events of its other sources too."""
        return log_table(self.schema.table)


def stored_tables(db: Connection, workspace: Layout, sources: Collection[str]) -> list[StoredTable]:
    """The tables that these sources fill, or all tables if none is named. An unknown source is an error."""
    chosen = ledger.timelines(db, sources)
    for source in set(sources).difference(timeline.source for timeline in chosen):
        known = [*workspace.source_names(), *(timeline.source for timeline in ledger.timelines(db))]
        if source not in known:
            raise UsageError(f"There is no source {source!r} in the store. {suggest(source, known)}")
    tables = [
        StoredTable(schema, [timeline for timeline in chosen if timeline.table == table_name])
        for table_name, schema in ledger.schemas(db).items()
    ]
    return [table for table in tables if table.timelines]


class Selection(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The filters of `changes` and `items`. An empty set means all. Cursor files store these field names."""

    sources: frozenset[str] = frozenset()
    source_id: str | None = None
    fields: frozenset[str] = frozenset()
    drops: bool = False
    min_percent: Decimal | None = None
    since: datetime | None = None
    until: datetime | None = None

    @property
    def is_of_moves(self) -> bool:
        """Whether `--drops` or `--min` is given, so that only changes of numbers are wanted."""
        return self.drops or self.min_percent is not None

    def can_move(self, field: Field) -> bool:
        """Whether `drops` and `min_percent` have a meaning for the field."""
        return field.type == "money" if self.drops else field.numeric

    def tables(self, db: Connection, workspace: Layout) -> list[StoredTable]:
        """The tables to look in."""
        tables = stored_tables(db, workspace, self.sources)
        if tables:
            self.check([table.schema for table in tables])
        return tables

    def check(self, schemas: list[Schema]) -> None:
        """Raise an error if a filter could match nothing in any of these schemas."""
        logged = ["listed", *(field for schema in schemas for field in schema.tracked)]
        for field in self.fields.difference(logged):
            if any(field in schema.fields for schema in schemas):
                raise UsageError(
                    f"{field!r} has `track = false`, so its changes are not logged. `trace` shows its values."
                )
            raise UsageError(f"There is no field {field!r}. {suggest(field, logged)}")
        numbers = {field for schema in schemas for field in self._moving_fields(schema)}
        others = self.fields - numbers
        if self.is_of_moves and (others or not numbers):
            purpose = "--drops is for money fields" if self.drops else "--min is for numeric fields"
            lacking = f"{min(others)!r} is not one" if others else "none is tracked here"
            raise UsageError(f"{purpose}, and {lacking}. Leave it out to see all changes.")

    def of_items(self) -> str:
        """SQL for whether a row is of a chosen item."""
        conditions = ["true"]
        if self.sources:
            conditions.append(one_of("source", self.sources))
        if self.source_id:
            conditions.append(f"source_id = {literal(self.source_id)}")
        return " AND ".join(conditions)

    def of_time(self, moment: str) -> str:
        """SQL for whether the column `moment` is in the chosen time."""
        conditions = ["true"]
        if self.since:
            conditions.append(f"{moment} >= {literal(self.since)}")
        if self.until:
            conditions.append(f"{moment} <= {literal(self.until)}")
        return " AND ".join(conditions)

    def of_events(self, schema: Schema) -> str:
        """SQL for whether an event, as `judging.described` has it, passes every filter."""
        conditions = [self.of_items(), self.of_time("changed_at")]
        if self.is_of_moves:
            conditions.append(one_of("field", self._moving_fields(schema)))
            conditions.append("what = 'drop'" if self.drops else "what IN ('drop', 'rise')")
        elif self.fields:
            conditions.append(one_of("field", self.fields))
        if self.min_percent is not None:
            conditions.append(moved_by("percent", literal(self.min_percent)))
        return " AND ".join(conditions)

    def _moving_fields(self, schema: Schema) -> list[str]:
        if self.drops and not self.fields:
            return prices_to_pay(schema)
        numbers = [field for field in schema.tracked if self.can_move(schema.fields[field])]
        return [field for field in numbers if not self.fields or field in self.fields]


def parse_percent(text: str | None) -> Decimal | None:
    """The value of `--min`."""
    if text is None:
        return None
    try:
        return read_percent(str(text))
    except ValueError as error:
        raise UsageError(f"--min: {error}.") from None


def title_of(schema: Schema) -> str:
    """SQL for the title of the row `item`."""
    return text_of(schema, schema.title_field or "")


def has_words(title: str, typed: str) -> str:
    """SQL for whether `title` has each typed word or its plural, in any case and with any accents.

    They must be whole words, so that a mistyped key does not find a title by chance.
    """
    tests = []
    for word in (word.strip(",.;:") or word for word in typed.split()):
        if _UNSPACED_SCRIPT.search(word):
            tests.append(f"contains(lower({title}), lower({literal(word)}))")
        else:
            escaped = f"regexp_escape(lower(strip_accents({literal(word)})))"
            pattern = rf"'(^|[^\pL\pN])' || {escaped} || '(e?s)?($|[^\pL\pN])'"
            tests.append(f"regexp_matches(lower(strip_accents({title})), {pattern})")
    return " AND ".join(tests) or "false"


def text_of(schema: Schema, field: str) -> str:
    """SQL for a code or an address of the row `item`, such as its `sku`. Null if the schema has no such field."""
    if field in schema.fields and schema.fields[field].type in ("text", "integer"):
        return f"item.{name(field)}::VARCHAR"
    return "NULL::VARCHAR"


def stated_page_of(schema: Schema) -> str:
    """SQL for the address of the row `item` as its page states it: `product_url`, `job_url` and so on."""
    return text_of(schema, f"{schema.entity}_url")
