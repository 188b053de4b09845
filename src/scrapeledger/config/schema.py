"""Reading schema files, and checking that a changed schema keeps the meaning of stored columns."""

import datetime
import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import msgspec

from scrapeledger.config.toml import convert, mistake, read_toml
from scrapeledger.errors import UsageError, suggest
from scrapeledger.workspace.layout import Layout

FieldType = Literal["text", "integer", "decimal", "money", "boolean", "timestamp", "json"]
"""`tests/test_every_type.py` takes each of these through every stage, and so shows where a new one is missing."""

BUILT_IN = "product"
"""The name of the schema that comes with the package."""
CURRENCY = "currency"
"""The field that gives the money fields their unit."""
TITLES = ("title", "name", "headline")
"""The fields that may name an item, the likeliest first."""
DECIMAL_DIGITS, DECIMAL_PLACES = 38, 18

# Batches and the store have these columns beside the fields. Any further one starts with _, as no field can.
OUR_COLUMNS = frozenset(
    {"outcome", "source", "source_id", "position", "requested_url", "url", "redirects", "fetched_at", "parsed_at"}
    | {"extractor_version", "git_commit", "schema_version", "worker", "branches", "errors", "raw", "other_readings"}
    | {"capture_id", "capture_file", "capture_offset", "payload_digest", "body_file", "body_offset", "input_digest"}
    | {"id", "listed", "stale_fields", "first_seen", "last_seen", "delisted_at", "rowid", "file_row_number"}
)
_NAME = re.compile(r"[a-z][a-z0-9_]*")
_NAME_RULE = "a name starts with a letter, and has only lower-case letters, digits and _"


class Field(msgspec.Struct, frozen=True):
    """One column of a schema, with the keys that docs/schemas.md describes. Batches store it as JSON."""

    type: FieldType
    meaning: str
    tolerance: Decimal = Decimal(0)
    track: bool = True
    since: int = 1

    @property
    def numeric(self) -> bool:
        return self.type in ("integer", "decimal", "money")


class Schema(msgspec.Struct, frozen=True):
    """A table's fields, at one version. Batches store it as JSON."""

    name: str
    table: str
    version: int
    fields: dict[str, Field]

    @property
    def entity(self) -> str:
        """The prefix of `product_changes` and `product_id`."""
        return self.name.replace("-", "_")

    @property
    def tracked(self) -> list[str]:
        """The fields whose changes are logged."""
        return [name for name, field in self.fields.items() if field.track]

    @property
    def title_field(self) -> str | None:
        """The field that holds an item's name."""
        return next(filter(self.fields.__contains__, TITLES), None)

    def is_priced(self, name: str) -> bool:
        """Whether a field is money, and rows say in which currency."""
        return self.fields[name].type == "money" and CURRENCY in self.fields


class _Version(msgspec.Struct):
    date: datetime.date
    note: str


class _SchemaFile(msgspec.Struct):
    table: str
    versions: dict[str, Any]
    fields: dict[str, Any]


def load_schema(path: Path) -> Schema:
    """Read and check a schema file. The schema takes its name from the file."""
    file = convert(read_toml(path), _SchemaFile, path)
    if not _NAME.fullmatch(path.stem.replace("-", "_")):
        raise mistake(path, "", f"rename the file: {_NAME_RULE}")
    if not _NAME.fullmatch(file.table):
        raise mistake(path, "table", _NAME_RULE)
    if file.table == "runs" or file.table.endswith(("_changes", "_corrections")):
        raise mistake(path, "table", f"the store uses the name {file.table!r} itself. Choose another")
    versions = _version_numbers(path, file.versions)
    fields = {name: _field(path, name, table, versions) for name, table in file.fields.items()}
    return Schema(path.stem, file.table, max(versions), fields)


def find_schema(workspace: Layout, name: str) -> Path:
    """The workspace's file for a schema, else the built-in one of that name."""
    path = workspace.schema_file(name)
    if path.is_file() and path.stem == name:
        return path
    if name == BUILT_IN:
        return built_in_file()
    known = [BUILT_IN, *(file.stem for file in (workspace.root / "schema").glob("*.toml"))]
    raise UsageError(f"there is no schema/{name}.toml. {suggest(name, known)}")


def built_in_file() -> Path:
    """The built-in schema's file: beside this module in a wheel, else the repository's `schema/product.toml`."""
    here = Path(__file__)
    shipped = here.with_name(f"{BUILT_IN}.toml")
    return shipped if shipped.exists() else here.parents[3] / "schema" / shipped.name


def schema_conflict(known: Schema, offered: Schema) -> str | None:
    """How `offered` conflicts with `known`, a schema that stored rows follow, and what to do. None if it does not."""
    if (known.table == offered.table) != (known.entity == offered.entity):
        return (
            f"stored rows have the schema {known.name!r} and the table {known.table!r}. "
            "Keep both names, or choose a new name for both."
        )
    if known.table != offered.table:
        return None
    next_version = max(known.version, offered.version - 1) + 1
    for name, was in known.fields.items():
        field = offered.fields.get(name)
        # An older version may come back, as in a rollback; it simply lacks the later fields.
        if field is None and was.since <= offered.version:
            return f"fields.{name} was removed, but stored rows have it. Put it back; a field needs no rule."
        if field and (field.type, field.meaning) != (was.type, was.meaning):
            what = "type" if field.type != was.type else "meaning"
            return (
                f"fields.{name} has another {what} than in the stored rows ({getattr(was, what)!r}). "
                f"Restore it, and add a new field with since = {next_version} for the new {what}."
            )
    for name, field in offered.fields.items():
        if name not in known.fields and field.since <= known.version:
            return (
                f"fields.{name} is not in the stored rows of version {known.version}. "
                f"Add version {next_version} under [versions], and give the field since = {next_version}."
            )
    return None


def first_conflict(known: Iterable[Schema], offered: Schema) -> str | None:
    """The `schema_conflict` of the first known schema that `offered` contradicts, if any."""
    return next(filter(None, (schema_conflict(schema, offered) for schema in known)), None)


def _version_numbers(path: Path, versions: dict[str, Any]) -> list[int]:
    if not versions:
        raise mistake(path, "versions", 'add one, such as 1 = { date = 2026-12-31, note = "First contract." }')
    for number, entry in versions.items():
        if not re.fullmatch(r"[1-9][0-9]{0,5}", number):
            raise mistake(path, f"versions.{number}", "versions are whole numbers from 1")
        convert(entry, _Version, path, f"versions.{number}")
    return [int(number) for number in versions]


def _field(path: Path, name: str, table: object, versions: list[int]) -> Field:
    key = f"fields.{name}"
    if not _NAME.fullmatch(name):
        raise mistake(path, key, _NAME_RULE)
    if name in OUR_COLUMNS:
        raise mistake(path, key, f"scrape-cli has a column of that name. Choose another, such as item_{name}")
    if isinstance(table, dict):
        table = {"since": min(versions)} | table
    field = convert(table, Field, path, key)
    if field.since not in versions:
        raise mistake(path, f"{key}.since", f"version {field.since} is not in [versions]. Add it there")
    if not field.tolerance.is_finite() or not 0 <= field.tolerance < 10**18:
        raise mistake(path, f"{key}.tolerance", "must be a number, 0 or more")
    if field.tolerance and not field.numeric:
        raise mistake(path, f"{key}.tolerance", "only integer, decimal and money fields have one. Remove it")
    if name == CURRENCY and field.type != "text":
        raise mistake(path, f"{key}.type", 'currency holds an ISO 4217 code, so its type is "text"')
    return field
