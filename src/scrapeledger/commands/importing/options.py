"""The options of `import`: which column fills which field, and where the times are."""

from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path

from scrapeledger.config.schema import Schema
from scrapeledger.errors import UsageError, suggest
from scrapeledger.extract.field_types import field_types
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.formats.csv import folded
from scrapeledger.formats.dates import check_format
from scrapeledger.formats.text import check_encoding

TIME = "fetched_at"
"""The name under which a row's time is read, as if it were a field."""


@dataclass(frozen=True)
class ImportOptions:
    """How to read a snapshot. The attributes' names are recorded in each batch."""

    time_field: str | None = None
    time_format: str | None = None
    time_from_name: str | None = None
    mapped: dict[str, str] = field(default_factory=dict)
    """By field, its column."""
    amounts: dict[str, str] = field(default_factory=dict)
    """The same, for columns of money in major units."""
    encoding: str | None = None

    @property
    def key_column(self) -> str:
        return self.mapped.get(SOURCE_ID, SOURCE_ID)

    def check(self, schema: Schema) -> None:
        """Refuse options that do not fit one another, or the schema."""
        if bool(self.time_field) == bool(self.time_from_name):
            raise UsageError(
                "Say when the rows were seen, with one of --time-field COLUMN and --time-from-name FORMAT "
                "(such as %Y-%m-%d)."
            )
        for option, pattern in (("--time-format", self.time_format), ("--time-from-name", self.time_from_name)):
            try:
                check_format(pattern or "%Y")
            except ValueError as error:
                raise UsageError(f"{option}: {error}.") from None
        try:
            check_encoding(self.encoding or "utf-8")
        except ValueError as error:
            raise UsageError(f"--encoding: {error}.") from None
        types = field_types(schema)
        for name in (*self.mapped, *self.amounts):
            if name not in types:
                raise UsageError(f"The schema has no field {name!r}; the order is FIELD=COLUMN. {suggest(name, types)}")
            if name in self.amounts and types[name] != "money":
                raise UsageError(f"--amount is for money fields, and {name} is {types[name]}. Use --map.")
            if name in self.amounts and name in self.mapped:
                raise UsageError(f"{name} has both --map and --amount. Keep --amount if its column holds 19.99.")

    def git_path(self, files: list[str | PathLike[str]]) -> str:
        """The one file of `import --git`, which takes none of these options."""
        if self != ImportOptions():
            raise UsageError(
                "With --git, the commits give the times and the source's [extract] gives the fields and the encoding. "
                "Leave out --map, --amount, --encoding and the --time options."
            )
        if len(files) != 1:
            raise UsageError(f"--git takes the path of one file, not {len(files)}. Give each file a source of its own.")
        return fspath(files[0])

    def bind(self, schema: Schema, path: Path, columns: list[str]) -> dict[str, str]:
        """The column of each field that the file has, and of the time."""
        asked = self.mapped | self.amounts
        if self.time_field:
            asked[TIME] = self.time_field
        columns = [column for column in columns if column]
        bound = {}
        for name, wanted in asked.items():
            column = _find(path, wanted, columns)
            if column is None:
                raise UsageError(f"{path} has no column {wanted!r}. {suggest(wanted, columns)}")
            bound[name] = column
        # A column that an option gives to one field does not also fill the field that has its name.
        free = [column for column in columns if column not in bound.values() or folded(column) == folded(SOURCE_ID)]
        for name in field_types(schema).keys() - bound:
            column = _find(path, name, free)
            if column:
                bound[name] = column
        if SOURCE_ID not in bound:
            raise UsageError(
                f"{path} has no column source_id. Name the one that holds each item's key, with "
                f"--map source_id=COLUMN. {suggest('', columns)}"
            )
        return bound


def _find(path: Path, wanted: str, columns: list[str]) -> str | None:
    alike = [column for column in columns if folded(column) == folded(wanted)]
    found = [column for column in alike if column == wanted] or alike
    if len(found) > 1:
        raise UsageError(f"{path}: the columns {' and '.join(map(repr, found))} could both be {wanted}. Rename one.")
    return next(iter(found), None)
