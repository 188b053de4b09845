"""The two private tables behind a schema's public views: items and events.

Our own columns start with `_` or hold a `:`, so no field can collide with them.
"""

from dataclasses import dataclass

from scrapeledger.config.schema import Field, Schema
from scrapeledger.sql import TYPES, Connection, column, commas, name

NEVER = "'-infinity'::TIMESTAMPTZ"

KEYS_TYPE = "STRUCT(key VARCHAR, since TIMESTAMPTZ, until TIMESTAMPTZ)[]"
"""The keys that a moved item has had, the current one last. `until` is when a key stopped belonging to it."""
PRESENT_KEY = "CASE WHEN _keys IS NULL THEN source_id WHEN _keys[-1].until IS NULL THEN _keys[-1].key END"

_ITEM_COLUMNS = {
    "id": "BIGINT",
    "source_id": "VARCHAR",
    "first_seen": "TIMESTAMPTZ",
    "last_seen": "TIMESTAMPTZ",
    "delisted_at": "TIMESTAMPTZ",
    "url": "VARCHAR",
    "requested_url": "VARCHAR",  # Null unless it was redirected.
    "_linked_from": "VARCHAR",  # The list page or sitemap that led to its page.
    "_keys": KEYS_TYPE,  # Null unless it has moved.
    "_capture_uuid": "UUID",
    "_capture_name": "VARCHAR",
    "_batch": "BIGINT",
    "_version": "VARCHAR",
    "_version_since": "TIMESTAMPTZ",  # Null if no other version has seen it.
    "_missing_since": "TIMESTAMPTZ",  # The first miss since it was seen.
    "_miss_held": "BOOLEAN",  # The guard doubted that miss.
    "_miss_basis": "VARCHAR",  # 'bare' if only itemless pages gave its misses; 'sure' once gone or accepted; else null.
    "_miss_unasked": "BOOLEAN",  # True if at each miss, the settings had stopped asking for it.
    "_lost_values": "BOOLEAN",  # True once a tracked value has turned to null.
    "_price_form": "VARCHAR",  # Its price as the page wrote it, such as '$1', if the page named no currency.
    "_digest": "UBIGINT",  # A hash of the last observation. An equal one only updates when and where it was seen.
    "_learned": "BIGINT",  # The commit that first had the item.
}

EVENT_COLUMNS = """
    item_id BIGINT, source_id VARCHAR, field VARCHAR, old_value JSON, new_value JSON,
    kind VARCHAR,                          -- see Kind
    cause VARCHAR,
    old_currency VARCHAR, new_currency VARCHAR,
    changed_at TIMESTAMPTZ, run_id VARCHAR, step TINYINT,    -- the order on an item's timeline
    previous_seen_at TIMESTAMPTZ,
    url VARCHAR, capture_id VARCHAR,
    parsed_at TIMESTAMPTZ, extractor_version VARCHAR, git_commit VARCHAR, schema_version INTEGER
"""
_LOG_COLUMNS = """
    id BIGINT, source VARCHAR,
    recorded_at TIMESTAMPTZ, learned BIGINT,
    retracted_at TIMESTAMPTZ, unlearned BIGINT
"""


class Kind:
    """The kinds of event, as SQL. Every tracked value's move is one, so undoing later events gives the past."""

    CHANGE = "'change'"
    PARSER = "'parser'"
    """Two versions read the same capture differently."""
    FIRST = "'first'"
    """A field's first reading, later than the item's."""
    TRACKING = "'tracking'"
    """`track` was turned on or off."""
    REPAIR = "'repair'"
    """A reparse altered a value that no change had announced."""
    SHIFT = "'shift'"
    """A late or accepted run altered such a value."""


IS_NOTICE = f"kind IN ({Kind.REPAIR}, {Kind.SHIFT})"
"""These tell clients what a replay did. They are not part of the timeline, and a rebuilt store lacks them."""
ON_TIMELINE = f"retracted_at IS NULL AND NOT {IS_NOTICE}"
NEVER_EXISTED = "field = 'listed' AND old_value IS NULL"
"""SQL for whether an event says that a repair withdrew its item."""
TIMELINE_ORDER = "(changed_at, run_id, step)"
VALUE_BEFORE = f"arg_min({{'value': old_value}}, {TIMELINE_ORDER})"
"""What a field held before a group of events. It is a struct, to tell a null value from no event."""


@dataclass
class WorkTables:
    """Where runs are being applied: the store's own items, or a scratch copy."""

    db: Connection
    schema: Schema
    """The widest schema of the table; each batch's own may be narrower."""
    items: str
    events: str
    last_item_id: int = 0
    commit: int = 0


def stale(field: str) -> str:
    """Null while the field is fresh. Else when it was last read, or NEVER."""
    return name(f"stale:{field}")


def held_at(field: str) -> str:
    """What the field turned to, as text, while the field guard's hold lasts."""
    return name(f"held:{field}")


def drifted_from(field: str) -> str:
    """The last logged value, where the current one differs from it within the tolerance."""
    return name(f"logged:{field}")


def stale_currency(field: str) -> str:
    """The currency that a stale money field was read in."""
    return name(f"currency:{field}")


def jumps(field: str) -> str:
    """How often the number has more than halved or doubled, up to the count at which that is usual."""
    return name(f"jumps:{field}")


def capture_columns(capture_id: str) -> str:
    """SQL that stores a capture id as a UUID. It is rewritten daily, and as text would take half an ingest's time."""
    uuid = f"TRY_CAST(substr({capture_id}, 10) AS UUID)"
    usual = f"{capture_id} = 'urn:uuid:' || {uuid}"
    return f"{uuid} AS _capture_uuid, CASE WHEN {usual} THEN NULL ELSE {capture_id} END AS _capture_name"


def capture_id_of(table: str) -> str:
    """The capture id in a row of the items `table`."""
    return f"coalesce({table}._capture_name, 'urn:uuid:' || {table}._capture_uuid)"


def logged_value(schema: Schema, field: str, table: str) -> str:
    """The field's last logged value, in a row of the items `table`."""
    current = f"{table}.{name(field)}"
    return f"coalesce({table}.{drifted_from(field)}, {current})" if schema.fields[field].numeric else current


def log_table(table: str) -> str:
    """The private table with the events of a public table."""
    return f"_ledger.{name(f'events_{table}')}"


def create_items(db: Connection, items: str, schema: Schema) -> None:
    columns = commas(f"{each} {definition}" for each, definition in item_columns(schema).items())
    db.execute(f"CREATE TABLE {items} ({columns})")


def widen_items(db: Connection, items: str, schema: Schema) -> None:
    """Add the columns that `schema` or the store's format has gained."""
    present = {name(found) for found in column(db, f"DESCRIBE {items}")}
    for field, definition in item_columns(schema).items():
        if field not in present:
            db.execute(f"ALTER TABLE {items} ADD COLUMN {field} {definition}")


def create_log(db: Connection, table: str) -> None:
    db.execute(f"CREATE TABLE IF NOT EXISTS {log_table(table)} ({EVENT_COLUMNS}, {_LOG_COLUMNS})")


def item_columns(schema: Schema) -> dict[str, str]:
    """The quoted name and the definition of each column of an items table."""
    columns = {name(ours): definition for ours, definition in _ITEM_COLUMNS.items()}
    for field, spec in schema.fields.items():
        columns |= field_columns(field, spec)
    return columns


def field_columns(field: str, spec: Field) -> dict[str, str]:
    """Those of `item_columns` that belong to one field."""
    columns = {name(field): TYPES[spec.type], stale(field): f"TIMESTAMPTZ DEFAULT {NEVER}", held_at(field): "VARCHAR"}
    if spec.numeric:
        columns[drifted_from(field)] = TYPES[spec.type]
        columns[jumps(field)] = "TINYINT"
    if spec.type == "money":
        columns[stale_currency(field)] = "VARCHAR"
    return columns
