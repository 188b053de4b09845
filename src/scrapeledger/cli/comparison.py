"""A comparison of two versions, for people."""

from collections.abc import Iterator

import msgspec

from scrapeledger.audit.compare.comparison import Comparison, Example, FieldReport, Rates, advice
from scrapeledger.cli.tables import as_text, print_heading, print_table
from scrapeledger.formats.money import show_money
from scrapeledger.showing import counted, percent, printable, show_time

_LONGEST_VALUE = 60


def print_comparison(found: Comparison) -> None:
    print_heading(found.summary)
    _print_block(
        None,
        f"old  {_label(found, found.old, found.old_commit)}",
        f"new  {_label(found, found.new, found.new_commit)}",
        f"{counted(found.runs_compared, 'run')}: {counted(found.rows_compared, 'row')} compared, "
        f"{found.rows_changed:,} changed, {found.rows_added:,} added, {found.rows_lost:,} lost",
    )
    if differing := [(name, field) for name, field in found.fields.items() if field.changed]:
        print()
        print_table(
            ["field", "changed", "of which filled", "emptied", "median error", "95th percentile"],
            [_counts(name, field) for name, field in differing],
        )
    for name, field in found.fields.items():
        _print_block(name, *_shifts(field), *(line for each in field.examples for line in _example(each, field)))
    for title, examples in (("Added rows", found.added_examples), ("Lost rows", found.lost_examples)):
        _print_block(title, *(line for each in examples for line in _example(each, None)))
    _print_block("How the extractors differ", *_settings(found))
    for paragraph in advice(found):
        _print_block(None, paragraph)


def _print_block(title: str | None, *lines: str) -> None:
    if lines:
        print()
        if title:
            print_heading(title)
        for line in lines:
            print(printable(f"{'  ' if title else ''}{line}").replace("\n", " "))


def _label(found: Comparison, version: str, commit: str | None) -> str:
    return ", ".join([version, *[f"commit {commit}"] * bool(commit), *["working"] * (version == found.working)])


def _counts(name: str, field: FieldReport) -> list[str]:
    errors = (field.median_relative_error, field.p95_relative_error)
    return [name, *(f"{n:,}" for n in (field.changed, field.filled, field.emptied)), *map(_share, errors)]


def _shifts(field: FieldReport) -> Iterator[str]:
    old, new = field.old, field.new
    if not (old and new):
        side, rates = ("new", new) if new else ("old", old)
        yield f"only in the {side} schema, and filled in {_share(rates.fill_rate if rates else None)} of its rows"
        return
    for what, before, after in (("fill", old.fill_rate, new.fill_rate), ("true", old.true_rate, new.true_rate)):
        if before != after:
            yield f"{what} rate: {_share(before)} → {_share(after)}"
    if old.branches != new.branches:
        yield f"branches: {_branches(old)} → {_branches(new)}"


def _share(share: float | None) -> str:
    return "–" if share is None else percent(share)


def _branches(rates: Rates) -> str:
    return ", ".join(f'"{branch}" {percent(share)}' for branch, share in rates.branches.items()) or "none"


def _example(example: Example, field: FieldReport | None) -> Iterator[str]:
    move = ""
    if field:
        sides = ((example.old_value, example.old_currency), (example.new_value, example.new_currency))
        move = ": " + " → ".join(_value(value, currency, field) for value, currency in sides)
    yield f"{example.source_id}{move}{f' ({example.reason})' if example.reason else ''}"
    yield f"    {show_time(example.fetched_at)}  {example.url}"


def _value(value: msgspec.Raw | None, currency: str | None, field: FieldReport) -> str:
    if value is None:
        return "no value"
    text = as_text(value)
    if field.type == "money":
        return show_money(int(text), currency)
    text = text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
    return f'"{text}"' if field.type == "text" else text


def _settings(found: Comparison) -> Iterator[str]:
    for setting in found.extractor_differences:
        yield setting.key
        yield from (
            f"  {sign} {_toml(value)}" for sign, value in (("-", setting.old), ("+", setting.new)) if value is not None
        )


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
