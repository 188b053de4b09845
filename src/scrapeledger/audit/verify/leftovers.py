"""Unfinished files, which a killed command leaves and a running one has."""

from collections.abc import Iterator

from scrapeledger.archive.names import OPEN_SUFFIX, STUB_SUFFIX
from scrapeledger.audit.verify.findings import Finding, Severity
from scrapeledger.workspace.files import DRAFT_SUFFIX
from scrapeledger.workspace.layout import Workspace

_DRAFTS = f".*{DRAFT_SUFFIX}*"
_DRAFT = "is the draft of a command that was interrupted or is still running"
_DELETE = "It can be deleted when no command is running."


def unfinished_files(workspace: Workspace, source: str) -> Iterator[Finding]:
    captures = workspace.captures(source)
    for folder in (captures, workspace.rows(source), workspace.base(source)):
        for path in sorted(folder.rglob(_DRAFTS)):
            yield Finding(Severity.LEFTOVER, workspace.relative(path), _DRAFT, _DELETE)
    for path in sorted(captures.glob(f"[!.]*{OPEN_SUFFIX}")):
        remedy = (
            f"`scrape-cli fetch {source} --resume` goes on with it, and `scrape-cli parse {source}` takes it as it is."
        )
        problem = "is a crawl that was interrupted or is still running"
        yield Finding(Severity.LEFTOVER, workspace.relative(path), problem, remedy)
    for path in sorted(captures.rglob(f"*{STUB_SUFFIX}")):
        if path.with_suffix("").exists():
            problem, remedy = "is both here and in cold storage", "`scrape-cli prune --to URL` finishes the move."
            yield Finding(Severity.LEFTOVER, workspace.relative(path.with_suffix("")), problem, remedy)


def unfinished_stores(workspace: Workspace) -> Iterator[Finding]:
    for path in sorted(workspace.root.glob(f".{workspace.store.name}{_DRAFTS}")):
        yield Finding(Severity.LEFTOVER, workspace.relative(path), _DRAFT, _DELETE)
