"""The commands of the pipeline: `run` with its stages and `notify`, and `reparse`, `import` and `export`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scrapeledger.api import DEFAULT_WAIT
from scrapeledger.cli.options import (
    AsJson,
    Cluster,
    Files,
    OnlySources,
    Resume,
    Since,
    SourceName,
    SourceNames,
    Until,
    Wait,
    file_names,
    workspace_of,
)
from scrapeledger.cli.output import print_json
from scrapeledger.cli.terminal import terminal
from scrapeledger.errors import Error, UsageError
from scrapeledger.results import StageResult
from scrapeledger.showing import printable

if TYPE_CHECKING:
    from scrapeledger.alerts.notify import Message

Snapshots = Annotated[list[str], typer.Argument(metavar="FILE", help="Paths, or - to read them from a pipe.")]
TimeField = Annotated[
    str | None, typer.Option("--time-field", metavar="COLUMN", help="The column that says when each row was seen.")
]
TimeFormat = Annotated[
    str | None, typer.Option("--time-format", metavar="FORMAT", help="How times are written, such as %d/%m/%Y.")
]
TimeFromName = Annotated[
    str | None,
    typer.Option("--time-from-name", metavar="FORMAT", help="Take the time from each file's name, such as %Y-%m-%d."),
]
Mapped = Annotated[
    list[str] | None, typer.Option("--map", metavar="FIELD=COLUMN", help="Read a field from a column of another name.")
]
Amounts = Annotated[
    list[str] | None, typer.Option("--amount", metavar="FIELD=COLUMN", help="Read money from amounts such as 19.99.")
]
Encoding = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="That of text that is not UTF-8, such as windows-1250.")
]
Git = Annotated[
    Path | None, typer.Option("--git", metavar="REPO", help="Read every version of FILE in this local repository.")
]


def import_(
    context: typer.Context,
    source: SourceName,
    files: Snapshots,
    time_field: TimeField = None,
    time_format: TimeFormat = None,
    time_from_name: TimeFromName = None,
    mapped: Mapped = None,
    amounts: Amounts = None,
    encoding: Encoding = None,
    git: Git = None,
) -> None:
    """Bring in old CSV, Excel, JSON or Parquet files, or git history.

    It prints the batches' paths, for ingest.

    A column named like a field fills it; one named like a money field holds minor units.

    Importing a file again, with other options, replaces its earlier rows.

    With --git, each new version of one file is kept as a capture, and read by the source's extractor.

    \b
    Examples:
      scrape-cli import shop old.csv --time-field seen --map source_id=sku
      scrape-cli import shop *.jsonl --time-from-name %Y-%m-%d
      scrape-cli import shop a.csv --time-field at --amount price_cents=price
      scrape-cli import jobs --git ../job-history data/jobs.json
    """
    workspace_of(context, print_paths=True).import_(
        source,
        file_names(files) or [],
        time_field=time_field,
        time_format=time_format,
        time_from_name=time_from_name,
        map=_pairs("--map", mapped or []),
        amount=_pairs("--amount", amounts or []),
        encoding=encoding,
        git=git,
    )


def export(
    context: typer.Context,
    source: SourceName,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder for the copies.")],
    files: Files = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Copy runs to .warc.gz files, and print their paths.

    With no FILE, each run in captures/SOURCE/. Each copy holds all of its bodies, and needs no other file.

    \b
    Examples:
      scrape-cli export shop --output warcs
      scrape-cli export shop --since 7d --output /mnt/share/shop
    """
    workspace = workspace_of(context, print_paths=True)
    workspace.export(source, file_names(files), output=output, since=since, until=until)


def _pairs(option: str, written: list[str]) -> dict[str, str]:
    """Each FIELD=COLUMN of a repeated option."""
    found: dict[str, str] = {}
    for pair in written:
        name, _, column = (part.strip() for part in pair.partition("="))
        if not name or not column:
            raise UsageError(f"{option} {pair}: write it as FIELD=COLUMN, such as price_cents=price.")
        if found.setdefault(name, column) != column:
            raise UsageError(f"{option} gives {name} two columns. Keep one.")
    return found


def run(
    context: typer.Context,
    sources: SourceNames = None,
    resume: Resume = False,
    as_json: AsJson = False,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Fetch, parse, ingest and notify; the line for cron.

    Sources are fetched side by side. A source or stage that fails does not stop the rest.

    \b
    Examples:
      scrape-cli run
      scrape-cli -C /srv/prices run shop outlet
    """
    try:
        result = workspace_of(context, wait=wait).run(*sources or (), resume=resume)
    except Error as error:
        if as_json:
            _print_json(error.result)
        raise
    if as_json:
        _print_json(result)


def fetch(context: typer.Context, source: SourceName, resume: Resume = False) -> None:
    """Crawl a source into one WARC file, and print its path.

    \b
    Examples:
      scrape-cli fetch shop
      scrape-cli fetch shop | scrape-cli parse shop - | scrape-cli ingest -
    """
    workspace_of(context, print_paths=True).fetch(source, resume=resume)


def parse(context: typer.Context, source: SourceName, files: Files = None, cluster: Cluster = None) -> None:
    """Read saved pages into batches, and print their paths.

    With no FILE, each run in captures/SOURCE/ that has no batch. A FILE is a WARC, ARC or WACZ file from any tool,
    or a folder of them.

    \b
    Examples:
      scrape-cli parse shop
      scrape-cli parse shop crawl.warc.gz
    """
    workspace_of(context, print_paths=True).parse(source, file_names(files), cluster=cluster)


def ingest(
    context: typer.Context,
    files: Files = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Accept the changes that are held back in --source, or in these batches.")
    ] = False,
    give_up: Annotated[
        bool, typer.Option("--give-up", help="Go on without the lost files of --source. What was logged stays.")
    ] = False,
    source: OnlySources = None,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Apply batches to the store, and log what changed.

    With no FILE, each batch in rows/ that the store lacks. A FILE from elsewhere is copied in. Any order, grouping or
    repetition gives the same history.

    \b
    Examples:
      scrape-cli ingest
      scrape-cli ingest --accept --source shop
    """
    workspace_of(context, wait=wait).ingest(file_names(files), accept=accept, give_up=give_up, source=source or ())


def reparse(
    context: typer.Context,
    source: SourceName,
    since: Since = None,
    until: Until = None,
    force: Annotated[bool, typer.Option("--force", help="Read every page, even if nothing has changed.")] = False,
    cluster: Cluster = None,
) -> None:
    """Read kept runs again with today's extractor.

    It prints the batches' paths.

    The next ingest repairs history with them, so preview with compare-versions first. Old batches stay. After an
    interruption, run it again: it goes on where it was.

    \b
    Examples:
      scrape-cli reparse shop | scrape-cli ingest -
      scrape-cli reparse shop --since 2026-12-01 --until 2026-12-14
    """
    workspace = workspace_of(context, print_paths=True)
    workspace.reparse(source, since=since, until=until, force=force, cluster=cluster)


def _print_json(result: StageResult) -> None:
    sources = [{"source": each.source, "ok": each.ok, **asdict(each)} for each in result.sources]
    print_json({"ok": result.ok, "sources": sources, "errors": result.errors})


def notify(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print what is due, and send nothing.")] = False,
    test: Annotated[bool, typer.Option("--test", help="Send a test to each destination instead.")] = False,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Send the alerts that are due. `run` ends with this.

    Each alert is a table in alerts.toml, with Apprise URLs and conditions:

    \b
      [big-drops]
      to = ["${SLACK_URL}"]
      drop = "10%"

    \b
    Examples:
      scrape-cli notify --test
      scrape-cli notify --dry-run
    """
    try:
        messages = workspace_of(context, wait=wait).notify(dry_run=dry_run, test=test)
    except Error as error:
        if dry_run:
            _print_messages(error.result)
        raise
    if dry_run:
        _print_messages(messages)
        if not messages:
            terminal.note("Nothing is due.")


def _print_messages(messages: list["Message"]) -> None:
    """A text that several destinations get is shown once."""
    destinations: dict[tuple[str, str], list[str]] = {}
    for message in messages:
        destinations.setdefault((message.title, message.body), []).append(message.destination)
    for (title, body), keys in destinations.items():
        print(printable(f"{title} (for {', '.join(keys)})\n{body}\n"))
