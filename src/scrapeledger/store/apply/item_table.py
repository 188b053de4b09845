"""Converting rows, items and events between DuckDB's tables and the objects in `records`. It applies no rules."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import compress, groupby, repeat
from operator import attrgetter, itemgetter
from typing import Any

import pyarrow as pa
from msgspec import Struct

from scrapeledger.batch.columns import FIELD_TYPES, ITEMLESS, TIME
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import linked_from, tagged_rows_of
from scrapeledger.config.schema import CURRENCY, FieldType, Schema
from scrapeledger.sql import Connection, column, commas, literal, name, registered, row, to_json
from scrapeledger.store import tables
from scrapeledger.store.apply.readings import typed_fields
from scrapeledger.store.apply.records import NEVER_READ, FieldValues, ItemKey, ItemRow, NewEvent, StoredItem
from scrapeledger.store.tables import NEVER, WorkTables, capture_columns, capture_id_of, item_columns

ROWS_IN_MEMORY = 2_000_000

_TEXT, _NUMBER, _FLAG = pa.string(), pa.int64(), pa.bool_()
_ITEM_COLUMNS = {
    "id": _NUMBER,
    "source_id": _TEXT,
    "first_seen": TIME,
    "last_seen": TIME,
    "_batch": _NUMBER,
    "_version": _TEXT,
    "url": _TEXT,
    "requested_url": _TEXT,
    "_linked_from": _TEXT,
    "capture_id": _TEXT,
    "_version_since": TIME,
    "delisted_at": TIME,
    "_missing_since": TIME,
    "_miss_held": _FLAG,
    "_miss_basis": _TEXT,
    "_miss_unasked": _FLAG,
    "_lost_values": _FLAG,
    "_price_form": _TEXT,
    "_digest": pa.uint64(),
    "_learned": _NUMBER,
}
"""In the order of `StoredItem`, whose attributes have these names without the underscore."""
_KEYS = pa.list_(pa.struct({"key": _TEXT, "since": TIME, "until": TIME}))
_STAMPS = set(map(name, ("last_seen", "_batch", "_capture_uuid", "_capture_name")))
_EVENT_COLUMNS = dict.fromkeys(("source_id", "field", "kind", "url", "capture_id"), _TEXT)
_EVENT_COLUMNS |= dict.fromkeys(("cause", "old_currency", "new_currency"), _TEXT)
_EVENT_COLUMNS |= {"item_id": _NUMBER, "batch": _NUMBER, "step": _NUMBER, "changed_at": TIME, "previous_seen_at": TIME}


def typed_rows(batches: Sequence[Batch], schema: Schema) -> str:
    """A SQL relation of all the rows of `batches`, with each field of `schema` and the columns that `ItemRow` needs."""

    def settings(batch: Batch) -> tuple[object, ...]:
        return batch.info.format, batch.info.schema, batch.info.omitted

    parts = []
    for _, group in groupby(batches, settings):
        alike = list(group)
        info = alike[0].info
        meaning = literal(f"{info.format} {info.schema} {info.omitted}")
        hashed = [meaning, "url, requested_url, _linked_from, _unreadable, _price_form", *map(name, info.fields_read)]
        rows = tagged_rows_of(*alike)
        landed = "_linked_as"
        if any(batch.info.counts.itemless for batch in alike):
            # The links of an itemless page that redirects are those of the page that it led to.
            landings = f"""SELECT map(list(_asked), list(url)) FROM (
                SELECT _batch || ' ' || requested_url AS _asked, min(url) AS url FROM {rows}
                WHERE outcome = {literal(ITEMLESS)} AND url <> requested_url GROUP BY 1)"""
            landed = f"coalesce(({landings})[_batch || ' ' || _linked_as], _linked_as)"
        derived = [f"{linked_from(alike[0])} AS _linked_as", f"{_price_form(alike, schema)} AS _price_form"]
        parts.append(
            f"""SELECT *, hash({commas(hashed)}) AS _digest FROM (SELECT *, {landed} AS _linked_from FROM (
                    SELECT _batch, _row, outcome, source_id, position, fetched_at, url, requested_url, capture_id,
                        map_keys(errors) AS _unreadable, {commas([*derived, *typed_fields(alike[0], schema)])}
                    FROM {rows}))"""
        )
    return f"({' UNION ALL '.join(parts)})"


def _price_form(batches: list[Batch], schema: Schema) -> str:
    info = batches[0].info
    price = next((field for field, spec in schema.fields.items() if spec.type == "money"), None)
    all_have_currencies = all(each.info.counts.filled.get(CURRENCY) == each.info.counts.items for each in batches)
    if not info.rules.reads_currency_signs or not price or all_have_currencies:
        return "NULL::VARCHAR"
    form = rf"nullif(regexp_replace(raw[{literal(price)}], '\d[\d.,]*', '1', 'g'), '1')"
    return f"CASE WHEN {name(CURRENCY)} IS NULL THEN {form} END" if CURRENCY in info.fields_read else form


def read_rows(db: Connection, schema: Schema, rows: str) -> defaultdict[int, list[ItemRow]]:
    """Some item rows of `typed_rows`, by the id of their batch."""
    ours = """_batch, source_id, _row, position, epoch_us(fetched_at), url, nullif(requested_url, url), _linked_from,
        capture_id, CASE WHEN len(_unreadable) > 0 THEN _unreadable END, _price_form, _digest"""
    found = db.sql(f"SELECT {commas([*map(name, schema.fields), ours])} FROM {rows}").to_arrow_table()
    batch_ids, keys, *others = map(_as_list, found.columns[len(schema.fields) :])
    by_batch = defaultdict(list)
    for batch_id, made in zip(batch_ids, map(ItemRow, _values(schema, found), keys, keys, *others), strict=True):
        by_batch[batch_id].append(made)
    return by_batch


def read_items(db: Connection, schema: Schema, items: str) -> list[StoredItem]:
    """Some rows of an items table."""
    ours = [f"epoch_us({each})" if kind == TIME else each for each, kind in _ITEM_COLUMNS.items()]
    ours[ours.index("capture_id")] = capture_id_of("item")
    keys = """list_transform(_keys, lambda _held:
        {'key': _held.key, 'since': epoch_us(_held.since), 'until': epoch_us(_held.until)})"""
    notes = list(_notes(schema))
    noted = [
        f"if({each} = {NEVER}, {NEVER_READ}, epoch_us({each}))" if kind == TIME else each for *_, each, kind in notes
    ]
    found = db.sql(
        f"SELECT {commas([*map(name, schema.fields), *ours, keys, *noted])} FROM {items} item"
    ).to_arrow_table()
    columns = iter(found.columns[len(schema.fields) :])
    made = list(map(StoredItem, _values(schema, found), *(_as_list(next(columns)) for _ in ours)))
    for item, entries in _present(made, next(columns)):
        item.keys = tuple(ItemKey(**each) for each in entries)
    for (attribute, field, _, _), values in zip(notes, columns, strict=True):
        for item, value in _present(made, values):
            getattr(item, attribute)[field] = value
    return made


def _values(schema: Schema, found: pa.Table) -> Iterator[FieldValues]:
    """The first columns of `found` are the fields."""
    fields = list(schema.fields)
    columns = list(map(_as_list, found.columns[: len(fields)]))
    rows = zip(*columns, strict=True) if columns else repeat((), len(found))
    return map(dict, map(zip, repeat(fields), rows))


def _as_list(values: pa.ChunkedArray) -> list[Any]:
    return values.to_pylist() if values.null_count < len(values) else [None] * len(values)


def _present(items: list[StoredItem], values: pa.ChunkedArray) -> Iterator[tuple[StoredItem, Any]]:
    if values.null_count < len(values):
        yield from (pair for pair in zip(items, values.to_pylist(), strict=True) if pair[1] is not None)


def _notes(schema: Schema) -> Iterator[tuple[str, str, str, pa.DataType]]:
    """For each column that says more about a field: the attribute of `StoredItem`, the field, the column, its type."""
    for field, spec in schema.fields.items():
        yield "stale", field, tables.stale(field), TIME
        yield "held", field, tables.held_at(field), _TEXT
        if spec.numeric:
            yield "logged", field, tables.drifted_from(field), FIELD_TYPES[spec.type]
            yield "jumps", field, tables.jumps(field), _NUMBER
        if spec.type == "money":
            yield "currency", field, tables.stale_currency(field), _TEXT


def write_items(work: WorkTables, schema: Schema, items: Sequence[StoredItem], stored: int) -> None:
    """Write items back to a table that has `stored` rows. Fields that `schema` lacks stay as they are.

    An update rewrites its whole column, which is cheap for numbers and leaves no gaps in the table. So a row is deleted
    and inserted again only if its text changed, or if most of the table is being written.
    """
    if not items:
        return
    is_whole = schema == work.schema
    arrays, select = _as_columns(schema, items)
    with registered(work.db, "judged", pa.table(arrays)):
        replaced = f"(SELECT {select} FROM judged)"
        if len(items) * 2 < stored or not is_whole:
            replaced = _update_in_place(work, item_columns(schema), replaced, len(items), with_texts=not is_whole)
        if is_whole:
            work.db.execute(
                f"""DELETE FROM {work.items} WHERE id IN (SELECT id FROM {replaced});
                    INSERT INTO {work.items} BY NAME FROM {replaced}"""
            )


def _as_columns(schema: Schema, items: Sequence[StoredItem]) -> tuple[dict[str, pa.Array], str]:
    """The items as arrays, and the select list that makes rows of an items table from those."""
    values = _by_attribute(items)
    arrays = {each: _as_array(values[each.lstrip("_")], kind) for each, kind in _ITEM_COLUMNS.items()}
    arrays["_keys"] = _as_array([keys or None for keys in values["keys"]], _KEYS)
    for field, spec in schema.fields.items():
        arrays[field] = _as_array(list(map(itemgetter(field), values["values"])), FIELD_TYPES[spec.type])
    select = [*(name(each) for each in arrays if each != "capture_id"), capture_columns("capture_id")]
    is_used = cache(lambda attribute: any(values[attribute]))
    for number, (attribute, field, each, kind) in enumerate(_notes(schema)):
        note = "NULL"
        if is_used(attribute):
            note = f"_{number}"
            arrays[note] = _as_array([notes.get(field) for notes in values[attribute]], kind)
            note = f"if(epoch_us({note}) = {NEVER_READ}, {NEVER}, {note})" if kind == TIME else note
        select.append(f"{note} AS {each}")
    return arrays, commas(select)


def _update_in_place(work: WorkTables, types: dict[str, str], items: str, at_most: int, *, with_texts: bool) -> str:
    """Update the changed columns. Returns a relation of the items that were skipped because their text changed."""
    moved = {each: f"new.{each} IS DISTINCT FROM old.{each}" for each in types}
    old = f"(FROM {work.items} SEMI JOIN judged USING (id)) old"
    kept = items
    if not with_texts:
        texts = [each for each, kind in types.items() if kind in ("VARCHAR", "JSON", tables.KEYS_TYPE)]
        text_moved = " OR ".join(moved[each] for each in texts if each not in _STAMPS)
        work.db.execute(
            f"""CREATE OR REPLACE TEMP TABLE retexted AS
                SELECT new.* FROM {items} new LEFT JOIN {old} USING (id) WHERE {text_moved}"""
        )
        kept = f"(FROM {items} ANTI JOIN retexted USING (id))"
    tests = commas(f"bool_or({test})" for test in moved.values())
    flags = row(work.db, f"SELECT {tests} FROM {kept} new JOIN {old} USING (id)")
    if columns := list(compress(types, flags)):
        new = f"SELECT id AS _key, {commas(columns)} FROM {kept}"
        update_items(work, commas(f"{each} = new.{each}" for each in columns), new, "id", at_most)
    return "retexted"


def update_items(work: WorkTables, assignments: str, rows: str, key: str, at_most: int) -> None:
    """Update each `item` from the row `new` whose `_key` is the item's `key`, which is SQL.

    DuckDB updates rows ten times faster in their stored order. So the join must scan the items, as written, and must
    fit in memory: one that spills gives its rows in any order.
    """
    db = work.db

    def update(new: str, condition: str) -> None:
        db.execute(
            f"""SET disabled_optimizers = 'join_order, build_side_probe_side';
                UPDATE {work.items} item SET {assignments} FROM ({new}) new WHERE {condition};
                RESET disabled_optimizers"""
        )

    if at_most <= ROWS_IN_MEMORY:
        update(rows, f"_key = {key}")
        return
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE by_id AS SELECT _id, new.* EXCLUDE (_key)
            FROM (SELECT id AS _id, {key} AS _key FROM {work.items}) JOIN ({rows}) new USING (_key)"""
    )
    for number in column(db, f"SELECT DISTINCT _id // {ROWS_IN_MEMORY} FROM by_id"):
        update(f"FROM by_id WHERE _id // {ROWS_IN_MEMORY} = {number}", "_id = item.id")
    db.execute("DROP TABLE by_id")


def write_events(work: WorkTables, events: Sequence[NewEvent], batches: Sequence[Batch]) -> None:
    """Add events to the work's table, with the stamps of their batches."""
    by_kind: defaultdict[FieldType, list[NewEvent]] = defaultdict(list)
    fields = work.schema.fields
    for event in events:
        by_kind["boolean" if event.field == "listed" else fields[event.field].type].append(event)
    for kind, of_kind in by_kind.items():
        columns = _EVENT_COLUMNS | dict.fromkeys(("old_value", "new_value"), FIELD_TYPES[kind])
        table = pa.table({each: _as_array(values, columns[each]) for each, values in _by_attribute(of_kind).items()})
        values = commas(f"{to_json(each, kind)} AS {each}" for each in ("old_value", "new_value"))
        with registered(work.db, "happened", table), registered(work.db, "stamps", event_stamps(batches)):
            work.db.execute(
                f"""INSERT INTO {work.events} BY NAME
                    SELECT * EXCLUDE (batch, began, ended) REPLACE ({values}) FROM happened JOIN stamps USING (batch)"""
            )


def event_stamps(batches: Sequence[Batch]) -> pa.Table:
    """For each `batch`, when its run `began` and `ended`, and the columns by which an event names it and its code."""
    return pa.Table.from_pylist(
        [
            {"batch": info.id, "began": info.run.started_at, "ended": info.run.ended_at, "run_id": info.run.id}
            | {"parsed_at": info.parsed_at, "schema_version": info.schema.version}
            | {"extractor_version": info.extractor.version, "git_commit": info.extractor.git_commit}
            for info in (batch.info for batch in batches)
        ]
    )


def _by_attribute(records: Sequence[Struct]) -> dict[str, list[Any]]:
    return {each: list(map(attrgetter(each), records)) for each in records[0].__struct_fields__}


def _as_array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if values[0] is None and values.count(None) == len(values):
        return pa.nulls(len(values), kind)
    return pa.array(values, kind)
