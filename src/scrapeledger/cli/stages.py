"""The commands that collect. Here and in every command, heavy imports wait until it runs, so that help starts fast."""

from contextlib import closing
from typing import Annotated

import typer

from scrapeledger.cli.options import (
    Cluster,
    Files,
    Resume,
    Since,
    SourceName,
    SourceNames,
    Until,
    Wait,
    find_files,
    print_path,
    workspace_at,
    workspace_of,
)
from scrapeledger.cli.terminal import reporter
from scrapeledger.errors import UsageError
from scrapeledger.workspace.locks import DEFAULT_WAIT


def run(context: typer.Context, sources: SourceNames = None, resume: Resume = False, wait: Wait = DEFAULT_WAIT) -> None:
    """Fetch, parse and ingest; the line for cron.

    Sources are fetched side by side. A source or stage that fails does not stop the rest.

    \b
    Examples:
      scrape-cli run
      scrape-cli -C /srv/prices run shop outlet
    """
    from scrapeledger.commands.run import run

    run(workspace_of(context), sources or [], reporter, resume=resume, wait=wait)


def fetch(context: typer.Context, source: SourceName, resume: Resume = False) -> None:
    """Crawl a source into one WARC file, and print its path.

    \b
    Examples:
      scrape-cli fetch shop
      scrape-cli fetch shop | scrape-cli parse shop - | scrape-cli ingest -
    """
    from scrapeledger.commands.run import fetch_all
    from scrapeledger.config.source import load_source

    workspace = workspace_of(context)
    with closing(fetch_all(workspace, [load_source(workspace, source)], reporter, resume=resume)) as crawls:
        for _, crawl in crawls:
            print_path(crawl.result())


def parse(context: typer.Context, source: SourceName, files: Files = None, cluster: Cluster = None) -> None:
    """Extract rows from captures, and print the batches' paths.

    With no FILE, each run in captures/SOURCE/ that has no batch. A FILE is a WARC, ARC or WACZ file from any tool,
    or a folder of them.

    \b
    Examples:
      scrape-cli parse shop
      scrape-cli parse shop crawl.warc.gz
    """
    from scrapeledger.commands.parse import parse
    from scrapeledger.config.source import load_source

    workspace = workspace_of(context)
    loaded = load_source(workspace, source)
    paths = find_files(workspace, files) if files else None
    parse(workspace, loaded, reporter, files=paths, cluster=cluster, on_batch=print_path)


def ingest(
    context: typer.Context,
    files: Files = None,
    accept: Annotated[bool, typer.Option("--accept", help="Lift the guards for the batches named.")] = False,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Apply batches to the store.

    With no FILE, each batch in rows/ that the store lacks. A FILE from elsewhere is copied in. Any order, grouping or
    repetition gives the same history.

    \b
    Examples:
      scrape-cli ingest
      scrape-cli ingest --accept rows/shop/2026-12/BATCH.parquet
    """
    from scrapeledger.store.ingest import ingest

    if accept and not files:
        raise UsageError("--accept needs a batch: give the file that the guard's warning named.")
    workspace = workspace_at(context)
    if not (files and workspace.root.is_dir()):  # Batches alone make a workspace of any folder.
        workspace.require()
    paths = find_files(workspace, files) if files else None
    ingest(workspace, reporter, files=paths, lift_guards=accept, wait=wait)


def reparse(
    context: typer.Context,
    source: SourceName,
    since: Since = None,
    until: Until = None,
    force: Annotated[bool, typer.Option("--force", help="Read every page, even if nothing has changed.")] = False,
    cluster: Cluster = None,
) -> None:
    """Read kept runs again with today's extractor, and print the batches' paths.

    The next ingest repairs history with them, so preview with compare-versions first. Old batches stay. After an
    interruption, run it again: it goes on where it was.

    \b
    Examples:
      scrape-cli reparse shop | scrape-cli ingest -
      scrape-cli reparse shop --since 2026-12-01 --until 2026-12-14
    """
    from scrapeledger.commands.reparse import reparse
    from scrapeledger.config.source import load_source
    from scrapeledger.workspace.times import Window

    workspace = workspace_of(context)
    window = Window.parse(since, until)
    reparse(
        workspace, load_source(workspace, source), reporter, window, force=force, cluster=cluster, on_batch=print_path
    )
