"""The commands for finding and undoing wrong data: `compare-versions`, `void` and `trace`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from scrapeledger.api import DEFAULT_WAIT
from scrapeledger.cli.options import (
    AsJson,
    Cluster,
    FormatOption,
    ItemId,
    OnlyFields,
    OutputOption,
    Since,
    SourceName,
    Until,
    Wait,
    workspace_of,
)
from scrapeledger.cli.output import choose_format, destination, print_json, refuse_misnamed, write_rows
from scrapeledger.cli.tables import as_text, print_heading, print_table
from scrapeledger.cli.terminal import terminal
from scrapeledger.errors import UsageError
from scrapeledger.formats.money import show_money
from scrapeledger.showing import counted, percent, printable, show_time

if TYPE_CHECKING:
    from scrapeledger.audit.compare.comparison import Comparison, ExampleRow, FieldComparison, FieldRates
    from scrapeledger.audit.trace import Trace

_VERSION = "A version's prefix, a git commit, or 'working' for the extractor on disk."

_LONGEST_VALUE = 60


def compare_versions(
    context: typer.Context,
    source: SourceName,
    old: Annotated[str | None, typer.Argument(metavar="OLD", help=_VERSION)] = None,
    new: Annotated[str | None, typer.Argument(metavar="NEW", help="The same. After OLD alone, 'working'.")] = None,
    since: Since = None,
    until: Until = None,
    fail_over: Annotated[
        str | None, typer.Option("--fail-over", metavar="PERCENT", help="Exit 3 if more of the rows differ (5%).")
    ] = None,
    output: OutputOption = None,
    format: FormatOption = None,
    as_json: AsJson = False,
    cluster: Cluster = None,
) -> None:
    """Show what two extractor versions read differently.

    By default, the newest stored version against the one on disk, or if those are the same, the two newest.

    A git commit's extractor is run over the captures, so it needs no batch or store.

    No batch is written. --output lists each affected row and field.

    \b
    Examples:
      scrape-cli compare-versions shop
      scrape-cli compare-versions shop origin/main --since 7d --fail-over 5%
      scrape-cli compare-versions shop 3fa1 9c07 --output affected.csv
    """
    if format and not output:
        raise UsageError("--format is for the list of affected rows. Add --output FILE, or use --json for the report.")
    format = choose_format(format, output)
    comparison = workspace_of(context).compare_versions(
        source,
        old,
        new,
        since=since,
        until=until,
        fail_over=fail_over,
        affected=partial(write_rows, format=format, output=output) if output else None,
        cluster=cluster,
    )
    if as_json:
        print_json(comparison.as_json())
    else:
        _print_comparison(comparison)


def void(
    context: typer.Context,
    source: SourceName,
    since: Annotated[str, typer.Option("--since", metavar="TIME", help="From this date, time or age (7d).")],
    until: Until = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let those runs count again.")] = False,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Set bad runs aside, and withdraw what they logged.

    For pages that no extractor could mend, such as those of the wrong market. Nothing is deleted, and runs that come
    later are not affected.

    \b
    Examples:
      scrape-cli void shop --since 2026-12-01 --until 2026-12-03
      scrape-cli void shop --since 2026-12-01 --undo
    """
    workspace_of(context, wait=wait).void(source, since=since, until=until, undo=undo)


def trace(
    context: typer.Context,
    source: SourceName,
    source_id: ItemId,
    fields: OnlyFields = None,
    at: Annotated[str | None, typer.Option("--at", metavar="TIME", help="What the page said then.")] = None,
    known_at: Annotated[
        str | None, typer.Option("--known-at", metavar="TIME", help="What the store said then, before later repairs.")
    ] = None,
    diff: Annotated[
        bool, typer.Option("--diff", help="How the page's text changed at the item's last change, or at --at.")
    ] = False,
    body: Annotated[bool, typer.Option("--body", help="Print only the response's body, byte for byte.")] = False,
    bundle: Annotated[
        Path | None, typer.Option("--bundle", metavar="FILE.zip", help="Write the capture, the page and a summary.")
    ] = None,
    as_json: AsJson = False,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Show which page and which code gave a value.

    \b
    Examples:
      scrape-cli trace shop K-100 --field price_cents --at 2026-12-03
      scrape-cli trace shop K-100 --at 2026-12-03 --known-at 2026-12-04
      scrape-cli trace shop K-100 --diff
      scrape-cli trace shop K-100 --body > page.html
      scrape-cli trace shop K-100 --field price_cents --bundle evidence.zip
    """
    if body and (as_json or diff):
        raise UsageError(f"--body and {'--json' if as_json else '--diff'} both want standard output. Choose one.")
    if bundle:
        refuse_misnamed(bundle, ".zip", "a bundle is a ZIP file")
    found = workspace_of(context, wait=wait).trace(
        source, source_id, field=fields or (), at=at, known_at=known_at, body=body, bundle=bool(bundle), diff=diff
    )
    if bundle and found.bundle:
        with destination(bundle) as path:
            path.write_bytes(found.bundle)
        terminal.note(f"Wrote {bundle}")
    if body:
        _print_body(found)
    elif as_json:
        print_json(found.as_json())
    elif diff:
        _print_diff(found)
    elif not bundle:
        _print_trace(found)


def _print_body(found: Trace) -> None:
    from w3lib.encoding import html_to_unicode

    body = found.body or b""
    if sys.stdout.isatty():
        headers = {name.lower(): value for name, value in found.headers or ()}
        print(printable(html_to_unicode(headers.get("content-type"), body)[1]))
    else:
        sys.stdout.buffer.write(body)


def _print_diff(found: Trace) -> None:
    assert found.compared_with and found.fetched_at
    print_heading(f"{found.url}, from {show_time(found.compared_with)} to {show_time(found.fetched_at)}")
    for old, new in found.diff or ():
        print(printable(f"\n- {old}\n+ {new}"))
    if not found.diff:
        print("The visible text is the same. A value may come from the markup; --body gives the whole page.")


def _print_trace(found: Trace) -> None:
    for number, section in enumerate(found.summary()):
        if number:
            print()
        print_heading(section.heading)
        print(printable(section.aligned()))


def _print_comparison(comparison: Comparison) -> None:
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
        yield f"rules used: {_branches(old)} → {_branches(new)}"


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
    """The value, written much as it is in the source file."""
    match value:
        case [dict() as only_rule]:
            return _toml(only_rule)
        case list():
            return f"[{', '.join(map(_toml, value))}]"
        case dict():
            return f"{{ {', '.join(f'{key} = {_toml(each)}' for key, each in value.items())} }}"
    return msgspec.json.encode(value).decode()
