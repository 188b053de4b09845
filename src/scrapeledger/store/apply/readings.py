"""Looking up how other extractor versions read a page, so that a new version is not mistaken for a change.

`parse` embeds such readings in whichever of two adjacent batches it parses later. Replaced batches and comparison-only
batches supply readings too, and a base keeps those of the batches that it replaces.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

import pyarrow as pa

from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import items_of, other_readings_of
from scrapeledger.config.schema import Schema
from scrapeledger.sql import TYPES, column, commas, literal, name, registered
from scrapeledger.store.apply.records import FieldValues, ItemRow, OpenRun, StoredItem
from scrapeledger.store.apply.rules import OtherVersions
from scrapeledger.store.plan import Choice, Plan
from scrapeledger.store.tables import WorkTables, capture_id_of

_Index = dict[tuple[str, str | None, str], list[FieldValues]]
"""Readings by key, capture and version."""


class Readings:
    """Looks up readings for the items in memory. Each batch is read when it is first asked for."""

    def __init__(self, work: WorkTables, plan: Plan, keys: Callable[[], Iterable[str]]) -> None:
        self._work = work
        self._plan = plan
        self._keys = keys
        self._relations: dict[tuple[int, int], tuple[list[str], str | None]] = {}
        self._indexes: dict[str, _Index] = {}

    def across(self, run: OpenRun, item: StoredItem, row: ItemRow) -> OtherVersions | None:
        """How other versions read the item's last page and the row's page. None if the version has not changed."""
        if item.version == run.version:
            return None
        if (item.batch, run.id) not in self._relations:
            before, now = self._plan.choice_of(item.batch), self._plan.choice_of(run.id)
            relations = readings_between(self._work.schema, self._plan, before, now)
            self._relations[item.batch, run.id] = relations, before.third_version(now)
        relations, third = self._relations[item.batch, run.id]
        indexes = [self._index(relation) for relation in relations]

        def reading(capture_id: str | None, at: int, version: str | None) -> FieldValues:
            # When keys shift along a list, a key that the item has released now belongs to another item on that page.
            keys = {
                entry.key
                for entry in item.keys
                if not (run.rules.checks_identity and entry.until and entry.until <= at)
            }
            if not any(entry.key == item.source_id for entry in item.keys):
                keys.add(item.source_id)
            return _agreed(
                [each for index in indexes for key in keys for each in index.get((key, capture_id, version or ""), ())]
            )

        last, new = (item.capture_id, item.last_seen), (row.capture_id, row.at)
        found = OtherVersions(
            reading(*last, run.version), reading(*new, item.version), reading(*last, third), reading(*new, third)
        )
        return found if any(found) else None

    def embedded(self, run: OpenRun, key: str, item: StoredItem) -> FieldValues | None:
        """The reading of the item's last page that is embedded in the run's batch, under one of the item's keys."""
        if not run.batch.info.has_other_readings:
            return None
        found = self._index(_embedded_in(run.batch, self._work.schema)).get((key, item.capture_id, run.version))
        return found[-1] if found else None

    def forget(self) -> None:
        """Clear the cache, because more items have been loaded."""
        self._indexes.clear()

    def _index(self, relation: str) -> _Index:
        if relation not in self._indexes:
            index: _Index = defaultdict(list)
            with registered(self._work.db, "chosen", pa.table({"key": pa.array(set(self._keys()), pa.string())})):
                found = self._work.db.sql(f"FROM ({relation}) WHERE source_id IN (FROM chosen)").to_arrow_table()
            for values in found.to_pylist():
                index[values.pop("source_id"), values.pop("capture_id"), values.pop("_version")].append(values)
            self._indexes[relation] = index
        return self._indexes[relation]


def _agreed(readings: list[FieldValues]) -> FieldValues:
    """The values on which the readings agree. Duplicates on one page that disagree prove nothing."""
    given = defaultdict(set)
    for values in readings:
        for field, value in values.items():
            if value is not None:
                given[field].add(value)
    return {field: values.pop() for field, values in given.items() if len(values) == 1}


def readings_between(schema: Schema, plan: Plan, before: Choice, now: Choice) -> list[str]:
    """Queries for the readings that may link two runs of different versions."""
    others = [before.reading_by(now.counted.version), now.reading_by(before.counted.version)]
    if third := before.third_version(now):
        others += [before.reading_by(third), now.reading_by(third)]
    found = _readings_in(schema, [before.counted, now.counted], filter(None, others))
    if plan.base and before.counted.info.id in plan.base.batch_ids:
        found += _kept_in_base(schema, plan)
    return found


def readings_to_keep(work: WorkTables, plan: Plan) -> str | None:
    """A query for the readings that later runs may need from the batches that `prune` is about to remove."""
    parts = []
    batch_ids = column(work.db, f"SELECT DISTINCT _batch FROM {work.items}")
    for choice in (plan.choice_of(batch_id) for batch_id in batch_ids):
        versions = {batch.version for batch in choice.batches} - {choice.counted.version}
        relations = _readings_in(work.schema, [choice.counted], filter(None, map(choice.reading_by, sorted(versions))))
        parts += [f"SELECT *, {choice.counted.info.id} AS _batch FROM ({relation})" for relation in relations]
    if plan.base:
        in_base = f"(SELECT unnest({sorted(plan.base.batch_ids.intersection(batch_ids))}::BIGINT[]) AS _batch)"
        parts += [f"FROM ({relation}), {in_base}" for relation in _kept_in_base(work.schema, plan)]
    if not parts:
        return None
    keys = "unnest(coalesce(list_distinct(list_transform(_keys, lambda _held: _held.key)), [source_id]))"
    return f"""
        SELECT reading.* EXCLUDE (_batch) FROM ({" UNION ALL BY NAME ".join(parts)}) reading
        SEMI JOIN (SELECT {keys} AS _key, _batch, _version, {capture_id_of("own")} AS _last FROM {work.items} own) item
        ON _key = source_id AND item._batch = reading._batch
            AND (capture_id = _last) <> (reading._version = item._version)"""


def typed_fields(batch: Batch, schema: Schema) -> list[str]:
    """SQL for each field of `schema` in a batch's rows, typed as the store types it. One that it lacks is null."""
    read = batch.info.fields_read
    return [
        f"{name(field) if field in read else 'NULL'}::{TYPES[spec.type]} AS {name(field)}"
        for field, spec in schema.fields.items()
    ]


def _readings_in(schema: Schema, counted: Iterable[Batch], others: Iterable[Batch]) -> list[str]:
    """The `other_readings` of batches that count, and the rows of other batches."""
    embedded = [_embedded_in(batch, schema) for batch in counted if batch.info.has_other_readings and batch.is_sound()]
    return embedded + [_as_readings(batch, schema, items_of(batch)) for batch in others if batch.is_sound()]


def _embedded_in(batch: Batch, schema: Schema) -> str:
    return _as_readings(batch, schema, other_readings_of(batch))


def _as_readings(batch: Batch, schema: Schema, rows: str) -> str:
    columns = ["source_id", "capture_id", f"{literal(batch.version)} AS _version", *typed_fields(batch, schema)]
    return f"SELECT {commas(columns)} FROM {rows}"


def _kept_in_base(schema: Schema, plan: Plan) -> list[str]:
    if not (plan.base and plan.base.readings):
        return []
    # The empty part supplies fields that were added since the base was written.
    fields = "".join(f", NULL::{TYPES[spec.type]} AS {name(field)}" for field, spec in schema.fields.items())
    return [f"FROM {plan.base.readings} UNION ALL BY NAME SELECT NULL::VARCHAR AS source_id {fields} WHERE false"]
