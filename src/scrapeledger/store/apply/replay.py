"""Replaying a source's runs in scratch tables, starting from the nearest saved state."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from scrapeledger.batch.base import Outcome
from scrapeledger.batch.columns import TIME
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import unpacked
from scrapeledger.config.schema import Schema
from scrapeledger.sql import (
    Connection,
    column,
    commas,
    count,
    from_json,
    literal,
    name,
    registered,
    to_json,
    transaction,
)
from scrapeledger.store.apply import working_set
from scrapeledger.store.apply.checkpoints import Checkpoints
from scrapeledger.store.apply.run_order import apply_groups
from scrapeledger.store.connection import can_write_in
from scrapeledger.store.ledger import Timeline
from scrapeledger.store.plan import Plan, RunGroup
from scrapeledger.store.tables import (
    EVENT_COLUMNS,
    NEVER,
    ON_TIMELINE,
    TIMELINE_ORDER,
    Kind,
    WorkTables,
    create_items,
    log_table,
    logged_value,
    stale,
    stale_currency,
)
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_NOT_READ = ("branches", "worker", "payload_digest", "input_digest", "capture_file", "capture_offset")
"""The larger columns of a batch that a replay has no use for."""
_SMALL_MONTH = 200_000
MOST_GROUPS = 512


@dataclass(frozen=True)
class ReplayStart:
    """Where a replay begins."""

    done: int = 0
    """Run groups that `items` covers."""
    items: str | None = None
    events: str | None = None
    """The events of those run groups, if the replay must supply them too."""


def start_from_files(plan: Plan, *, with_events: bool) -> ReplayStart:
    """The start that needs no store and no checkpoint: the base, or else nothing."""
    if plan.base is None:
        return ReplayStart()
    plan.base.check_intact()
    events = plan.base.events if with_events else None
    return ReplayStart(plan.groups_in_base, plan.base.items, events)


@contextmanager
def scratch_work(db: Connection, workspace: Layout, schema: Schema, start: ReplayStart) -> Iterator[WorkTables]:
    """Tables in a file, which DuckDB can compress between run groups. The caller holds `locks.writing_store`."""
    folder = workspace.scratch / "replay"
    shutil.rmtree(folder, ignore_errors=True)
    if can_write_in(folder):
        folder.mkdir()
    else:
        folder = Path(tempfile.mkdtemp())
    try:
        db.execute(f"ATTACH {literal(folder / 'replay.duckdb')} AS replay")
        work = WorkTables(db, schema, "replay.items", "replay.events")
        create_items(db, work.items, schema)
        db.execute(f"CREATE TABLE {work.events} ({EVENT_COLUMNS})")
        for table, rows in ((work.items, start.items), (work.events, start.events)):
            if rows:
                db.execute(f"INSERT INTO {table} BY NAME FROM {rows}")
        work.last_item_id = count(db, f"SELECT coalesce(max(id), 0) FROM {work.items}")
        yield work
    finally:
        try:
            db.execute("DETACH DATABASE IF EXISTS replay")
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def replay_past_losses(
    work: WorkTables, plan: Plan, groups: range, stored: Timeline | None, reporter: Reporter
) -> dict[int, Outcome]:
    """Like `replay`, but some batches may be lost. Their events are copied from the log of the attached store."""
    outcomes: dict[int, Outcome] = {}
    done = groups.start
    for span in _lost_spans(work, plan, groups):
        outcomes |= replay(work, plan, range(done, span.start), reporter)
        if stored:
            _take_from_log(work, plan, span, stored)
        done = span.stop
    return outcomes | replay(work, plan, range(done, groups.stop), reporter)


def replay(
    work: WorkTables, plan: Plan, groups: range, reporter: Reporter, checkpoints: Checkpoints | None = None
) -> dict[int, Outcome]:
    """Apply these run groups of the plan, and give each batch's outcome by its id."""
    outcomes: dict[int, Outcome] = {}
    done = groups.start
    for stop, large in _by_month(plan, groups):
        with unpacked(work.db, large, without=_NOT_READ):
            while done < stop:
                end = done + _count_small(plan.groups[done:stop])
                if checkpoints:
                    end = checkpoints.last_stop(done, end)
                with transaction(work.db):
                    outcomes |= apply_groups(work, plan, plan.groups[done:end])
                done = end
                if checkpoints:
                    checkpoints.offer(work.db, work.items, done)
                reporter.progress("apply runs", done - groups.start, len(groups))
    return outcomes


def _count_small(groups: list[RunGroup]) -> int:
    """How many of the first run groups to apply together, since loading and saving costs more than a small run does."""
    rows = 0
    for number, group in enumerate(groups[:MOST_GROUPS]):
        group_rows = sum(run.batch.info.counts.rows for run in group.runs)
        rows += group_rows
        if group_rows > working_set.FEW_ROWS or rows > working_set.PART_ROWS:
            return max(number, 1)
    return min(len(groups), MOST_GROUPS)


def _by_month(plan: Plan, groups: range) -> list[tuple[int, list[Batch]]]:
    """Divide the run groups by month, so that each pack is read once. Small months go together, and stay packed.

    Gives where each part ends, and its batches to unpack.
    """
    parts: list[tuple[int, list[Batch]]] = []
    for _, of_month in groupby(groups, lambda number: f"{plan.groups[number].end[0]:%Y-%m}"):
        numbers = list(of_month)
        batches = [run.batch for number in numbers for run in plan.groups[number].runs]
        if sum(batch.info.counts.rows for batch in batches) <= _SMALL_MONTH:
            batches = []
            if parts and not parts[-1][1]:
                parts.pop()
        parts.append((numbers[-1] + 1, batches))
    return parts


def is_lost(group: RunGroup) -> bool:
    """Whether a batch that counts in it is missing or damaged."""
    return not all(run.batch.is_sound() for run in group.runs)


def _lost_spans(work: WorkTables, plan: Plan, groups: range) -> list[range]:
    """The ranges of lost groups, each extended over a following new version that was compared with it."""
    applied = set(column(work.db, "SELECT id FROM _ledger.batches WHERE standing = 'counted'"))
    lost = set()
    for number in groups:
        infos = [run.batch.info for run in plan.groups[number].runs]
        # Its readings of the page before are filed under captures that only the lost batch named.
        is_compared = number - 1 in lost and all(info.has_other_readings and info.id in applied for info in infos)
        if is_compared or is_lost(plan.groups[number]):
            lost.add(number)
    spans = (list(span) for is_in, span in groupby(groups, lost.__contains__) if is_in)
    return [range(span[0], span[-1] + 1) for span in spans]


def _take_from_log(work: WorkTables, plan: Plan, span: range, stored: Timeline) -> None:
    """Reproduce the effect of these lost run groups on the scratch tables, using the store's log."""
    db, log = work.db, f"{log_table(stored.table)} WHERE source = {literal(stored.source)} AND {ON_TIMELINE}"
    start, (end, last_run) = plan.groups[span.start].runs[0].start, plan.groups[span[-1]].end
    since, until = (f"({literal(moment)}, {literal(run_id)})" for moment, run_id in (start, (end, last_run)))
    place = "(changed_at, run_id)"
    columns = commas(map(name, column(db, f"DESCRIBE {work.events}")))
    db.execute(f"INSERT INTO {work.events} SELECT {columns} FROM {log} AND {place} BETWEEN {since} AND {until}")

    present = set(column(db, f"DESCRIBE {stored.items}"))
    fields = [field for field in work.schema.fields if field in present]
    _start_from_late_runs(work, fields, f"{place} >= {since}")
    first = f"arg_min({{'value': old_value, 'kind': kind}}, {TIMELINE_ORDER})"
    undone = [f"{first} FILTER (is_later AND field = {literal(field)}) AS {name(field)}" for field in fields]
    latest = f"arg_max({{'at': changed_at, 'listed': new_value::BOOLEAN}}, {TIMELINE_ORDER})"
    undone.append(f"{latest} FILTER (field = 'listed' AND NOT is_later) AS _listing")
    events = f"""
        SELECT item_id AS _item, {commas(undone)},
            max(previous_seen_at) FILTER (is_later AND previous_seen_at <= {literal(end)}) AS _seen
        FROM (SELECT * REPLACE (if(field = 'listed', new_value, NULL) AS new_value), {place} > {until} AS is_later
              FROM {log}) GROUP BY item_id"""
    runs = [run for group in plan.groups[: span.stop] for run in group.runs]
    about_runs = {
        "batch": pa.array([run.batch.info.id for run in runs]),
        "version": pa.array([run.batch.version for run in runs]),
        "began": pa.array([run.start[0] for run in runs], TIME),
        "next_ended": pa.array([*(run.end[0] for run in runs[1:]), None], TIME),
    }
    with registered(db, "runs_so_far", pa.table(about_runs)):
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE rewound AS
                SELECT {work.last_item_id} + row_number() OVER () AS id, {_columns(work.schema, fields, literal(end))}
                FROM (
                    SELECT item.*, undone, last_seen > {literal(end)} AS _seen_later,
                        if(_seen_later, coalesce(_seen, greatest(first_seen, {literal(runs[-1].start[0])})), last_seen)
                            AS _seen_then
                    FROM {stored.items} item LEFT JOIN ({events}) undone ON _item = id
                    WHERE first_seen <= {literal(end)} AND coalesce(delisted_at >= {literal(start[0])}, true)
                ) item ASOF JOIN runs_so_far run ON _seen_then >= run.began;
                DELETE FROM {work.items} WHERE source_id IN (SELECT source_id FROM rewound)"""
        )
    work.last_item_id += count(db, f"INSERT INTO {work.items} BY NAME FROM rewound")


def _start_from_late_runs(work: WorkTables, fields: list[str], is_copied: str) -> None:
    """A late run may have seen an item just before a copied change, which then starts from what that run saw."""
    for field in fields:
        logged = to_json(logged_value(work.schema, field, "item"), work.schema.fields[field].type)
        work.db.execute(
            f"""UPDATE {work.events} event SET old_value = {logged}, previous_seen_at = item.last_seen
                FROM {work.items} item
                WHERE item.source_id = event.source_id AND item.last_seen > event.previous_seen_at AND {is_copied}
                    AND item._version = event.extractor_version AND event.kind = {Kind.CHANGE}
                    AND event.field = {literal(field)} AND event.old_currency IS NOT DISTINCT FROM event.new_currency"""
        )
    work.db.execute(
        f"""DELETE FROM {work.events} WHERE {is_copied} AND kind = {Kind.CHANGE}
            AND old_value IS NOT DISTINCT FROM new_value AND old_currency IS NOT DISTINCT FROM new_currency"""
    )


def _columns(schema: Schema, fields: list[str], end: str) -> str:
    """SQL for the columns of `item` as they were at `end`. Those that the log cannot reconstruct are left out."""

    def unless_seen_later(each: str, otherwise: str = "NULL") -> str:
        return f"if(_seen_later, {otherwise}, item.{each}) AS {each}"

    keys = f"""list_transform(list_filter(_keys, lambda held: held.since <= {end}),
        lambda held: struct_update(held, until := if(held.until <= {end}, held.until, NULL)))"""
    columns = [
        "source_id, first_seen, url, requested_url, _linked_from, _lost_values",
        "_seen_then AS last_seen, run.batch AS _batch, run.version AS _version",
        f"if(_version_since <= {end}, _version_since, NULL) AS _version_since",
        f"nullif({keys}, []) AS _keys",
        "if(NOT undone._listing.listed, undone._listing.at, NULL) AS delisted_at",
        f"if(_seen_later, run.next_ended, if(_missing_since <= {end}, _missing_since, NULL)) AS _missing_since",
        *(
            f"if(_missing_since <= {end}, {each}, NULL) AS {each}"
            for each in ("_miss_held", "_miss_basis", "_miss_unasked")
        ),
        *map(unless_seen_later, ("_capture_uuid", "_capture_name", "_price_form")),
    ]
    for field in fields:
        spec, first = schema.fields[field], f"undone.{name(field)}"
        logged = logged_value(schema, field, "item")
        columns += [
            f"if({first} IS NULL, {logged}, {from_json(f'{first}.value', spec.type)}) AS {name(field)}",
            f"""CASE WHEN {first}.kind = {Kind.FIRST} THEN {NEVER}
                     WHEN item.{stale(field)} < _seen_then THEN item.{stale(field)} END AS {stale(field)}""",
        ]
        if spec.type == "money":
            columns.append(unless_seen_later(stale_currency(field)))
    return commas(columns)
