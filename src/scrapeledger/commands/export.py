"""`export`: a source's runs as `.warc.gz` files for other tools."""

from pathlib import Path

from scrapeledger.archive.export import export_run
from scrapeledger.archive.runs import ParsedFiles, find_runs, open_run
from scrapeledger.archive.storage import archive_stem
from scrapeledger.batch.history import History
from scrapeledger.batch.info import RunInfo
from scrapeledger.errors import Failures, UsageError
from scrapeledger.showing import byte_size, counted
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window


def export(
    workspace: Layout,
    source: str,
    folder: Path,
    reporter: Reporter,
    window: Window,
    *,
    files: list[Path] | None = None,
) -> None:
    """Copy `files`, or else the source's runs, into `folder`. One bad archive does not stop the rest."""
    if folder.resolve().is_relative_to((workspace.root / "captures").resolve()):
        raise UsageError(f"{folder} is inside captures/, where the copies would count as runs. Choose another folder.")
    if folder.is_file():
        raise UsageError(f"{folder} is a file, and --output takes a folder, for one copy of each run. Name a folder.")
    copies: list[Path] = []
    with Failures() as failures, locks.using_files(workspace):
        parsed = ParsedFiles(workspace, _parsed_runs(workspace, source) if any(window) else [])
        if files is None:
            files = find_runs(workspace, source)
        for copy, path in _name_copies(folder, files).items():
            with failures.caught():
                if _is_within(workspace, path, window, parsed):
                    export_run(workspace, path, copy, reporter, source)
                    copies.append(copy)
                    reporter.wrote(source, copy)
        size = byte_size(sum(copy.stat().st_size for copy in copies))
        summary = f"{counted(len(copies), 'run')}, {size}" if copies else "no run to copy"
        reporter.note(f"export {source}: {summary}")


def _name_copies(folder: Path, paths: list[Path]) -> dict[Path, Path]:
    """A path for each copy, with its original. No copy takes the name of another, or of an original."""
    originals = {path.resolve() for path in paths}
    named: dict[Path, Path] = {}
    for path in dict.fromkeys(paths):
        stem = archive_stem(path.name)
        number = 1
        copy = folder / f"{stem}.warc.gz"
        while copy in named or copy.resolve() in originals:
            number += 1
            copy = folder / f"{stem}-{number}.warc.gz"
        named[copy] = path
    return named


def _parsed_runs(workspace: Layout, source: str) -> list[RunInfo]:
    """The runs that have a sound batch. The archive of any other is opened to learn its times."""
    history = History(workspace, source)
    return [batch.run for batch in (*history.pruned, *history.batches)]


def _is_within(workspace: Layout, path: Path, window: Window, parsed: ParsedFiles[RunInfo]) -> bool:
    """Whether a run is in the window. Its batch is asked first, to avoid opening an archive in cold storage."""
    if not any(window):
        return True
    known = parsed.run_in(workspace.root / workspace.relative(path))
    if known and known.started_at:
        return window.overlaps(known.started_at, known.ended_at)
    run = open_run(workspace, path, Reporter())
    run.raises_on_cold_outage = False
    run.read_through()
    return window.overlaps(run.started_at, run.ended_at)
