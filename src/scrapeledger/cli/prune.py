"""The `prune` command."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from scrapeledger.cli.options import AsJson, SourceNames, workspace_of
from scrapeledger.cli.terminal import reporter
from scrapeledger.showing import byte_size, counted, printable
from scrapeledger.workspace.times import parse_time, refuse_bare_m

if TYPE_CHECKING:
    from scrapeledger.commands.prune import Policy, Pruned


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
    from scrapeledger.cli.output import print_json
    from scrapeledger.commands.prune import Policy, prune

    refuse_bare_m(older_than)
    policy = Policy(parse_time(older_than), rows, to, dry_run)
    results: list[Pruned] = []
    try:
        prune(workspace_of(context), sources or [], policy, reporter, results)
    finally:
        if as_json:
            print_json([asdict(result) for result in results])
        else:
            for result in results:
                print(printable("\n".join(_describe(result, policy))))


def _describe(result: "Pruned", policy: "Policy") -> list[str]:
    verb = {
        (False, False): "deleted",
        (True, False): "would delete",
        (False, True): "moved",
        (True, True): "would move",
    }
    done = [f"{verb[policy.dry_run, bool(policy.cold_url)]} {counted(len(result.captures), 'archive')}"]
    if policy.rows:
        again = f"{verb[policy.dry_run, False]} " * bool(policy.cold_url)
        done.append(f"{again}{counted(len(result.batches), 'batch', 'batches')}")
    since = result.repairable_from
    repair = f"Repair is possible from {since:%Y-%m-%d}." if since else "No ingested run is left to repair."
    lines = [f"{result.source}: {' and '.join(done)}, freeing {byte_size(max(result.bytes_freed, 0))}. {repair}"]
    if policy.dry_run:
        lines += [f"  {file}" for file in (*result.captures, *result.batches)]
    for reason in dict.fromkeys(result.kept.values()):
        first, *others = (file for file, why in result.kept.items() if why == reason)
        lines.append(f"  kept {first}{f' and {len(others):,} more' if others else ''}: {reason}")
    return lines
