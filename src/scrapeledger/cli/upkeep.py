"""The commands that look after the files: `prune` and `verify`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from scrapeledger.cli.options import AsJson, SourceNames, workspace_of
from scrapeledger.cli.output import print_json
from scrapeledger.cli.tables import print_heading
from scrapeledger.errors import Error
from scrapeledger.showing import byte_size, counted, printable

if TYPE_CHECKING:
    from scrapeledger.audit.verify import FileFinding, Verification
    from scrapeledger.commands.prune import Pruned

_HEADINGS = {"loss": "Lost or damaged", "unchecked": "Could not be checked", "leftover": "Harmless leftovers"}
_LEFTOVERS_NAMED = 5


def prune(
    context: typer.Context,
    older_than: Annotated[
        str,
        typer.Option("--older-than", metavar="TIME", help="Runs that ended before this date, time or age (90d, 6mo)."),
    ],
    sources: SourceNames = None,
    rows: Annotated[bool, typer.Option("--rows", help="Also remove their batches. History stays, in base/.")] = False,
    to: Annotated[
        str | None, typer.Option("--to", metavar="URL", help="Move the captures to cold storage; do not delete them.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and change nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Free the space of old captures.

    History stays in the store, but a run whose captures are deleted can no longer be repaired or shown. Runs that
    were never ingested or whose batch is damaged stay, and so do files that a newer run needs.

    \b
    Examples:
      scrape-cli prune --older-than 90d --dry-run
      scrape-cli prune shop --older-than 30d --to s3://bucket/prices
      scrape-cli prune --older-than 1y --rows
    """
    results: list[Pruned] = []
    try:
        results = workspace_of(context).prune(*sources or (), older_than=older_than, rows=rows, to=to, dry_run=dry_run)
    except Error as error:
        results = error.result
        raise
    finally:
        if as_json:
            print_json([asdict(result) for result in results])
        else:
            for result in results:
                print(printable("\n".join(_describe(result, rows=rows, moving=bool(to), dry_run=dry_run))))


def _describe(result: "Pruned", *, rows: bool, moving: bool, dry_run: bool) -> list[str]:
    deleted, moved = ("would delete", "would move") if dry_run else ("deleted", "moved")
    done = f"{moved if moving else deleted} {counted(len(result.captures), 'archive')}"
    if rows:
        batches = counted(len(result.batches), "batch", "batches")
        done += f" and {deleted} {batches}" if moving else f" and {batches}"
    since = result.repairable_from
    repair = f"Repair is possible from {since:%Y-%m-%d}." if since else "No ingested run is left to repair."
    lines = [f"{result.source}: {done}, freeing {byte_size(max(result.bytes_freed, 0))}. {repair}"]
    if dry_run:
        lines += [f"  {file}" for file in (*result.captures, *result.batches)]
    for reason in dict.fromkeys(result.kept.values()):
        first, *others = (file for file, why in result.kept.items() if why == reason)
        lines.append(f"  kept {first}{f' and {len(others):,} more' if others else ''}: {reason}")
    return lines


def verify(context: typer.Context, sources: SourceNames = None, as_json: AsJson = False) -> None:
    """Check that nothing is lost or damaged.

    It checks every digest, every row's pointer to its capture, and the store against the batches.

    Changes nothing. Exits 0 for harmless leftovers, and 3 if something is lost, damaged or out of reach.

    \b
    Examples:
      scrape-cli verify
      scrape-cli verify shop --json
    """
    result = workspace_of(context).verify(*sources or ())
    if as_json:
        print_json(result)
    else:
        _print_verification(result)


def _print_verification(result: "Verification") -> None:
    files = f"{counted(result.archives, 'archive')}, {counted(result.batches, 'batch', 'batches')}"
    print_heading("Nothing is lost or damaged." if result.sound else "Something needs a look.")
    print(f"Checked {files} and the pointers of {counted(result.rows, 'row')}.")
    if replayed := ", ".join(result.sources_replayed):
        print(printable(f"Compared the store with the batches of {replayed}."))
    if waiting := ", ".join(result.sources_not_replayed):
        print(printable(f"The store was not compared with the batches of {waiting}: some are missing or damaged."))
    for severity, heading in _HEADINGS.items():
        if findings := [finding for finding in result.findings if finding.severity == severity]:
            print()
            print_heading(heading)
            for line in _lines(findings, _LEFTOVERS_NAMED if severity == "leftover" else len(findings)):
                print(printable(line).replace("\n", " "))


def _lines(findings: list["FileFinding"], most_named: int) -> Iterator[str]:
    """Files in the same state share one remedy."""
    alike: defaultdict[tuple[str, str], list[FileFinding]] = defaultdict(list)
    for finding in findings:
        alike[finding.problem, finding.remedy].append(finding)
    for (problem, remedy), group in alike.items():
        for finding in group[:most_named]:
            yield f"  {finding.file} {problem}."
            yield from (f"      {detail}" for detail in finding.details)
        if unnamed := group[most_named:]:
            yield f"  The same goes for {len(unnamed):,} more, which --json lists."
        yield f"    → {remedy}"
