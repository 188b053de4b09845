"""How two extractors differ, from what their batches record of them."""

from collections.abc import Iterator
from typing import Any

import msgspec

from scrapeledger.audit.compare.report import Setting
from scrapeledger.audit.compare.versions import Version


def differing_settings(old: Version, new: Version) -> list[Setting]:
    before, after = dict(_settings(old)), dict(_settings(new))
    return [
        Setting(key, before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)
    ]


def _settings(version: Version) -> Iterator[tuple[str, Any]]:
    info, schema = version.info, version.schema
    yield from ((f"extract.{key}", value) for key, value in info.extract.items() if key != "fields")
    yield from ((f"extract.fields.{name}", rules) for name, rules in info.extract.get("fields", {}).items())
    yield from ((f"python.{name}", digest[:12]) for name, digest in info.python_files.items())
    yield from ((f"libraries.{name}", release) for name, release in info.libraries.items())
    yield from (("schema.table", schema.table), ("schema.version", schema.version))
    yield from ((f"schema.fields.{name}", msgspec.to_builtins(field)) for name, field in schema.fields.items())
