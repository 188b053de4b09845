"""What the rules work on: items, rows, runs and events, as plain Python objects.

Their times are microseconds since 1970, because DuckDB hands over a number many times faster than a datetime.
"""

from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime, timedelta
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec import Struct

from scrapeledger.batch.base import Outcome
from scrapeledger.batch.columns import ITEM
from scrapeledger.batch.info import Batch
from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.sql import Connection, column, commas, count, literal, name, row

Time = int
NEVER_READ: Time = -(2**62)

FieldValues = dict[str, Any]
"""By field name. Every field of the table is there, with None for no value."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def micros(when: datetime | timedelta | None) -> Time:
    """A time or a duration, as the rules count it."""
    assert when is not None
    return (when if isinstance(when, timedelta) else when - _EPOCH) // timedelta(microseconds=1)


class ItemKey(NamedTuple):
    """A key that an item has had, with the time at which it stopped belonging to the item, if it has."""

    key: str
    since: Time
    until: Time | None = None


class StoredItem(Struct, gc=False):
    """An item's state after its last observation and any later misses. `store/tables.py` describes the columns."""

    values: FieldValues
    id: int
    source_id: str
    first_seen: Time
    last_seen: Time
    batch: int
    version: str
    url: str | None = None
    requested_url: str | None = None
    linked_from: str | None = None
    capture_id: str | None = None
    version_since: Time | None = None
    delisted_at: Time | None = None
    missing_since: Time | None = None
    miss_held: bool | None = None
    miss_basis: str | None = None
    miss_unasked: bool | None = None
    lost_values: bool | None = None
    price_form: str | None = None
    digest: int | None = None
    learned: int = 0
    keys: tuple[ItemKey, ...] = ()
    # These say more about a few fields, and are mostly empty.
    stale: dict[str, Time] = {}
    held: dict[str, str] = {}
    logged: FieldValues = {}
    currency: dict[str, str] = {}
    jumps: dict[str, int] = {}

    @property
    def key(self) -> str | None:
        """The item's current key. None if that key now belongs to something else."""
        if not self.keys:
            return self.source_id
        return None if self.keys[-1].until else self.keys[-1].key


class ItemRow(Struct, gc=False):
    """One item as one page gave it."""

    values: FieldValues
    key: str
    source_id: str
    """The `source_id` of its item. That is the key, unless `identity` finds otherwise."""
    number: int
    position: int | None
    at: Time
    url: str | None
    requested_url: str | None
    """None unless it was redirected."""
    linked_from: str | None
    capture_id: str | None
    unreadable: Collection[str] | None
    """The fields that the extractor could not read."""
    price_form: str | None
    """If the row has no currency: its price as the page wrote it, with 1 for the number, as in `$1`."""
    digest: int
    """A hash of all that the rules look at."""

    @property
    def order(self) -> tuple[object, ...]:
        """The key that sorts an item's rows by page and position, with those that lack one last."""
        return self.url is None, self.url, self.position is None, self.position, self.at, self.number


class PageRow(NamedTuple):
    """A row that is not an item. It says that a page failed, is gone, had no items or has moved."""

    outcome: str
    key: str | None
    url: str
    requested_url: str
    capture_id: str
    gave_items: bool
    """Other rows of that capture are items."""


class NewEvent(Struct, gc=False):
    """One entry for the log. `store/tables.py` has its columns and its kinds."""

    item_id: int
    source_id: str
    batch: int
    field: str
    kind: str
    step: int
    old_value: Any
    new_value: Any
    changed_at: Time
    previous_seen_at: Time
    url: str | None
    capture_id: str | None
    cause: str | None = None
    old_currency: str | None = None
    new_currency: str | None = None


class OpenRun:
    """A run that is being applied: its settings, the decisions made so far, and queries over all of its rows."""

    def __init__(
        self, db: Connection, batch: Batch, table: Schema, all_rows: str, previous_start: datetime | None = None
    ) -> None:
        info = batch.info
        self.batch = batch
        self.id = info.id
        self.version = batch.version
        self.rules = info.rules
        self.started_at = micros(info.run.started_at)
        self.ended_at = micros(info.run.ended_at)
        self.previous_start = micros(previous_start or info.run.started_at)
        """When the run before it began."""
        self.lost_since = self.previous_start if info.delist_after_days == "never" else NEVER_READ
        """An item last seen before this time does not count as lost by this run."""
        self.fields = table.fields | {
            field: spec for field, spec in info.schema.fields.items() if field in table.fields
        }
        """Each field of the table, with the batch's own settings where it has them."""
        self.fields_read = info.fields_read
        self.fields_lacking = table.fields.keys() - self.fields_read
        self.amounts = [field for field, spec in self.fields.items() if spec.type == "money"]
        self.numbers = {field for field, spec in self.fields.items() if spec.numeric and spec.track}
        """The tracked ones."""
        self.title_fields = info.title_fields
        self.titles_in: Callable[[FieldValues], object] = (
            itemgetter(*self.title_fields) if self.title_fields else lambda _: None
        )

        self.outcome = Outcome()
        self.pages: list[PageRow] = []
        self.outvoted: set[int] = set()
        """The numbers of the duplicate rows that lost."""
        self.blocked: set[str] = set()
        """The items for which a block page answered."""
        self.present_before = 0
        """How many items were listed and not missing when it began."""
        self._db = db
        self.all_rows = all_rows
        """A SQL relation, from `item_table.typed_rows`. The rules are handed only the rows that may have changed."""
        self.item_rows = f"(FROM {self.all_rows} WHERE outcome = {literal(ITEM)})"

    @property
    def is_meant_whole(self) -> bool:
        """Whether the run tried to cover the whole source. Only then does a missing item mean anything."""
        return bool(self.batch.run.complete or self.batch.run.problem)

    @cached_property
    def may_be_constant(self) -> list[str]:
        """The fields that may have their values whatever the page says."""
        info = self.batch.info
        if info.extractor.fixed_fields is not None:
            return list(info.extractor.fixed_fields)
        always = [field for field in self.fields_read if info.counts.filled.get(field) == info.counts.items]
        return [
            field
            for field in always
            if field != CURRENCY
            and [field] != self.title_fields
            and self.fields[field].type not in ("money", "boolean")
        ]

    @cached_property
    def constants(self) -> list[str]:
        """The fields that really are constant. Without rules to say which, these are the ones that all items share."""
        fields = self.may_be_constant
        if not fields or self.batch.info.extractor.fixed_fields is not None:
            return fields
        tests = commas(f"min({name(field)}) = max({name(field)})" for field in fields)
        shared = row(self._db, f"SELECT {tests} FROM {self.item_rows}")
        return [field for field, is_shared in zip(fields, shared, strict=True) if is_shared]

    def list_pages(self) -> set[str]:
        """The list pages that led to its items, or gave them."""
        return set(column(self._db, f"SELECT DISTINCT coalesce(_linked_from, url) FROM {self.item_rows}")) - {None}

    def pages_among(self, urls: Iterable[str | None]) -> set[str]:
        """Those of `urls` that any of its rows names."""
        named = f"SELECT unnest([url, requested_url, _linked_from, _linked_as]) FROM {self.all_rows}"
        return set(column(self._db, f"{named} INTERSECT SELECT unnest(?::VARCHAR[])", [list(urls)])) - {None}

    def count_keys(self) -> int:
        return count(self._db, f"SELECT count(DISTINCT source_id) FROM {self.item_rows}")

    def count_keys_by(self, page: str, urls: Iterable[str]) -> dict[str, int]:
        """How many keys each of `urls` gave. `page` is SQL for a row's page."""
        select = f"""SELECT {page} AS _page, count(DISTINCT source_id) FROM {self.item_rows}
                     WHERE _page IN (SELECT unnest(?::VARCHAR[])) GROUP BY _page"""
        return dict(self._db.execute(select, [list(urls)]).fetchall())
