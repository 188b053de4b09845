"""Values that a reparse altered without any change to show for it, such as a price that was wrong from the first day."""

from scrapeledger.batch.info import Batch
from scrapeledger.store.observations import event_stamps
from scrapeledger.store.sql import commas, literal, name, to_json
from scrapeledger.store.tables import TIMELINE_ORDER, Kind, Work, logged_value
from scrapeledger.workspace.schema import CURRENCY


def note_repairs(work: Work, old_items: str, reparsed: list[Batch]) -> None:
    """Add repair notices to the table `added`. `log.find_difference` has run, and `old_items` is still in place.

    Apart from changes, we have vouched for two kinds of value: an item's first ones, and those of parser corrections
    and first readings. Each that fell within a reparsed run is compared with what history now says for that time.
    """
    schema = work.schema
    if not (reparsed and schema.tracked):
        return
    runs = " UNION ALL ".join(
        f"SELECT {literal(batch.run.started_at)} AS began, {literal(batch.run.ended_at)} AS ended, {event_stamps(batch)}"
        for batch in reparsed
    )
    pairs = {field: [logged_value(schema, field, side) for side in ("old", "new")] for field in schema.tracked}
    differs = " OR ".join(f"{old} IS DISTINCT FROM {new}" for old, new in pairs.values())
    finals = commas(
        f"""{{'field': {literal(field)}, 'old_final': {to_json(old, schema.fields[field].type)},
              'new_final': {to_json(new, schema.fields[field].type)},
              'old_currency': {_currency(work, field, "old")}, 'new_currency': {_currency(work, field, "new")}}}"""
        for field, (old, new) in pairs.items()
    )
    work.db.execute(
        f"""
        INSERT INTO added BY NAME
        WITH reparsed AS ({runs}),
        touched AS (SELECT source_id FROM withdrawn UNION SELECT source_id FROM added),
        finals AS (
            SELECT source_id, old.first_seen, new.url, unnest([{finals}], recursive := true)
            FROM {old_items} old JOIN {work.items} new USING (source_id)
            WHERE {differs} OR source_id IN (FROM touched)
        ), first_said AS (
            SELECT source_id, field, arg_min({{'value': old_value}}, {TIMELINE_ORDER}) AS first FROM said GROUP BY ALL
        ), vouched AS (
            SELECT finals.*, first_seen AS moment, CASE WHEN first IS NULL THEN old_final ELSE first.value END AS value
            FROM finals LEFT JOIN first_said USING (source_id, field)
            UNION ALL
            SELECT finals.*, changed_at, new_value FROM finals JOIN withdrawn USING (source_id, field)
            WHERE kind IN ({Kind.PARSER}, {Kind.FIRST})
        ), next_fresh AS (
            SELECT source_id, field, changed_at, arg_min({{'value': old_value}}, {TIMELINE_ORDER}) AS next
            FROM {work.events} GROUP BY ALL
        ), judged_values AS (
            SELECT vouched.*, CASE WHEN next IS NULL THEN new_final ELSE next.value END AS repaired
            FROM vouched ASOF LEFT JOIN next_fresh
                ON next_fresh.source_id = vouched.source_id AND next_fresh.field = vouched.field
                AND vouched.moment < next_fresh.changed_at
        )
        SELECT DISTINCT ON (source_id, field, moment)
            source_id, field, value AS old_value, repaired AS new_value, {Kind.REPAIR} AS kind, 1 AS step,
            old_currency, new_currency, moment AS changed_at, url, reparsed.* EXCLUDE (began, ended)
        FROM judged_values JOIN reparsed ON moment BETWEEN began AND ended
        WHERE value IS DISTINCT FROM repaired"""
    )


def _currency(work: Work, field: str, side: str) -> str:
    priced = work.schema.fields[field].type == "money" and CURRENCY in work.schema.fields
    return f"{side}.{name(CURRENCY)}" if priced else "NULL::VARCHAR"
