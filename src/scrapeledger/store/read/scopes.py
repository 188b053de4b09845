"""Which tables a choice of sources comes to, and which of a schema's fields people go by."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from scrapeledger.config.schema import Schema
from scrapeledger.errors import UsageError, suggest
from scrapeledger.sql import Connection, literal, name
from scrapeledger.store import ledger
from scrapeledger.store.ledger import Timeline
from scrapeledger.workspace.layout import Layout

_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u2e80-\ud7af]")
"""Thai, Lao, Chinese, Japanese and Korean, where no space marks the end of a word."""


@dataclass(frozen=True)
class Scope:
    """One schema, and the timelines of the chosen sources in it."""

    schema: Schema
    timelines: list[Timeline]


def scopes_of(db: Connection, workspace: Layout, sources: Collection[str]) -> list[Scope]:
    """The tables that these sources fill, or else all. An unknown source is an error."""
    chosen = ledger.timelines(db, sources)
    for source in set(sources).difference(timeline.source for timeline in chosen):
        known = [*workspace.source_names(), *(timeline.source for timeline in ledger.timelines(db))]
        if source not in known:
            raise UsageError(f"There is no source {source!r} in the store. {suggest(source, known)}")
    scopes = [
        Scope(schema, [timeline for timeline in chosen if timeline.table == table])
        for table, schema in ledger.schemas(db).items()
    ]
    return [scope for scope in scopes if scope.timelines]


def title_of(schema: Schema) -> str:
    """SQL for what people call the row `item`."""
    return text_of(schema, schema.title_field or "")


def has_words(title: str, typed: str) -> str:
    """SQL for whether `title` has each typed word or its plural, in any case and with any accents.

    They must be whole words, so that a mistyped key does not find a title by chance.
    """
    tests = []
    for word in (word.strip(",.;:") or word for word in typed.split()):
        if _UNSPACED_SCRIPT.search(word):
            tests.append(f"contains(lower({title}), lower({literal(word)}))")
        else:
            escaped = f"regexp_escape(lower(strip_accents({literal(word)})))"
            pattern = rf"'(^|[^\pL\pN])' || {escaped} || '(e?s)?($|[^\pL\pN])'"
            tests.append(f"regexp_matches(lower(strip_accents({title})), {pattern})")
    return " AND ".join(tests) or "false"


def text_of(schema: Schema, field: str) -> str:
    """SQL for a code or an address of the row `item`, such as its `sku`. Null if the schema has no such field."""
    if field in schema.fields and schema.fields[field].type in ("text", "integer"):
        return f"item.{name(field)}::VARCHAR"
    return "NULL::VARCHAR"


def stated_page_of(schema: Schema) -> str:
    """SQL for the address of the row `item` as its page states it: `product_url`, `job_url` and so on."""
    return text_of(schema, f"{schema.entity}_url")
