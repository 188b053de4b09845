"""Finding a source's runs, and opening one."""

from pathlib import Path

from scrapeledger.archive import format
from scrapeledger.archive.foreign import ForeignRun
from scrapeledger.archive.model import Run
from scrapeledger.archive.names import archives_in, archives_under, folders_in
from scrapeledger.archive.own import OwnRun
from scrapeledger.archive.record import Record
from scrapeledger.archive.storage import open_warc, warc_names
from scrapeledger.archive.walk import DOUBLED_LINE_ENDS, Fault, Walk
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter

__all__ = ["Run", "find_runs", "open_run"]


def find_runs(workspace: Workspace, source_name: str) -> list[Path]:
    """Each archive is a run, and so is each folder of another tool's archives."""
    runs = archives_in(workspace.captures(source_name))
    for folder in folders_in(workspace.captures(source_name)):
        members = archives_under(folder)
        runs += members if all(format.RUN_ID.match(member.name) for member in members) else [folder]
    return sorted(runs)


def open_run(workspace: Workspace, path: Path, reporter: Reporter, source_name: str | None = None) -> Run:
    """With `source_name`, the revisits of an archive from elsewhere are looked up among that source's too."""
    file, names = workspace.relative(path), warc_names(workspace, path)
    first = next(filter(None, (_first_record(workspace, name) for name in names)), None)
    if names == [file]:
        if first and first.type == "warcinfo" and (run_id := format.run_id_of(first, file)):
            return OwnRun(workspace, file, run_id, first.date, source_name)
        stem = path.name.partition(".")[0]
        if format.RUN_ID.fullmatch(stem) and not (first and first.type == "warcinfo"):
            return OwnRun(workspace, file, stem, None, source_name)  # Ours, with its first record damaged.
    if first is None:
        raise ScrapeError(f"{file} holds no WARC or ARC record. Give a WARC, ARC or WACZ file, or a folder of them.")
    return ForeignRun(workspace, path, source_name, reporter)


def _first_record(workspace: Workspace, name: str) -> Record | None:
    with open_warc(workspace, name) as file:
        walk = Walk(file, name)
        damaged, is_doubled = None, False
        while isinstance(found := walk.step(), Fault):
            damaged = damaged or found.record
            is_doubled |= found.problem == DOUBLED_LINE_ENDS
        if is_doubled and not (found or damaged):
            raise ScrapeError(f"{name} cannot be read: {DOUBLED_LINE_ENDS}.")
        return found or damaged
