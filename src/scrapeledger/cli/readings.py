"""What an extractor read from one page, as `init` and `try` show it."""

import sys
from typing import Any

import msgspec

from scrapeledger.batch.columns import ITEM, PAGE_ERROR
from scrapeledger.cli.tables import as_text, print_heading, print_table
from scrapeledger.commands.trial import Trial
from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.config.source import Source
from scrapeledger.extract.rows import SOURCE_ID, Row, shortened
from scrapeledger.formats.money import show_money
from scrapeledger.showing import counted, printable

_SHOWN = 5
_SHOWN_IN_FULL = 3
_WIDEST = 70
_AT_A_GLANCE = (SOURCE_ID, "title", "price_cents", "in_stock")


def print_first_rows(rows: list[Row], schema: Schema) -> None:
    items = [row for row in rows if row.outcome == ITEM]
    if names := [name for name in _AT_A_GLANCE if any(name in row.values or name in row.errors for row in items)]:
        print()
        lines = ([row.errors.get(name) or _shown(row, name, schema) for name in names] for row in items[:_SHOWN])
        print_table(names, lines)
        print(f"… and {len(items) - _SHOWN:,} more on this page\n" if items[_SHOWN:] else "", flush=True)


def print_trial(trial: Trial, source: Source) -> None:
    page = trial.specimen.page
    print_heading(page.url)
    print(printable(f"status {page.status}, {trial.specimen.origin}; extractor {trial.extractor_version}"))
    shown = _worth_showing(trial.rows)
    for position in shown:
        _print_row(trial.rows[position], position, len(trial.rows), source)
    if len(trial.rows) > _SHOWN_IN_FULL:
        print(f"\n… and {counted(len(trial.rows) - len(shown), 'more row')}; --json gives them all")
    for key, urls in trial.links.items():
        print()
        print_heading(f"{key}: {counted(len(urls), 'URL')}")
        sys.stdout.writelines(f"  {printable(url)}\n" for url in [*urls[:_SHOWN], *["…"] * bool(urls[_SHOWN:])])
    items = sum(row.outcome == ITEM for row in trial.rows)
    verdict = {"items": counted(items, "item"), "links": "a list of links", "empty": "an empty list"}
    print()
    print_heading(f"Verdict: {verdict.get(trial.verdict, trial.verdict)}{f' ({trial.reason})' if trial.reason else ''}")


def trial_as_json(trial: Trial, schema: Schema) -> dict[str, Any]:
    return {
        "url": trial.specimen.page.url,
        "status": trial.specimen.page.status,
        "origin": trial.specimen.origin,
        "extractor_version": trial.extractor_version,
        "verdict": trial.verdict,
        "reason": trial.reason,
        "rows": [_row_as_json(row, schema) for row in trial.rows],
        "links": trial.links,
    }


def _row_as_json(row: Row, schema: Schema) -> dict[str, Any]:
    def described(name: str) -> dict[str, Any]:
        value = row.values.get(name)
        if value is not None and name in schema.fields and schema.fields[name].type == "json":
            value = msgspec.Raw(value)
        return {
            "value": value,
            "raw": row.raw.get(name),
            "branch": row.branches.get(name),
            "error": row.errors.get(name),
        }

    fields = {name: described(name) for name in (SOURCE_ID, *schema.fields)}
    return {"outcome": row.outcome, "reason": row.reason, "fields": fields}


def _worth_showing(rows: list[Row]) -> list[int]:
    """The first row, and then those in trouble before the others."""
    readable = [position for position, row in enumerate(rows) if row.values or row.errors.keys() - {PAGE_ERROR}]
    return sorted(sorted(readable, key=lambda at: (at > 0, not rows[at].errors))[:_SHOWN_IN_FULL])


def _print_row(row: Row, position: int, total: int, source: Source) -> None:
    expected = {*source.extract.fields, *source.extract.required, *row.values, *row.errors}
    names = [name for name in (SOURCE_ID, *source.schema.fields) if name in expected]
    cells = {
        "field": names,
        "value": ["(unreadable)" if name in row.errors else _shown(row, name, source.schema) for name in names],
        "raw": [shortened(row.raw.get(name, ""), _WIDEST) for name in names],
        "branch": [row.branches.get(name, "") for name in names],
        "error": [row.errors.get(name, "") for name in names],
    }
    cells = {column: values for column, values in cells.items() if any(values)}
    title = f"Row {position + 1} of {total:,}" + (f", {row.outcome}: {row.reason}" if row.reason else "")
    print()
    print_table(list(cells), zip(*cells.values(), strict=True), title=title)


def _shown(row: Row, name: str, schema: Schema) -> str:
    if name not in row.values:
        return "(absent)"
    if name in schema.fields and schema.fields[name].type == "money":
        return show_money(row.values[name], row.values.get(CURRENCY))
    return shortened(as_text(row.values[name]), _WIDEST)
