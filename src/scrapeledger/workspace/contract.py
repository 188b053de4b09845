"""The promise that a column means tomorrow what it meant yesterday."""

from collections.abc import Iterable

from scrapeledger.workspace.schema import Schema


def first_breach(known: Iterable[Schema], offered: Schema) -> str | None:
    return next(filter(None, (breach(schema, offered) for schema in known)), None)


def breach(known: Schema, offered: Schema) -> str | None:
    """Why `offered` may not stand beside `known`, a schema that stored rows already follow, and what to do instead."""
    if (known.table == offered.table) != (known.entity == offered.entity):
        return (
            f"stored rows pair the schema {known.name!r} with the table {known.table!r}. "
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
            what, before = ("type", was.type) if field.type != was.type else ("meaning", was.meaning)
            return (
                f"fields.{name} has another {what} than in the stored rows ({before!r}). "
                f"Restore it, and add a new field with since = {next_version} for the new {what}."
            )
    for name, field in offered.fields.items():
        if name not in known.fields and field.since <= known.version:
            return (
                f"fields.{name} is not in the stored rows of version {known.version}. "
                f"Add version {next_version} under [versions], and give the field since = {next_version}."
            )
    return None
