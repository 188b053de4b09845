"""Writing the versions of a file in git, each as a run of one capture."""

import os
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Literal
from urllib.parse import quote

import msgspec

from scrapeledger.archive import native
from scrapeledger.archive.model import GIT_SCHEME, GitOrigin, PageNote, Role
from scrapeledger.archive.originals import Originals
from scrapeledger.archive.records import format_date
from scrapeledger.archive.run_file import PACKINGS, NewRecord, RunFile, WriteState, encodable
from scrapeledger.workspace.files import draft_for, publish, sweep_drafts, sync
from scrapeledger.workspace.layout import Layout

_FILE_TYPES = {
    "json": "application/json",
    "geojson": "application/json",
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "xml": "application/xml",
    "html": "text/html",
    "htm": "text/html",
}


class HistoryWriter:
    """Saves the versions of one file in git, oldest first. Each run is written atomically.

    The caller holds the same locks as for an `ArchiveWriter`.
    """

    def __init__(
        self,
        workspace: Layout,
        source_name: str,
        path: str,
        *,
        compression: Literal["zstd", "gzip"],
        imported_at: datetime,
    ) -> None:
        """`path` is the file's newest name. It is also the key of versions that had an earlier name."""
        self._workspace, self._source_name, self._imported_at = workspace, source_name, imported_at
        self._folder = workspace.captures(source_name)
        self._key = _git_url(path)
        self._packing, self._suffix = PACKINGS[compression]
        self._originals = Originals(workspace, self._folder, imported_at)
        self._skipped: Path | None = None
        sweep_drafts(self._folder)

    def close(self) -> None:
        """Make every version so far survive a power cut."""
        self._originals.close()
        if self._folder.exists():
            sync(self._folder)

    def skip(self, run_id: str) -> None:
        """Skip a version that is already saved. The next one may still use it as its original."""
        self._skipped = self._folder / f"{run_id}{self._suffix}"

    def write(self, run_id: str, moment: datetime, origin: GitOrigin, body: BinaryIO) -> None:
        if self._skipped:
            self._originals.learn(native.entries_in(self._workspace, self._skipped))
            self._skipped = None
        self._originals.now = moment
        path = self._folder / f"{run_id}{self._suffix}"
        named = GitOrigin(encodable(origin.repository), encodable(origin.path), origin.commit)
        from_git = {native.GIT_FIELD: msgspec.json.encode(named).decode()}
        state = WriteState(self._packing)
        # A dictionary saves nothing in a file with one page.
        with draft_for(path) as draft, closing(RunFile(draft, state, with_dictionary=False)) as file:
            opening = file.opening(self._source_name, run_id, moment)
            opening.fields |= from_git | {native.IMPORTED_FIELD: format_date(self._imported_at)}
            capture = self._resource(file, origin.path, moment, body)
            capture.fields |= from_git
            original = self._originals.shorten(capture, file.packer)
            entries = file.append([opening, capture])
            file.write_ending(moment)
            # Later versions depend only on full copies, so the others' names need no sync until `close`.
            publish(draft, path, sync_name=original is None)
        self._originals.learn((path.name, entry) for entry in entries)

    def _resource(self, file: RunFile, path: str, moment: datetime, body: BinaryIO) -> NewRecord:
        """The record for one version. It has no HTTP head, and is parsed as a complete list page."""
        url = _git_url(path)
        suffix = path.lower().removesuffix(".gz").rpartition(".")[2]
        content_type = _FILE_TYPES.get(suffix, "application/octet-stream")
        about = {"WARC-Date": format_date(moment), "WARC-Target-URI": url, "Content-Type": content_type}
        note = PageNote(Role.LIST, self._key, url, status=200, content_type=content_type)
        record = NewRecord(file.fields_for("resource") | about, note=note)
        record.set_body(body)
        return record


def _git_url(path: str) -> str:
    return f"{GIT_SCHEME}/{quote(os.fsencode(path))}"
