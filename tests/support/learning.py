"""Sources and pages for the learner, with no workspace."""

import json
from pathlib import Path

import msgspec

from scrapeledger.config.schema import Field, Schema, built_in_file, load_schema
from scrapeledger.config.source import ExtractSettings, FetchSettings, Limits, Rule, Source
from scrapeledger.extract.rule_rows import ItemFinder, RuleRows
from scrapeledger.page.page import Page


def rules(written):
    return tuple(msgspec.convert(each, Rule) for each in (written if isinstance(written, list) else [written]))


def source(fields=None, *, items=(), types=None, **fetch):
    schema = load_schema(built_in_file())
    if types:
        schema = Schema("ad", "ads", 1, {name: Field(kind, name) for name, kind in types.items()})
    extract = ExtractSettings(
        items=rules(items) if items else (), fields={name: rules(each) for name, each in (fields or {}).items()}
    )
    settings = FetchSettings(**{key: rules(each) for key, each in fetch.items()})
    return Source("shop", Path("shop.toml"), schema, built_in_file(), 0, False, settings, extract, Limits())


def page(body, path="/list"):
    """`body` is the inside of an HTML page, the bytes of any other, or a JSON value."""
    if isinstance(body, str):
        body = f"<!doctype html><body>{body}".encode()
    return Page(f"https://shop.example{path}", 200, [], body if isinstance(body, bytes) else json.dumps(body).encode())


def column(source, name, *pages):
    reader = RuleRows(source, ItemFinder(source) if source.extract.items else None)
    return [row.values.get(name) for each in pages for row in reader.rows(each)]


def written(learned):
    """The rules that changed, by the last part of their key."""
    return {key.rpartition(".")[2]: msgspec.to_builtins(list(each)) for key, each in learned.rules.items()}
