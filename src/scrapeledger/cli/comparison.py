"""A comparison of two versions, for people."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from scrapeledger.cli.tables import as_text, print_heading, print_table
from scrapeledger.formats.money import show_money
from scrapeledger.showing import counted, percent, printable, show_time

if TYPE_CHECKING:
    from scrapeledger.audit.compare.comparison import Comparison, ExampleRow, FieldComparison, FieldRates

_LONGEST_VALUE = 60


def print_comparison(comparison: Comparison) -> None:
    """The summary, the counts, each field with its examples, how the extractors differ, and advice."""
    print_heading(comparison.summary)
    if comparison.old == comparison.new:
        _print_block(None, *comparison.advice)
        return
    _print_block(
        None,
        f"old  {_label(comparison, comparison.old, comparison.old_commit)}",
        f"new  {_label(comparison, comparison.new, comparison.new_commit)}",
        f"{counted(comparison.runs_compared, 'run')}: {counted(comparison.rows_compared, 'row')} compared, "
        f"{comparison.rows_changed:,} changed, {comparison.rows_added:,} added, {comparison.rows_lost:,} lost",
    )
    differing = [_counts(name, field) for name, field in comparison.fields.items() if field.changed]
    if differing:
        print()
        print_table(["field", "changed", "of which filled", "emptied", "median error", "95th percentile"], differing)
    for name, field in comparison.fields.items():
        _print_block(name, *_rate_lines(field), *_example_lines(field.examples, field))
    _print_block("Added rows", *_example_lines(comparison.added_examples))
    _print_block("Lost rows", *_example_lines(comparison.lost_examples))
    _print_block("How the extractors differ", *_settings(comparison))
    for paragraph in comparison.advice:
        _print_block(None, paragraph)


def _print_block(title: str | None, *lines: str) -> None:
    if not lines:
        return
    print()
    indent = ""
    if title:
        print_heading(title)
        indent = "  "
    for line in lines:
        print(printable(indent + line).replace("\n", " "))


def _label(comparison: Comparison, version: str, commit: str | None) -> str:
    label = version
    if commit:
        label += f", commit {commit}"
    if version == comparison.working:
        label += ", working"
    return label


def _counts(name: str, field: FieldComparison) -> list[str]:
    counts = (field.changed, field.filled, field.emptied)
    errors = (field.median_relative_error, field.p95_relative_error)
    return [name, *(f"{number:,}" for number in counts), *map(_share, errors)]


def _rate_lines(field: FieldComparison) -> Iterator[str]:
    old, new = field.old, field.new
    if not (old and new):
        for side, rates in (("old", old), ("new", new)):
            if rates:
                yield f"only in the {side} schema, and filled in {_share(rates.fill_rate)} of its rows"
        return
    for what, before, after in (("fill", old.fill_rate, new.fill_rate), ("true", old.true_rate, new.true_rate)):
        if before != after:
            yield f"{what} rate: {_share(before)} → {_share(after)}"
    if old.branches != new.branches:
        yield f"branches: {_branches(old)} → {_branches(new)}"


def _share(share: float | None) -> str:
    return "–" if share is None else percent(share)


def _branches(rates: FieldRates) -> str:
    return ", ".join(f'"{branch}" {percent(share)}' for branch, share in rates.branches.items()) or "none"


def _example_lines(examples: list[ExampleRow], field: FieldComparison | None = None) -> Iterator[str]:
    for example in examples:
        line = example.source_id
        if field:
            old = _value(example.old_value, example.old_currency, field)
            new = _value(example.new_value, example.new_currency, field)
            line += f": {old} → {new}"
        if example.reason:
            line += f" ({example.reason})"
        yield line
        yield f"    {show_time(example.fetched_at)}  {example.url}"


def _value(value: Any, currency: str | None, field: FieldComparison) -> str:
    if value is None:
        return "no value"
    if field.type == "money":
        return show_money(value, currency)
    text = as_text(value)
    if len(text) > _LONGEST_VALUE:
        text = f"{text[:_LONGEST_VALUE]}…"
    return f'"{text}"' if field.type == "text" else text


def _settings(comparison: Comparison) -> Iterator[str]:
    for setting in comparison.extractor_differences:
        yield setting.key
        if setting.old is not None:
            yield f"  - {_toml(setting.old)}"
        if setting.new is not None:
            yield f"  + {_toml(setting.new)}"


def _toml(value: object) -> str:
    """Much as the source file has it."""
    match value:
        case [dict() as only_rule]:
            return _toml(only_rule)
        case list():
            return f"[{', '.join(map(_toml, value))}]"
        case dict():
            return f"{{ {', '.join(f'{key} = {_toml(each)}' for key, each in value.items())} }}"
    return msgspec.json.encode(value).decode()
