"""Taking runs through the rules in the order in which things happened.

At a run's start its rows find their items, and the field guard judges it. At its end its misses are counted. Its
observations fall in between, among those of any run that overlaps it.
"""

from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter

from scrapeledger.batch.base import Outcome
from scrapeledger.sql import literal, name, registered, to_json
from scrapeledger.store.apply import rules
from scrapeledger.store.apply.absence import apply_misses
from scrapeledger.store.apply.guards import FieldGuard
from scrapeledger.store.apply.identity import ItemMatcher
from scrapeledger.store.apply.item_table import event_stamps
from scrapeledger.store.apply.records import NEVER_READ, ItemRow, NewEvent, OpenRun, StoredItem, Time
from scrapeledger.store.apply.working_set import Part, WorkingSet
from scrapeledger.store.identifiers import are_different_items
from scrapeledger.store.plan import Plan, PlannedRun, RunGroup
from scrapeledger.store.tables import Kind, WorkTables, logged_value

_Moment = tuple[Time, str]


def apply_groups(work: WorkTables, plan: Plan, groups: list[RunGroup]) -> dict[int, Outcome]:
    """Apply consecutive run groups, and give each batch's outcome by its id."""
    planned = {run.batch.info.id: run for group in groups for run in group.runs}
    store = WorkingSet(work, plan, list(planned.values()))
    steps = [((run.started_at, run.batch.run.id), False, run) for run in store.runs.values()]
    steps += [((run.ended_at, run.batch.run.id), True, run) for run in store.runs.values()]
    under_way: dict[OpenRun, _Moment | None] = {}
    """Each with the moment up to which its rows have been observed."""
    for moment, is_end, run in sorted(steps, key=itemgetter(0, 1)):
        if under_way:
            _observe_until(store, under_way, moment)
            under_way = dict.fromkeys(under_way, moment)
        if is_end:
            del under_way[run]
            _end(store, run, plan)
        else:
            _begin(store, run, under_way)
            if planned[run.id].tracking_turned:
                store.save()
                _mark_tracking(work, planned[run.id])
            store.apply_unchanged(run)
            under_way[run] = None
    store.save()
    return {batch_id: run.outcome for batch_id, run in store.runs.items()}


def _begin(store: WorkingSet, run: OpenRun, under_way: Iterable[OpenRun]) -> None:
    ItemMatcher(run, store, under_way).match()
    run.present_before = store.present
    guard = FieldGuard(run)
    for part in store.parts(for_guard=True):
        guard.count(_settle_duplicates(store, run, part), part.readings.across)
    if guard.decide(store.count_steady):
        for part in store.parts():
            for item in part.items.values():
                guard.mark(item)


def _settle_duplicates(store: WorkingSet, run: OpenRun, part: Part) -> list[tuple[StoredItem | None, list[ItemRow]]]:
    """Each item that the run has rows for, or None for a new one, with the rows that count."""
    by_item = defaultdict(list)
    for row in part.rows[run.id]:
        by_item[row.source_id].append(row)
    seen = []
    outcome = run.outcome
    for source_id, rows in by_item.items():
        item = part.items.get(source_id)
        if len(rows) > 1:
            sightings = list(rules.winners(run, rows, item.values if item else None))
            conflicts = [duplicates for _, duplicates in sightings if rules.in_conflict(run, duplicates)]
            outcome.conflicts += len(conflicts)
            if run.rules.checks_identity and any(
                are_different_items(store.schema, (row.values for row in duplicates)) for duplicates in conflicts
            ):
                outcome.shared_keys += 1
                outcome.shared_example = min(source_id, outcome.shared_example or source_id)
            run.outvoted.update(row.number for won, duplicates in sightings for row in duplicates if row is not won)
            rows = [won for won, _ in sightings]
        seen.append((item, rows))
    return seen


def _observe_until(store: WorkingSet, runs: dict[OpenRun, _Moment | None], until: _Moment) -> None:
    for part in store.parts():
        due = []
        for run in sorted(runs, key=lambda run: run.batch.run.id):
            after, up_to = _last_time_of(run, runs[run]), _last_time_of(run, until)
            due += [(row.at, run, row) for row in part.rows[run.id] if after < row.at <= up_to]
        # Items do not depend on each other, and are quicker to visit in the order in which they were loaded.
        if len({row.source_id for _, _, row in due}) < len(due):
            due.sort(key=itemgetter(0))
        for _, run, row in due:
            if row.number not in run.outvoted:
                _observe(store, part, run, row)


def _last_time_of(run: OpenRun, moment: _Moment | None) -> Time:
    """The latest time of the run's rows that are at or before `moment`. Ties are broken by run id."""
    if moment is None:
        return NEVER_READ
    return moment[0] if run.batch.run.id <= moment[1] else moment[0] - 1


def _observe(store: WorkingSet, part: Part, run: OpenRun, row: ItemRow) -> None:
    item = part.items.get(row.source_id)
    if item is None:
        item = part.items[row.source_id] = rules.new_item(run, row, store.next_item_id())
        item.learned = store.commit
        run.outcome.new_items += 1
        store.present += 1
    elif rules.is_unchanged(run, item, row):
        rules.note_sighting(run, item, row)
    elif rules.is_block_page(run, item, row):
        run.blocked.add(item.source_id)
    else:
        store.present += item.missing_since is not None
        _log(store, run, rules.observe(run, item, row, part.readings.across(run, item, row)))


def _end(store: WorkingSet, run: OpenRun, plan: Plan) -> None:
    run.outcome.blocked, run.outcome.blocked_example = len(run.blocked), min(run.blocked, default=None)
    first_misses, events = apply_misses(run, store.loaded.items.values(), plan)
    store.present -= first_misses
    _log(store, run, events)


def _log(store: WorkingSet, run: OpenRun, events: list[NewEvent]) -> None:
    for event in events:
        run.outcome.changes += event.kind == "change"
    store.events += events


def _mark_tracking(work: WorkTables, run: PlannedRun) -> None:
    """Log that `track` was turned on or off, so that `products_at` shows an untracked period as unknown."""
    with registered(work.db, "stamps", event_stamps([run.batch])):
        for field, tracked in run.tracking_turned.items():
            value = to_json(logged_value(work.schema, field, "item"), work.schema.fields[field].type)
            work.db.execute(
                f"""INSERT INTO {work.events} BY NAME
                    SELECT id AS item_id, source_id, {literal(field)} AS field, {Kind.TRACKING} AS kind, -1 AS step,
                        {value} AS {"new_value" if tracked else "old_value"},
                        stamps.* EXCLUDE (batch, ended) RENAME (began AS changed_at)
                    FROM {work.items} item, stamps WHERE item.{name(field)} IS NOT NULL"""
            )
