"""Notices of values that a replay altered with no change to show for it, such as a price that was always wrong."""

from scrapeledger.batch.info import Batch
from scrapeledger.store.open_run import event_stamps
from scrapeledger.store.sql import commas, literal, name, to_json
from scrapeledger.store.tables import VALUE_BEFORE, Kind, Work, logged_value
from scrapeledger.workspace.schema import CURRENCY


def add_notices(work: Work, old_items: str, reparsed: list[Batch]) -> None:
    """Add them to the table `added`. `log.find_difference` has run, and `old_items` is still in place."""
    if not work.schema.tracked:
        return
    _gather_final_values(work, old_items)
    if reparsed:
        _note_repairs(work, reparsed)
    # A late run can settle a duplicate or an unread field differently, and a client's copy must follow.
    work.db.execute(
        f"""INSERT INTO added BY NAME
            SELECT source_id, field, old_final AS old_value, new_final AS new_value, old_currency, new_currency,
                {Kind.SHIFT} AS kind, 1 AS step, last_seen AS changed_at, url
            FROM finals ANTI JOIN added USING (source_id, field)
            ANTI JOIN (FROM withdrawn WHERE kind = {Kind.CHANGE}) USING (source_id, field)
            WHERE old_final IS DISTINCT FROM new_final"""
    )


def _gather_final_values(work: Work, old_items: str) -> None:
    """Fill the table `finals` with each field's last logged value before and after, for the items that differ."""
    schema = work.schema
    pairs = {field: [logged_value(schema, field, side) for side in ("old", "new")] for field in schema.tracked}
    differs = " OR ".join(f"{old} IS DISTINCT FROM {new}" for old, new in pairs.values())
    values = commas(
        f"""{{'field': {literal(field)}, 'old_final': {to_json(old, schema.fields[field].type)},
              'new_final': {to_json(new, schema.fields[field].type)},
              'old_currency': {_currency(work, field, "old")}, 'new_currency': {_currency(work, field, "new")}}}"""
        for field, (old, new) in pairs.items()
    )
    work.db.execute(
        f"""CREATE OR REPLACE TEMP TABLE finals AS
            SELECT source_id, old.first_seen, new.last_seen, new.url, unnest([{values}], recursive := true)
            FROM {old_items} old JOIN {work.items} new USING (source_id)
            WHERE {differs} OR source_id IN (SELECT source_id FROM withdrawn UNION SELECT source_id FROM added)"""
    )


def _note_repairs(work: Work, reparsed: list[Batch]) -> None:
    """Beside changes, we have vouched for an item's first values, its parser corrections and its first readings.

    Each of those that fell within a reparsed run is compared with what history now says for that time.
    """
    runs = " UNION ALL ".join(
        f"SELECT {literal(each.run.started_at)} AS began, {literal(each.run.ended_at)} AS ended, {event_stamps(each)}"
        for each in reparsed
    )
    work.db.execute(
        f"""
        INSERT INTO added BY NAME
        WITH first_said AS (SELECT source_id, field, {VALUE_BEFORE} AS first FROM said GROUP BY ALL),
        vouched AS (
            SELECT finals.*, first_seen AS moment, CASE WHEN first IS NULL THEN old_final ELSE first.value END AS value
            FROM finals LEFT JOIN first_said USING (source_id, field)
            UNION ALL
            SELECT finals.*, changed_at, new_value FROM finals JOIN withdrawn USING (source_id, field)
            WHERE kind IN ({Kind.PARSER}, {Kind.FIRST})
        ),
        replayed AS (SELECT source_id, field, changed_at, {VALUE_BEFORE} AS next FROM {work.events} GROUP BY ALL),
        compared AS (
            SELECT vouched.*, CASE WHEN next IS NULL THEN new_final ELSE next.value END AS repaired
            FROM vouched ASOF LEFT JOIN replayed
                ON replayed.source_id = vouched.source_id AND replayed.field = vouched.field
                AND vouched.moment < replayed.changed_at
        )
        SELECT DISTINCT ON (source_id, field, moment)
            source_id, field, value AS old_value, repaired AS new_value, {Kind.REPAIR} AS kind, 1 AS step,
            old_currency, new_currency, moment AS changed_at, url, reparsed.* EXCLUDE (began, ended)
        FROM compared JOIN ({runs}) reparsed ON moment BETWEEN began AND ended
        WHERE value IS DISTINCT FROM repaired"""
    )


def _currency(work: Work, field: str, side: str) -> str:
    return f"{side}.{name(CURRENCY)}" if work.schema.is_priced(field) else "NULL::VARCHAR"
