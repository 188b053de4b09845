"""A schema for items that are not products: its name, and its fields' names and types."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

from msgspec import structs

from scrapeledger.config.schema import BUILT_IN, CURRENCY, OUR_COLUMNS, Field, FieldType, Schema, load_schema
from scrapeledger.errors import UsageError
from scrapeledger.formats.dates import doubtful_readings, read_time
from scrapeledger.formats.money import SIGN
from scrapeledger.workspace.layout import Layout

_MONEY = re.compile(rf"(?:{SIGN})(?<!R)\.? ?\d[\d.,' ]*|\d[\d.,' ]*(?:[,:]-)? ?(?:{SIGN})(?<!R)\.?")
_INTEGER = re.compile(r"-?(?:0|[1-9]\d{0,8}|[1-9]\d{0,2}(?:,\d{3})+)")
_DECIMAL = re.compile(r"-?(?:0|[1-9]\d{0,14}|[1-9]\d{0,2}(?:,\d{3})+)\.\d{1,18}")
_LABEL = re.compile(r"(?:^|_)(?:id|no|nr|number|code|zip|postcode|plz|phone|tel|ref|sku|isbn|version|name|title)$")
_MEASURE = re.compile(r"(?:^|_)(?:hours|rate|rating|weight|height|width|area|distance|temp|temperature|percent)$")
"""Such a number may be whole in every item today, and have a fraction tomorrow."""
_SPAN = r"(?:\d+\+?|an?|one|few) ?(?:sec(?:ond)?|min(?:ute)?|h(?:ou)?r|day|w(?:ee)?k|mo(?:nth)?|y(?:ea)?r|[smhdwy])s?"
_AGE = re.compile(
    rf"\b(?:{_SPAN} (?:ago|left|remaining)|in {_SPAN}|today|yesterday|tomorrow|just (?:now|posted)|heute|gestern"
    r"|(?:vor|il y a|hace|há) (?:\d+|eine[mr]|une?|una) \w+|\d+ \w+ (?:fa|geleden|sedan|siden|temu))\b",
    re.IGNORECASE,
)
_TAKEN = {BUILT_IN, "products", "runs", "run", "source", "capture", "batch"}


def field_name(written: str) -> str:
    """The name that a column can have: `Listed On` gives `listed_on`, and `url`, which is ours, `item_url`."""
    name = _plain_name(written) or "field"
    if name in OUR_COLUMNS or name[0].isdigit():
        return f"item_{name}"
    return name


def type_of(name: str, values: list[object]) -> FieldType:
    """Text, unless every one of these values is plainly something else."""
    kinds = {_type_of(name, value) for value in values}
    if kinds == {"integer", "decimal"} or (kinds == {"integer"} and _MEASURE.search(name)):
        return "decimal"
    if "json" in kinds:
        return "json"
    return kinds.pop() if len(kinds) == 1 else "text"


def new_schema(workspace: Layout, source: str, types: dict[str, FieldType]) -> Schema:
    """A schema of the source's name, or of one like it if the store or another schema has that."""
    taken = set(_TAKEN)
    for path in (workspace.root / "schema").glob("*.toml"):
        taken.add(path.stem.replace("-", "_"))
        with suppress(UsageError):
            taken.add(load_schema(path).table)
    name = stem = _plain_name(source)
    if not name[:1].isalpha():
        name = stem = f"items_{name}".rstrip("_")
    number = 1
    while name in taken or name.endswith(("_changes", "_corrections", "_at")):
        name = f"{stem}_items" if number == 1 else f"{stem}_items_{number}"
        number += 1
    fields = {field: Field(kind, _meaning(field, kind)) for field, kind in types.items()}
    return Schema(name, name, 1, fields)


def without_tracking_ages(schema: Schema, items: Sequence[Mapping[str, object]]) -> Schema:
    """The schema, in which a field such as "3 days ago" is not tracked: it changes daily while the item does not."""
    fields = dict(schema.fields)
    for name, spec in schema.fields.items():
        texts = [str(values[name]) for values in items if name in values]
        ages = sum(len(text) <= 40 and bool(_AGE.search(text)) for text in texts)
        # Older items often show a date instead.
        if ages * 4 > len(texts):
            fields[name] = structs.replace(spec, track=False)
    return structs.replace(schema, fields=fields)


def schema_text(schema: Schema) -> str:
    """The schema's file."""
    lines = [
        "# Made by `scrape-cli init`. Check each type and meaning now: once rows are stored, they cannot change.",
        f'table = "{schema.table}"',
        "",
        "[versions]",
        f'1 = {{ date = {datetime.now(UTC).date()}, note = "First contract." }}',
        "",
        "[fields]",
    ]
    for name, each in schema.fields.items():
        track = "" if each.track else ", track = false"
        lines.append(f'{name} = {{ type = "{each.type}", meaning = "{each.meaning}"{track} }}')
    return "\n".join(lines) + "\n"


def _plain_name(written: str) -> str:
    letters = unicodedata.normalize("NFKD", written).encode("ascii", "ignore").decode()
    return "_".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", letters).lower()))


def _meaning(name: str, kind: FieldType) -> str:
    if name == CURRENCY:
        return "ISO 4217 code of the amounts."
    unit = ", in the currency's minor unit" if kind == "money" else ""
    return f"The item's {name.replace('_', ' ')}{unit}."


def _type_of(name: str, value: object) -> FieldType:
    if name == CURRENCY:
        return "text"
    if isinstance(value, dict | list):
        return "json"
    text = " ".join(str(value).split())
    if text.lower() in ("true", "false", "yes", "no") and text != "NO":
        return "boolean"
    if type(value) is int and abs(value) < 2**63:
        return "integer"
    if _LABEL.search(name):
        return "text"
    if _MONEY.fullmatch(text):
        return "money"
    if _INTEGER.fullmatch(text):
        return "integer"
    if isinstance(value, Decimal) or _DECIMAL.fullmatch(text):
        return "decimal"
    return "timestamp" if _is_date(text) else "text"


def _is_date(text: str) -> bool:
    """With a day, a month and a year that cannot be taken for one another."""
    if not re.search(r"\b(?:19|20)\d\d\b", text) or len(re.findall(r"\d+|[^\W\d]+", text)) < 3:
        return False
    try:
        read_time(text, None, None)
    except ValueError:
        return len(list(doubtful_readings(text))) == 1
    return True
