"""What a source has stored: its bases, its intact batches, and the files that are damaged or lost.

A missing file always counts as lost, never as deleted on purpose. Ingested batches are listed in
`rows/SOURCE/.ingested-MONTH.json`, so that a rebuilt store notices a loss too.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec.structs import replace

from scrapeledger.batch.base import Base, read_bases
from scrapeledger.batch.container import damage_error, fails_checksum
from scrapeledger.batch.files import ACCEPTED, check_readable, infos_in, parse_order, read_info, run_order
from scrapeledger.batch.info import Batch, BatchInfo
from scrapeledger.batch.packs import is_pack, read_pack
from scrapeledger.batch.void import void_runs
from scrapeledger.errors import Error
from scrapeledger.results import Finding, unreadable
from scrapeledger.workspace.files import atomic, decode_versioned, sync
from scrapeledger.workspace.layout import Layout

_FORMAT = 1
_LIST = ".ingested-{}.json"


class ListedBatch(msgspec.Struct, frozen=True, gc=False):
    """One entry in the list of ingested batches."""

    id: int
    run: str
    started_at: datetime
    parsed_at: datetime
    file: str
    """Its own file or its pack, within the source's folder."""
    accepted: bool = False
    given_up: bool = False
    """It is lost, and is no longer reported."""


class _MonthList(msgspec.Struct):
    format: int
    batches: list[ListedBatch]


class History:
    """A snapshot of a source's batch files. The caller holds a lock that keeps them in place.

    Hashing years of rows on every run would be slow, so unless `thorough`, only the files changed since the last clean
    check are hashed. The metadata of `known` batches, such as the store's, is not read again.
    """

    def __init__(self, workspace: Layout, source: str, *, thorough: bool = False, known: Iterable[Batch] = ()) -> None:
        self.workspace = workspace
        self.source = source
        self.folder = workspace.rows(source)
        self.void = void_runs(workspace, source)
        self.damaged: dict[Path, Error] = {}
        """The files whose content does not match the hash in their names."""
        self.unreadable: dict[Path, Error] = {}
        """The files that cannot be read for another reason, such as a newer format."""
        self.file_of: dict[int, Path] = {}
        """The file or pack that holds each intact batch, by the batch's id."""
        self.sound = sorted(self._read_files(thorough, {batch.path: batch.info for batch in known}), key=parse_order)
        """The intact batches in the order of parsing, including the comparison-only ones."""

    @cached_property
    def batches(self) -> list[Batch]:
        """The intact batches, except the comparison-only ones."""
        return [batch for batch in self.sound if not batch.info.comparison_only]

    @cached_property
    def bases(self) -> list[Base]:
        return [] if self.workspace.first_month(self.source) else read_bases(self.workspace, self.source)

    @cached_property
    def pruned(self) -> list[Batch]:
        """The batches that the bases have replaced."""
        return [batch for base in self.bases for batch in base.batches]

    def findings(self) -> list[Finding]:
        """A finding for each file that could not be read."""
        return [unreadable(self.source, str(error)) for error in (self.damaged | self.unreadable).values()]

    def _read_files(self, thorough: bool, known: Mapping[Path, BatchInfo]) -> Iterator[Batch]:
        last_check = self.workspace.scratch / "checked" / self.source
        checked_until = 0
        with suppress(OSError):  # The workspace may be read-only.
            checked_until = 0 if thorough else last_check.stat().st_mtime_ns
        accepted = {marker.with_suffix("") for marker in self.workspace.row_files(self.source, f"*{ACCEPTED}")}
        touched_until = checked_until
        # A batch's own file takes priority over any pack that also has it.
        for file in sorted(self.workspace.row_files(self.source), key=lambda file: (is_pack(file), file.parts)):
            try:
                touched = file.stat().st_ctime_ns
                touched_until = max(touched, touched_until)
                if touched >= checked_until and fails_checksum(file):
                    self.damaged[file] = damage_error(file)
                    continue
                infos = infos_in(read_pack(file)) if is_pack(file) else {file: known.get(file) or read_info(file)}
                if thorough:
                    check_readable(file)
            except (Error, OSError) as error:
                self.unreadable[file] = error if isinstance(error, Error) else Error(f"{file}: {error.strerror}.")
                continue
            for path, info in infos.items():
                if info.id not in self.file_of and path not in self.damaged:
                    self.file_of[info.id] = file
                    yield Batch(path, info, path in accepted, info.run.id in self.void)
        with suppress(OSError):
            if self.damaged:
                last_check.unlink()
            elif touched_until > checked_until and self.workspace.scratch.exists():
                last_check.parent.mkdir(exist_ok=True)
                last_check.touch()
                os.utime(last_check, ns=(touched_until, touched_until))

    # Losses

    @cached_property
    def listed(self) -> dict[int, ListedBatch]:
        """The batches that were ingested, by their ids."""
        return {each.id: each for path in self._list_files() for each in _read_list(path)}

    def _list_files(self) -> list[Path]:
        first = _LIST.format(self.workspace.first_month(self.source)).removesuffix(".json")
        return sorted(path for path in self.folder.glob(_LIST.format("*")) if path.name >= first)

    def lost(self) -> list[ListedBatch]:
        """The ingested batches that are missing or damaged, and have not been given up."""
        gone = [each for each in self.listed.values() if each.id not in self.file_of and not each.given_up]
        return [each for each in gone if not self._is_pruned(each)]

    def is_made_again(self, lost: ListedBatch) -> bool:
        """Whether the lost batch's run has an intact batch that was parsed later."""
        return self._last_parsed.get(lost.run, lost.parsed_at) > lost.parsed_at

    @cached_property
    def _last_parsed(self) -> dict[str, datetime]:
        return {batch.run.id: batch.info.parsed_at for batch in self.batches}

    def state_of(self, lost: ListedBatch) -> str:
        """Either "damaged" or "missing"."""
        return "damaged" if (self.folder / lost.file).exists() else "missing"

    def add(self, ingested: Iterable[Batch]) -> None:
        """Put these batches on the list, for `save` to write. One that has come back is no longer given up."""
        for batch in ingested:
            if batch.info.id not in self.listed or batch.info.id in self.file_of:
                about = batch.run.id, run_order(batch), batch.info.parsed_at, self._name(batch.path), batch.accepted
                self.listed[batch.info.id] = ListedBatch(batch.info.id, *about)

    def give_up(self, lost: Iterable[ListedBatch]) -> None:
        """Mark these as given up, and write the list."""
        self.listed |= {each.id: replace(each, given_up=True) for each in lost}
        self.save()

    def save(self) -> None:
        """Write the list, with the file that each batch is in now, and without those that were pruned."""
        months: dict[str, list[ListedBatch]] = {path.name: [] for path in self._list_files()}
        for each in sorted(self.listed.values(), key=lambda each: (each.parsed_at, each.id)):
            if not self._is_pruned(each):
                file = self._name(self.file_of[each.id]) if each.id in self.file_of else each.file
                months.setdefault(_LIST.format(each.started_at.isoformat()[:7]), []).append(replace(each, file=file))
        for name, batches in months.items():
            path, text = self.folder / name, msgspec.json.encode(_MonthList(_FORMAT, batches))
            if not path.exists() or path.read_bytes() != text:
                with atomic(path, replace=True) as draft:
                    draft.write_bytes(text)

    def _name(self, path: Path) -> str:
        return str(path).removeprefix(f"{self.folder}/")

    def _is_pruned(self, listed: ListedBatch) -> bool:
        return any(listed.id in base.batch_ids for base in self.bases)

    def set_aside(self, file: Path) -> Path:
        """Rename a damaged file, so that nothing reads it, not even a user's query of `rows/`."""
        aside = file.replace(file.with_name(f"{file.name}.damaged"))
        sync(file.parent)
        return aside


def _read_list(path: Path) -> list[ListedBatch]:
    try:
        return decode_versioned(path.read_bytes(), _MonthList, _FORMAT, path).batches
    except (msgspec.MsgspecError, UnicodeError):
        return []  # The next ingest writes it anew, from what the store knows.


def first_of_last_months(workspace: Layout, source: str, batches: int) -> str | None:
    """The first of the recent months, two or more, that hold this many batches. None if there are no older ones."""
    newest_first = sorted(workspace.rows(source).glob(_LIST.format("*")), reverse=True)
    for months, (path, earlier) in enumerate(pairwise(newest_first), 1):
        batches -= len(_read_list(path))
        if batches <= 0 and months >= 2:
            return path.stem[-len("YYYY-MM") :] if _read_list(earlier) else None
    return None


def loss_remedy(source: str) -> str:
    """What to do about a batch that is lost."""
    return (
        f"Restore it from a backup, or run `scrape-cli parse {source}` to make it again from its captures. "
        f"If neither is possible, run {give_up_command(source)} to go on without it."
    )


def give_up_command(source: str) -> str:
    """The command that gives up lost batches, quoted for a message."""
    return f"`scrape-cli ingest --give-up --source {source}`"
