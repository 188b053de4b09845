"""Unfinished files, which a killed command leaves and a running one has."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from scrapeledger.archive import format
from scrapeledger.archive.names import OPEN_SUFFIX, STUB_SUFFIX, finished_name
from scrapeledger.archive.stale import is_stale, surplus
from scrapeledger.audit.verify.findings import Finding, Severity
from scrapeledger.workspace.files import DRAFT_SUFFIX
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import counted

_DRAFTS = f".*{DRAFT_SUFFIX}*"
_DRAFT = "is the draft of a command that was interrupted or is still running"
_DELETE = "It can be deleted when no command is running."


def unfinished_files(workspace: Workspace, source: str) -> Iterator[Finding]:
    captures = workspace.captures(source)
    for folder in (captures, workspace.rows(source), workspace.base(source)):
        for path in sorted(folder.rglob(_DRAFTS)):
            yield Finding(Severity.LEFTOVER, workspace.relative(path), _DRAFT, _DELETE)
    for path in sorted(captures.glob(f"[!.]*{OPEN_SUFFIX}")):
        with suppress(FileNotFoundError):  # A running crawl has just finished.
            yield _open_file(workspace, source, path)
    for path in sorted(captures.rglob(f"*{STUB_SUFFIX}")):
        if path.with_suffix("").exists():
            problem, remedy = "is both here and in cold storage", "`scrape-cli prune --to URL` finishes the move."
            yield Finding(Severity.LEFTOVER, workspace.relative(path.with_suffix("")), problem, remedy)


def _open_file(workspace: Workspace, source: str, path: Path) -> Finding:
    finished = finished_name(path)
    if not (format.RUN_ID.match(path.name) and is_stale(workspace, path)):
        problem = "is a crawl that was interrupted or is still running"
        remedy = (
            f"`scrape-cli fetch {source} --resume` goes on with it, and `scrape-cli parse {source}` takes it as it is."
        )
    elif not finished.exists():
        problem = f"is a copy from before {finished.name} was finished, which has since been pruned or moved"
        remedy = "No command reads or removes it. With the finished file beside it, `parse` saves what that one lacks."
    elif pages := sum(format.entry_of(record) is not None for record in surplus(path)):
        problem = f"holds {counted(pages, 'page')} that {finished.name} lacks"
        remedy = f"Do not delete it: `scrape-cli parse {source}` saves them as a partial run of their own."
    else:
        problem = f"is a copy from before {finished.name} was finished, which holds all its pages"
        remedy = f"`scrape-cli parse {source}` removes it."
    return Finding(Severity.LEFTOVER, workspace.relative(path), problem, remedy)


def unfinished_stores(workspace: Workspace) -> Iterator[Finding]:
    for path in sorted(workspace.root.glob(f".{workspace.store.name}{_DRAFTS}")):
        yield Finding(Severity.LEFTOVER, workspace.relative(path), _DRAFT, _DELETE)
