"""Choosing which rows and items the rules must look at, and holding those in memory.

Small runs are loaded in full, and many share one working set. For a large run, SQL first sets aside the rows that need
no rule: those whose hash equals their item's, or on a first load, those with a unique key.

The rest stays in memory as the *loaded* part. If that is too much, the rows that do not depend on any other item go
into further parts, which are loaded one at a time.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from math import ceil

import pyarrow as pa
from msgspec.structs import replace

from scrapeledger.batch.columns import ITEM
from scrapeledger.config.schema import CURRENCY, Field, Schema
from scrapeledger.sql import column, commas, count, literal, name, registered, row
from scrapeledger.store.apply import item_table
from scrapeledger.store.apply.readings import Readings, readings_between
from scrapeledger.store.apply.records import ItemRow, NewEvent, OpenRun, PageRow, StoredItem
from scrapeledger.store.apply.redirects import ids_in, path_of, redirected_keys
from scrapeledger.store.apply.rules import JUMP_FACTOR
from scrapeledger.store.plan import Plan, PlannedRun
from scrapeledger.store.tables import NEVER, PRESENT_KEY, WorkTables, capture_columns, field_columns, held_at, stale

FEW_ROWS = 5_000
"""With fewer rows, applying the rules to all of them is quicker than filtering them in SQL."""
PART_ROWS = 20_000
_SURELY_NO_JUMP = JUMP_FACTOR * 0.99

SCHEME = r"^https?://(www\.)?"
"""Python and DuckDB read this pattern alike."""


def covers_much(rows: int, present: int) -> bool:
    """Whether a partial run is large enough to show that most of its source has changed keys."""
    return rows * 3 >= present


class Part:
    """Some items by `source_id`, and the rows that may be theirs by the id of their run's batch."""

    def __init__(self, work: WorkTables, plan: Plan, schema: Schema, items: str, rows: str) -> None:
        self.schema = schema
        """The table's, or only those of its fields that the rules will look at."""
        self.items = {item.source_id: item for item in item_table.read_items(work.db, schema, items)}
        self.rows: defaultdict[int, list[ItemRow]] = item_table.read_rows(work.db, schema, rows)
        self.readings = Readings(work, plan, partial(_keys_of, self.items, self.rows))


def _keys_of(items: dict[str, StoredItem], rows: dict[int, list[ItemRow]]) -> Iterator[str]:
    yield from items
    yield from (entry.key for item in items.values() for entry in item.keys)
    yield from (row.key for of_run in rows.values() for row in of_run)


class WorkingSet:
    """The items and rows that some consecutive runs may affect. `save` writes the rules' changes to the tables."""

    def __init__(self, work: WorkTables, plan: Plan, planned: list[PlannedRun]) -> None:
        self.schema = work.schema
        self.events: list[NewEvent] = []
        self.present = 0
        """How many items are listed and not missing."""
        self.unchanged = 0
        """How many rows SQL has set aside. Only a run that is applied alone has any."""
        self._work, self._db, self._plan = work, work.db, plan
        self._batches = [run.batch for run in planned]
        self._item_count = sum(batch.info.counts.items for batch in self._batches)
        self._has_parts = False
        self._other_version_batches: list[int] = []
        """The batches of other versions that saw some item last."""

        self._all_rows = item_table.typed_rows(self._batches, work.schema)
        is_large = len(planned) == 1 and self._item_count > FEW_ROWS
        if not is_large:
            self._create("all_rows", f"FROM {self._all_rows}")
            self._all_rows = "all_rows"
        self._rows = f"(FROM {self._all_rows} WHERE outcome = {literal(ITEM)})"
        self.runs: dict[int, OpenRun] = {}
        for run in planned:
            run_rows = f"(FROM {self._all_rows} WHERE _batch = {run.batch.info.id})"
            self.runs[run.batch.info.id] = OpenRun(work.db, run.batch, work.schema, run_rows, run.previous_start)
        self._read_pages()

        sizes = f"SELECT count(*), count(*) - count(_missing_since) FROM {work.items}"
        self._stored, self.present = row(self._db, sizes)
        to_judge = self._set_unchanged_aside() if is_large else self._create("to_judge", f"FROM {self._rows}")
        self.unchanged = self._item_count - to_judge
        self._create("wanted", f"SELECT id FROM {work.items} WHERE {self._is_wanted()}")
        items, rows = f"FROM {work.items} SEMI JOIN wanted USING (id)", "FROM to_judge"
        if to_judge > PART_ROWS:
            self._put_in_parts("to_judge", self._is_in_no_doubt())
            items += " ANTI JOIN in_parts ON _item = id"
            rows += " ANTI JOIN in_parts USING (source_id)"
        self.loaded = Part(work, plan, work.schema, f"({items})", f"({rows})")

    # For the rules

    def parts(self, *, for_guard: bool = False) -> Iterator[Part]:
        """Yield each part in turn, and save the caller's changes to its items.

        `for_guard` is for reading only, and leaves out the rows that `count_steady` counts.
        """
        yield self.loaded
        if not self._has_parts:
            return
        work = self._work
        chosen = "NOT _is_steady" if for_guard else "true"
        numbers = column(self._db, f"SELECT DISTINCT _part FROM in_parts WHERE {chosen} ORDER BY 1")
        schema = self.schema if for_guard else self._fields_in_play()
        for number in numbers:
            rows = f"(FROM in_parts WHERE _part = {number} AND {chosen})"
            part = Part(work, self._plan, schema, f"(FROM {work.items} SEMI JOIN {rows} ON _item = id)", rows)
            if moved := {item.key: item.source_id for item in part.items.values() if item.keys}:
                for seen in (seen for of_run in part.rows.values() for seen in of_run):
                    seen.source_id = moved.get(seen.key, seen.key)
            yield part
            if not for_guard:
                self._write(part)

    def next_item_id(self) -> int:
        self._work.last_item_id += 1
        return self._work.last_item_id

    @property
    def commit(self) -> int:
        return self._work.commit

    def save(self) -> None:
        """Write the loaded items and the events so far."""
        self._write(self.loaded)

    # The rows that SQL has set aside

    def count_steady(self, field: str | None = None, flag: bool | None = None) -> int:
        """Of the rows that the field guard is not shown, how many have any value in a field, or that boolean."""
        test = f"{name(field)} IS {'NOT NULL' if flag is None else flag}" if field else "true"
        found = self.unchanged
        if field and self.unchanged:
            found = count(self._db, f"SELECT count(*) FROM {self._aside} WHERE {test}")
        if self._has_parts:
            found += count(self._db, f"SELECT count(*) FROM in_parts WHERE _is_steady AND {test}")
        return found

    def apply_unchanged(self, run: OpenRun) -> None:
        """Update `last_seen` for the unchanged rows, or add them as new items. Under a hold they need the rules too."""
        if not self.unchanged:
            return
        if run.outcome.held_fields:
            self._put_in_parts(self._aside, "true")
        elif self._stored:
            stamps = f"""last_seen = new.fetched_at, _batch = {run.id},
                _capture_uuid = new._capture_uuid, _capture_name = new._capture_name"""
            if self._other_version_batches:
                version = literal(run.version)
                stamps += (
                    f", _version = {version}, _version_since = if(_version = {version}, _version_since, fetched_at)"
                )
            rows = f"SELECT source_id AS _key, fetched_at, {capture_columns('capture_id')} FROM {self._aside}"
            item_table.update_items(self._work, stamps, rows, PRESENT_KEY, self.unchanged)
        else:
            self._add_first_items(run)
        self.unchanged = 0

    @property
    def _aside(self) -> str:
        return f"(FROM {self._rows} ANTI JOIN to_judge USING (source_id))"

    def _set_unchanged_aside(self) -> int:
        """Fill the table `to_judge` with the run's other rows, and count them."""
        (run,) = self.runs.values()
        items, version = self._work.items, literal(run.version)
        # A stale value or a guard's mark means that even an unchanged row must go through the rules.
        notes = [
            f"({stale(field)} IS NULL OR {name(field)} IS NULL) AND {held_at(field)} IS NULL"
            for field in self.schema.fields
        ]
        settled = " AND ".join([f"(_version = {version} OR _keys IS NULL)", *notes])
        digests = f"SELECT {PRESENT_KEY} AS source_id, _digest FROM {items} WHERE {settled}"
        differing = f"ANTI JOIN ({digests}) USING (source_id, _digest)" if self._stored else "WHERE false"
        found = self._create("to_judge", f"FROM {self._rows} {differing}")

        also = [f"SELECT {PRESENT_KEY} FROM {items} WHERE {self._had_a_key_to_judge}"]
        # Counting hashes is quicker, and a collision only leads on to the exact test.
        if count(self._db, f"SELECT count(DISTINCT hash(source_id)) FROM {self._rows}") < self._item_count:
            also.append(f"SELECT source_id FROM {self._rows} GROUP BY source_id HAVING count(*) > 1")
        is_seen = f"{PRESENT_KEY} IN (SELECT source_id FROM {self._rows})"
        if count(self._db, f"SELECT count(*) FROM {items} WHERE _version <> {version}"):
            last_batches = f"SELECT DISTINCT _batch FROM {items} WHERE _version <> {version} AND {is_seen}"
            self._other_version_batches = column(self._db, last_batches)
        choice_of = self._plan.choice_of
        differs = " OR ".join(
            f"coalesce(reading.{each}, item.{each}) IS DISTINCT FROM item.{each}"
            for each in map(name, self.schema.fields)
        )
        relations = {
            each
            for before in self._other_version_batches
            for each in readings_between(self.schema, self._plan, choice_of(before), choice_of(run.id))
        }
        for readings in relations if differs else ():
            also.append(
                f"SELECT source_id FROM ({readings}) reading JOIN {items} item USING (source_id) WHERE {differs}"
            )
        if self._create("also", " UNION ALL ".join(also)):
            more = f"FROM {self._rows} ANTI JOIN to_judge USING (_row) WHERE source_id IN (FROM also)"
            found += count(self._db, f"INSERT INTO to_judge {more}")
        return found

    def _add_first_items(self, run: OpenRun) -> None:
        """What `rules.new_item` does, for a table with no items, where nothing can be held."""
        columns = [f"{self._work.last_item_id} + row_number() OVER () AS id", capture_columns("capture_id")]
        for field in self.schema.fields:
            is_unread = f"{name(field)} IS NULL AND list_contains(_unreadable, {literal(field)})"
            is_unread = "true" if field in run.fields_lacking else is_unread
            columns += [name(field), f"CASE WHEN {is_unread} THEN {NEVER} END AS {stale(field)}"]
        self._db.execute(
            f"""INSERT INTO {self._work.items} BY NAME
                SELECT source_id, fetched_at AS first_seen, fetched_at AS last_seen, url,
                    nullif(requested_url, url) AS requested_url, _batch, {literal(run.version)} AS _version,
                    _linked_from, _price_form, _digest, {self.commit} AS _learned, {commas(columns)}
                FROM {self._aside}"""
        )
        self._work.last_item_id += self.unchanged
        self.present += self.unchanged
        run.outcome.new_items += self.unchanged

    # Questions about all items, for `identity`

    def redirected(self, run: OpenRun, new_keys: Collection[str]) -> dict[str, str]:
        """Each key that the run lacks, and from which its permanent redirects lead to one of `new_keys`."""
        if not (run.batch.info.counts.moved and new_keys and (self._stored or self.loaded.items)):
            return {}
        self.save()
        old = f"""(SELECT {PRESENT_KEY} AS key, url, requested_url, delisted_at IS NULL AS listed,
            {PRESENT_KEY} NOT IN (SELECT source_id FROM {run.item_rows}) AS wanted FROM {self._work.items})"""
        new = f"""(SELECT source_id AS key, url, nullif(requested_url, url) AS requested_url, true AS listed,
            source_id IN (FROM chosen) AS wanted FROM {run.item_rows})"""
        with registered(self._db, "chosen", _one_column(new_keys)):
            return redirected_keys(self._db, run.batch, old, new)

    def items_with_keys(self, keys: Collection[str]) -> list[StoredItem]:
        """The items that have these keys. Any that are not loaded yet, such as delisted ones, are loaded now."""
        if not keys:
            return []
        with registered(self._db, "chosen", _one_column(keys)):
            chosen = f"(FROM {self._work.items} WHERE {PRESENT_KEY} IN (FROM chosen))"
            found = item_table.read_items(self._db, self.schema, chosen)
        self.loaded.readings.forget()
        return [self.loaded.items.setdefault(item.source_id, item) for item in found]

    def pages_with_ids(self, run: OpenRun, ids: Collection[str]) -> defaultdict[str, set[str]]:
        """For each of `ids`, the pages in the store and in the run that have it as an id in their keys."""
        pages: defaultdict[str, set[str]] = defaultdict(set)
        if not ids:
            return pages
        keys = self._db.execute(
            f"""SELECT DISTINCT * FROM (
                    SELECT {PRESENT_KEY} AS _key, {self._title}::VARCHAR FROM {self._work.items}
                    UNION ALL SELECT source_id, {self._title}::VARCHAR FROM {run.item_rows})
                WHERE list_has_any(regexp_extract_all(lower(_key), '[a-z0-9]+'), ?::VARCHAR[])""",
            [list(ids)],
        )
        for key, title in keys.fetchall():
            for found in ids_in(key, [title]):
                pages[found].add(path_of(key))
        return pages

    # Loading

    def _create(self, table: str, query: str) -> int:
        return count(self._db, f"CREATE OR REPLACE TEMP TABLE {table} AS {query}")

    def _read_pages(self) -> None:
        if self._item_count == sum(batch.info.counts.rows for batch in self._batches):
            return
        found = self._db.execute(
            f"""SELECT _batch, outcome, source_id, url, requested_url, capture_id,
                    EXISTS (FROM {self._rows} WHERE _batch = page._batch AND capture_id = page.capture_id)
                FROM {self._all_rows} page WHERE outcome <> {literal(ITEM)}"""
        )
        for batch_id, *page in found.fetchall():
            self.runs[batch_id].pages.append(PageRow(*page))

    def _is_wanted(self) -> str:
        """A SQL condition for the items to load: those that have rows or a guard's mark, or may be lost."""
        may_lose = []
        for run in self.runs.values():
            info = run.batch.info
            may_hide_any = run.is_meant_whole and (info.counts.itemless or covers_much(self._item_count, self.present))
            if info.delist_after_days == "never":
                may_lose.append(f"epoch_us(last_seen) >= {run.lost_since}")
            elif info.run.complete or may_hide_any:
                may_lose = ["true"]
                break
            else:
                pages = f"SELECT regexp_replace(unnest([url, requested_url]), '{SCHEME}', '') FROM {self._all_rows}"
                may_lose += [f"regexp_replace({url}, '{SCHEME}', '') IN ({pages})" for url in ("url", "requested_url")]
        is_unseen = f"coalesce({PRESENT_KEY} NOT IN (SELECT source_id FROM {self._rows}), true)"
        matters = [self._had_a_key_to_judge, f"(delisted_at IS NULL AND ({' OR '.join(dict.fromkeys(may_lose))}))"]
        matters += [f"{held_at(field)} IS NOT NULL" for field in self.schema.fields]
        return f"{PRESENT_KEY} IN (SELECT source_id FROM to_judge) OR ({is_unseen} AND ({' OR '.join(matters)}))"

    def _put_in_parts(self, rows: str, is_plain: str) -> None:
        """Add to the table `in_parts` the rows of each key that every run has, if all pass the test `is_plain`.

        A row is steady if it is its item's only one, and has nothing that the field guard could take for a fault.
        """
        part = f"coalesce(_item // {PART_ROWS}, hash(source_id) % {ceil(self._item_count / PART_ROWS)})"
        steady = " AND ".join(
            ["id IS NOT NULL", *(_is_steady(field, spec) for field, spec in self.schema.fields.items())]
        )
        in_play = (f"bool_or({_is_in_play(field, spec)})" for field, spec in self.schema.fields.items())
        keys = f"""
            SELECT seen.source_id, any_value(id) AS _item, count(*) = 1 AND bool_and({steady}) AS _is_steady,
                [{commas(in_play)}] AS _in_play
            FROM {rows} seen LEFT JOIN (SELECT *, {PRESENT_KEY} AS _key FROM {self._work.items}) item
                ON _key = seen.source_id
            GROUP BY seen.source_id HAVING bool_and({is_plain}) AND count(DISTINCT seen._batch) = {len(self.runs)}"""
        placed = f"SELECT *, {part} AS _part FROM {rows} JOIN ({keys}) USING (source_id) ORDER BY _part, _item"
        if self._has_parts:
            self._db.execute(f"INSERT INTO in_parts {placed}")
        else:
            self._create("in_parts", placed)
        self._has_parts = True

    def _is_in_no_doubt(self) -> str:
        """A SQL condition that `identity` would leave the row `seen` with its `item`."""
        if not self._stored and len(self.runs) == 1:
            return "true"
        return f"id IS NOT NULL AND NOT {self._had_a_key_to_judge} AND NOT ({self._may_be_another_thing()})"

    def _may_be_another_thing(self) -> str:
        """A SQL condition that is true wherever `identity` might take the key of the row `seen` from its `item`."""
        if not self.schema.title_field:
            return "false"
        title = self._title
        is_retitled = f"seen.{title} IS DISTINCT FROM item.{title}"
        letters = rf"regexp_replace(lower({title}::VARCHAR), '[^\pL\pN]', '', 'g')"
        old = f"SELECT {PRESENT_KEY} AS source_id, {title} FROM {self._work.items} SEMI JOIN wanted USING (id)"
        new = f"SELECT source_id, {title} FROM to_judge"
        went, came = (
            f"SELECT source_id, {letters} AS _title FROM ({one} EXCEPT {other})"
            for one, other in ((old, new), (new, old))
        )
        have_slid = f"""FROM ({went}) went JOIN ({came}) came USING (_title)
            WHERE went.source_id IS DISTINCT FROM came.source_id LIMIT 1"""
        if len(self.runs) > 1 or self._db.execute(have_slid).fetchall():
            return is_retitled
        return f"{is_retitled} AND coalesce(seen.gtin <> item.gtin, false)" if "gtin" in self.schema.fields else "false"

    def _fields_in_play(self) -> Schema:
        """The schema without the fields that no part can change, since loading those would take much of the time."""
        run, *others = self.runs.values()
        flags = column(self._db, "SELECT DISTINCT _in_play FROM in_parts")
        in_play = {field for field, *by_part in zip(self.schema.fields, *flags, strict=True) if any(by_part)}
        if others or self._other_version_batches or not self._stored or in_play.intersection(run.title_fields):
            return self.schema
        in_play.update(run.title_fields, run.amounts, run.fields_lacking, run.outcome.held_fields, [CURRENCY])
        fields = {field: spec for field, spec in self.schema.fields.items() if field in in_play}
        return replace(self.schema, fields=fields)

    @property
    def _had_a_key_to_judge(self) -> str:
        """A SQL condition that one of the rows has a former key of the item."""
        had = f"""SELECT id, {PRESENT_KEY} AS _key, unnest(_keys, recursive := true)
            FROM {self._work.items} WHERE _keys IS NOT NULL"""
        keys = "SELECT source_id FROM to_judge"
        return f"id IN (SELECT id FROM ({had}) WHERE key IN ({keys}) AND key IS DISTINCT FROM _key)"

    def _write(self, part: Part) -> None:
        item_table.write_items(self._work, part.schema, list(part.items.values()), self._stored)
        item_table.write_events(self._work, self.events, self._batches)
        self.events.clear()

    @property
    def _title(self) -> str:
        field = self.schema.title_field
        return name(field) if field else "NULL"


def _is_in_play(field: str, spec: Field) -> str:
    """A SQL condition that the field differs between `seen` and `item`, is unreadable, or has extra state stored."""
    notes = [f"{each} IS NOT NULL" for each in field_columns(field, spec) if each != name(field)]
    is_unread = f"list_contains(_unreadable, {literal(field)})"
    return " OR ".join([f"seen.{name(field)} IS DISTINCT FROM item.{name(field)}", is_unread, *notes])


def _is_steady(field: str, spec: Field) -> str:
    """A SQL condition that the field guard would have no interest in the field. A large run hides such rows from it."""
    old, new = f"item.{name(field)}", f"seen.{name(field)}"
    is_near = "false"
    if spec.numeric:
        is_near = f"{new}::DOUBLE / nullif({old}, 0) BETWEEN {1 / _SURELY_NO_JUMP} AND {_SURELY_NO_JUMP}"
    elif spec.type != "boolean":
        is_near = f"{old} IS NOT NULL AND {new} IS NOT NULL AND _lost_values IS NULL"
    is_quiet = f"({new} IS NOT DISTINCT FROM {old} OR coalesce({is_near}, false))" if spec.track else "true"
    return f"{held_at(field)} IS NULL AND {is_quiet}"


def _one_column(values: Iterable[str]) -> pa.Table:
    return pa.table({"value": pa.array(list(values), pa.string())})
