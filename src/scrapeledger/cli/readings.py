"""What an extractor read from one page, as `init` and `try` show it."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import msgspec

from scrapeledger.cli.tables import as_text, print_heading, print_table
from scrapeledger.formats.money import show_money
from scrapeledger.showing import column_heading, counted, printable, shortened

if TYPE_CHECKING:
    from scrapeledger.commands.trial import Trial, TrialRow
    from scrapeledger.config.schema import Schema

_SHOWN = 5
_SHOWN_IN_FULL = 3
_WIDEST = 70
_AT_A_GLANCE = ("source_id", "title", "price_cents", "in_stock")


def print_first_rows(rows: list[TrialRow], schema: Schema) -> None:
    """A few items, a line each."""
    items = [row for row in rows if row.outcome == "item"]
    found = {name for row in items for name in _fields_found(row)}
    names = [name for name in _AT_A_GLANCE if name in found]
    if "price_cents" not in schema.fields:
        names = [name for name in ("source_id", *schema.fields) if name in found][: len(_AT_A_GLANCE)]
    if not names:
        return
    print()
    lines = ([row.fields[name].error or _shown(row, name, schema) for name in names] for row in items[:_SHOWN])
    print_table(list(map(column_heading, names)), lines)
    if len(items) > _SHOWN:
        print(f"… and {len(items) - _SHOWN:,} more in the sample")
    print(flush=True)


def print_trial(trial: Trial) -> None:
    """A few rows in full, the links, and the verdict."""
    print_heading(trial.url)
    print(printable(f"status {trial.status}, {trial.origin}; extractor {trial.extractor_version}"))
    shown = _worth_showing(trial.rows)
    for position in shown:
        _print_row(trial, position)
    if len(trial.rows) > _SHOWN_IN_FULL:
        print(f"\n… and {counted(len(trial.rows) - len(shown), 'more row')}; --json gives them all")

    for key, urls in trial.links.items():
        print()
        print_heading(f"{key}: {counted(len(urls), 'URL')}")
        for url in urls[:_SHOWN]:
            print(f"  {printable(url)}")
        if len(urls) > _SHOWN:
            print("  …")

    items = sum(row.outcome == "item" for row in trial.rows)
    wording = {"items": counted(items, "item"), "links": "a list of links", "empty": "an empty list"}
    verdict = wording.get(trial.verdict, trial.verdict)
    if trial.reason:
        verdict += f" ({trial.reason})"
    print()
    print_heading(f"Verdict: {verdict}")


def trial_as_json(trial: Trial) -> dict[str, Any]:
    """What `try --json` prints."""
    return {
        "url": trial.url,
        "status": trial.status,
        "origin": trial.origin,
        "extractor_version": trial.extractor_version,
        "verdict": trial.verdict,
        "reason": trial.reason,
        "rows": [_row_as_json(row, trial.schema) for row in trial.rows],
        "links": trial.links,
    }


def _row_as_json(row: TrialRow, schema: Schema) -> dict[str, Any]:
    plain = asdict(row)
    for name, spec in schema.fields.items():
        value = row.fields[name].value
        if spec.type == "json" and value is not None:
            plain["fields"][name]["value"] = msgspec.Raw(value)
    return plain


def _fields_found(row: TrialRow) -> set[str]:
    """Those that are on the page, readable or not."""
    return {name for name, field in row.fields.items() if field.value is not None or field.error}


def _worth_showing(rows: list[TrialRow]) -> list[int]:
    """The first row, and then those in trouble before the others."""

    def rank(position: int) -> tuple[bool, bool]:
        row = rows[position]
        in_trouble = row.reason or any(field.error for field in row.fields.values())
        return position > 0, not in_trouble

    positions = [position for position, row in enumerate(rows) if _fields_found(row)]
    return sorted(sorted(positions, key=rank)[:_SHOWN_IN_FULL])


def _print_row(trial: Trial, position: int) -> None:
    row = trial.rows[position]
    wanted = trial.expected_fields | _fields_found(row)
    fields = {name: field for name, field in row.fields.items() if name in wanted}
    columns = {
        "field": list(fields),
        "value": [_shown(row, name, trial.schema) for name in fields],
        "raw": [shortened(field.raw or "", _WIDEST) for field in fields.values()],
        "branch": [field.branch or "" for field in fields.values()],
        "error": [field.error or "" for field in fields.values()],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    title = f"Row {position + 1} of {len(trial.rows):,}"
    if row.reason:
        title += f", {row.outcome}: {row.reason}"
    print()
    print_table(list(columns), zip(*columns.values(), strict=True), title=title)


def _shown(row: TrialRow, name: str, schema: Schema) -> str:
    field = row.fields[name]
    if field.error:
        return "(unreadable)"
    if field.value is None:
        return "(absent)"
    if name in schema.fields and schema.fields[name].type == "money":
        currency = row.fields.get("currency")
        return show_money(field.value, currency.value if currency else None)
    return shortened(as_text(field.value), _WIDEST)
