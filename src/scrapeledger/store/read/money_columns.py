"""Which columns of a person's query are money for sure.

A name proves nothing: `price_cents // 100 AS price_cents` has another scale, and a join may put one shop's price beside
another's currency. So a column counts only if it comes straight from one of our views, and so does its own currency.
"""

import json
from collections.abc import Iterator
from typing import Any

from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.sql import Connection, row
from scrapeledger.store import ledger

Money = dict[str, str | None]
"""Each money column, with the column of its currency."""
_Parsed = dict[str, Any]
"""A part of DuckDB's parse tree."""

_OF_PRICE_CHANGES: Money = {
    "old_value": "old_currency",
    "new_value": "currency",
    "difference": "currency",
    "low_30d": "currency",
}


def money_of(schema: Schema) -> Money:
    """The money columns of the schema's table."""
    currency = CURRENCY if CURRENCY in schema.fields else None
    return {field: currency for field, spec in schema.fields.items() if spec.type == "money"}


def money_columns(db: Connection, script: str, names: list[str]) -> Money:
    """The money among `names`, the columns that `script` gives. Anything but one plain SELECT has none."""
    parsed = json.loads(row(db, "SELECT json_serialize_sql(?::VARCHAR)", [script])[0])
    if len(parsed.get("statements", ())) != 1:
        return {}
    select = parsed["statements"][0]["node"]
    if select["type"] != "SELECT_NODE" or select["cte_map"]["map"] or len(select["group_sets"]) > 1:
        return {}
    views = _money_of_views(db)
    tables = dict(_tables(select["from_table"]))
    if not set(tables.values()) <= views.keys():
        return {}
    shown = dict(_origins(select["select_list"], list(tables), names))
    money: Money = {}
    for (alias, column), label in shown.items():
        of_view = views.get(tables.get(alias, ""), {})
        if column not in of_view:
            continue
        currency = of_view[column]
        if currency is None:
            money[label] = None
        elif (alias, currency) in shown:
            money[label] = shown[alias, currency]
        elif ("", currency) in shown and sum(currency in views[view].values() for view in tables.values()) == 1:
            money[label] = shown["", currency]
    return money


def _money_of_views(db: Connection) -> dict[str, Money]:
    views: dict[str, Money] = {"runs": {}}
    for schema in ledger.schemas(db).values():
        views[schema.table] = views[f"{schema.table}_at()"] = money_of(schema)
        views[f"{schema.entity}_price_changes"] = _OF_PRICE_CHANGES
        views[f"{schema.entity}_changes"] = {}
    return views


def _tables(source: _Parsed) -> Iterator[tuple[str, str]]:
    """The alias and the name of each table after FROM. The name is empty for anything else."""
    if source["type"] == "JOIN" and not source.get("alias"):
        yield from _tables(source["left"])
        yield from _tables(source["right"])
        return
    table = ""
    if source["type"] == "BASE_TABLE" and source.get("schema_name", "") in ("", "main"):
        table = source["table_name"].lower()
    elif source["type"] == "TABLE_FUNCTION":
        table = source["function"]["function_name"].lower() + "()"
    alias = source.get("alias", "").lower() or table.removesuffix("()")
    yield alias, "" if source.get("column_name_alias") else table


def _origins(select_list: list[_Parsed], aliases: list[str], names: list[str]) -> Iterator[tuple[tuple[str, str], str]]:
    """For each name that is a table's column: that table's alias, or "" if it is not said, and the column."""
    only = aliases[0] if len(aliases) == 1 else ""
    stars = [each for each in select_list if each["class"] == "STAR"]
    if not stars and len(select_list) == len(names):
        named = list(zip(select_list, names, strict=True))
    elif (
        len(stars) == 1 and _is_plain(stars[0]) and all(each["class"] in ("STAR", "COLUMN_REF") for each in select_list)
    ):
        start = select_list.index(stars[0])
        end = len(names) - (len(select_list) - start - 1)
        alias = stars[0]["relation_name"].lower() or only
        yield from (((alias, label), label) for label in names[start:end] if alias)
        named = [
            *zip(select_list[:start], names, strict=False),
            *zip(select_list[start + 1 :], names[end:], strict=True),
        ]
    else:
        return
    for expression, label in named:
        if expression["class"] == "COLUMN_REF":
            *table, column = (part.lower() for part in expression["column_names"])
            yield (table[-1] if table else only, column), label


def _is_plain(star: _Parsed) -> bool:
    return not any(star.get(part) for part in ("replace_list", "rename_list", "columns", "expr"))
