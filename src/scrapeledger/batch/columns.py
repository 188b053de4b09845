"""The columns of a batch."""

import pyarrow as pa

from scrapeledger.config.schema import DECIMAL_DIGITS, DECIMAL_PLACES, FieldType, Schema

# The values of `outcome`.
ITEM, GONE, FAILED = "item", "gone", "failed"
ITEMLESS = "bare"
"""A list page that gave no item, and does not say that its list is empty."""
MOVED = "moved"
"""The item's old URL, `requested_url`, redirects permanently to `url`."""

PAGE_ERROR = "_page"
"""The key in `errors` that says why a row is not an item. No field can have this name."""

TIME = pa.timestamp("us", tz="UTC")
BY_FIELD = pa.map_(pa.string(), pa.string())

FIELD_TYPES: dict[FieldType, pa.DataType] = {
    "text": pa.string(),
    "integer": pa.int64(),
    "decimal": pa.decimal128(DECIMAL_DIGITS, DECIMAL_PLACES),
    "money": pa.int64(),
    "boolean": pa.bool_(),
    "timestamp": TIME,
    # Compact, with sorted keys, so that equal values are equal text.
    "json": pa.string(),
}

KEY_COLUMNS = {"outcome": pa.string(), "source": pa.string(), "source_id": pa.string(), "position": pa.int32()}

CARD_CAPTURE = pa.struct(
    {"requested_url": pa.string(), "url": pa.string(), "redirects": pa.list_(pa.string()), "fetched_at": TIME}
    | {"capture_id": pa.string(), "capture_file": pa.string(), "capture_offset": pa.int64()}
    | {"payload_digest": pa.string(), "body_file": pa.string(), "body_offset": pa.int64()}
)
"""The origin columns of the list page that a card is on."""

STAMP_COLUMNS = {
    "requested_url": pa.string(),
    "url": pa.string(),
    "redirects": pa.list_(pa.string()),
    # The list page whose link led to this one.
    "_linked_from": pa.string(),
    "fetched_at": TIME,
    "parsed_at": TIME,
    "extractor_version": pa.string(),
    "git_commit": pa.string(),
    "schema_version": pa.int32(),
    "worker": pa.string(),
    "capture_id": pa.string(),
    "capture_file": pa.string(),
    "capture_offset": pa.int64(),
    "payload_digest": pa.string(),
    # Where a revisit's body is; null for any other capture.
    "body_file": pa.string(),
    "body_offset": pa.int64(),
    # A hash of all that the extractor saw, so that an unchanged page need not be read again; null if it must be.
    "input_digest": pa.binary(),
    # One for each different card that links to the page; null if none does.
    "_card_captures": pa.list_(CARD_CAPTURE),
    # For each field that a card gave, its place in `_card_captures`, from 0.
    "_card_fields": pa.map_(pa.string(), pa.int32()),
    "branches": BY_FIELD,
    "errors": BY_FIELD,
    "raw": BY_FIELD,
}

OTHER_READINGS = "other_readings"
"""A column that exists only when the version changed: how this version reads the item in the adjacent runs."""


def arrow_schema(schema: Schema, *, other_readings: bool = False) -> pa.Schema:
    """All the columns of a batch with these fields."""
    fields = {name: FIELD_TYPES[field.type] for name, field in schema.fields.items()}
    readings = {OTHER_READINGS: pa.list_(pa.struct({"capture_id": pa.string()} | fields))} if other_readings else {}
    return pa.schema(KEY_COLUMNS | fields | STAMP_COLUMNS | readings)
