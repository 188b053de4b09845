"""Mistakes in `[extract]` that can be seen before any page is read."""

import math

from scrapeledger.config.schema import BUILT_IN, FieldType, built_in_file, load_schema
from scrapeledger.config.source import Rule, Source
from scrapeledger.errors import suggest
from scrapeledger.extract.field_types import Notation
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.formats.dates import check_format
from scrapeledger.page.numbers import check_locale

_TYPES_FOR = {
    "scale": ("integer", "decimal", "money", "timestamp"),
    "format": ("timestamp",),
    "all": ("json",),
}


def check_settings(source: Source) -> None:
    settings = source.extract
    if settings.locale:
        try:
            check_locale(settings.locale)
        except ValueError as error:
            raise source.mistake("extract.locale", str(error)) from None
    for key, names in (("required", settings.required), ("expect", settings.expect)):
        for name in names:
            if settings.fields and name not in settings.fields:
                raise source.mistake(f"extract.{key}", f"{name} has no rule in [extract.fields]. Add one")
    if settings.fields or settings.python:
        return
    if settings.items:
        raise source.mistake("extract.items", "needs [extract.fields], to say what to read from each item")
    if source.schema.name != BUILT_IN and "price_cents" not in source.schema.fields:
        problem = f"the built-in reader is for products. Add [extract.fields] or `python` for {source.schema.name!r}"
        raise source.mistake("extract", problem)


def check_field_rule(source: Source, key: str, rule: Rule, field: str, kind: FieldType) -> None:
    for option, kinds in _TYPES_FOR.items():
        if getattr(rule, option) and kind not in kinds:
            problem = f"is for {' or '.join(kinds)} fields, and {field} is {kind}. Remove it, or use another field"
            raise source.mistake(f"{key}.{option}", problem)
    if rule.exists and (rule.all or (kind != "boolean" and not rule.map)):
        raise source.mistake(f"{key}.exists", "gives one true or false, so it needs a boolean field or a `map`")
    if rule.scale is not None and not (rule.scale and math.isfinite(rule.scale)):
        raise source.mistake(f"{key}.scale", "must be a number other than 0")
    if rule.format:
        try:
            check_format(rule.format)
        except ValueError as error:
            raise source.mistake(f"{key}.format", str(error)) from None
    if rule.product and rule.product not in (known := [SOURCE_ID, *load_schema(built_in_file()).fields]):
        problem = f"the product reader has no field {rule.product!r}. {suggest(rule.product, known)}"
        raise source.mistake(f"{key}.product", problem)
    _check_constants(source, key, rule, field, kind)


def check_finding_rule(source: Source, key: str, rule: Rule) -> None:
    """For a rule that finds items or passes a verdict, and so gives no value."""
    for option in ("product", "value", "map", "scale", "format"):
        if getattr(rule, option) is not None:
            raise source.mistake(f"{key}.{option}", "only a field's rule can have this. Use `css`, `json` or `url`")
    if rule.url and not rule.regex:
        raise source.mistake(key, "`url` alone matches every page. Add a `regex`")


def constant(
    source: Source, key: str, value: object, field: str, kind: FieldType, pattern: str | None = None
) -> object:
    """A value from the source file, as the field would store it."""
    try:
        return Notation(source.extract.locale, True, format=pattern).converter(field, kind)(value, None)
    except ValueError as error:
        raise source.mistake(key, f"{value!r} does not suit the {kind} field {field}: {error}") from None


def _check_constants(source: Source, key: str, rule: Rule, field: str, kind: FieldType) -> None:
    # How many decimals money may have depends on each row's currency.
    kind = "decimal" if kind == "money" else kind
    for text, value in (rule.map or {}).items():
        constant(source, f"{key}.map.{text}", value, field, kind, rule.format)
    if rule.value is not None and not (rule.map or rule.regex):
        constant(source, f"{key}.value", rule.value, field, kind, rule.format)
