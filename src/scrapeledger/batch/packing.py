"""Which batches go into which pack, and when.

A batch is packed twice at most: with those of its week, and with the rest of its month once that is over.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from scrapeledger.batch.container import fails_checksum, has_hashed_name
from scrapeledger.batch.files import acceptance_marker, read_batch, run_order
from scrapeledger.batch.history import History
from scrapeledger.batch.info import Batch
from scrapeledger.batch.pack_writer import drafting_pack, remove_files
from scrapeledger.batch.packs import PREFIX, Pack, is_pack, packs_in
from scrapeledger.errors import BusyError, Failures
from scrapeledger.results import Finding
from scrapeledger.showing import counted
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_WEEKS_WORTH = 7
"""In batches. Hourly runs reach this sooner, so they also wait until they span a day."""
_MONTHS_WORTH = 4
_DAY = timedelta(days=1)
_MOST_ROWS = 10_000_000
"""Per pack. The rows are sorted on disk, and a daily run should not wait long for that."""
_MOST_BATCHES = 64
_QUICK_SCAN_ROWS = 1_000_000
"""Reading one batch scans the pack, so only a pack this small may have more than `_MOST_BATCHES`."""
_LONGEST_WAIT = 30.0
"""Seconds. The next run can pack as well as this one."""

_Lock = Callable[[], AbstractContextManager[None]]


@dataclass(frozen=True)
class _RowFile:
    """A batch's file or a pack, with the batches that are read from it."""

    file: Path
    batches: list[Batch]

    @property
    def is_pack(self) -> bool:
        return self.file != self.batches[0].path


def pack_source(workspace: Layout, source: str, reporter: Reporter, now: datetime, wait: float) -> None:
    """Remove duplicate files from `rows/`, and pack what is due. Problems are reported but never fail the run."""
    wait = min(wait, _LONGEST_WAIT)

    def exclusive() -> AbstractContextManager[None]:
        return locks.moving_rows(workspace, wait)

    failures = Failures()
    with failures.caught():
        files = workspace.row_files(source)
        if len(files) <= _MONTHS_WORTH and not any(map(is_pack, files)):
            return
        with locks.using_captures(workspace, wait), locks.parsing(workspace, source, wait):
            for folder in _folders_with_packs(workspace, source):
                while _remove_duplicate(workspace, folder, exclusive):
                    pass
            batches = History(workspace, source).sound
            due = list(_due([batch for batch in batches if batch.info.source == source], now))
            for done, row_files in enumerate(due):
                with exclusive():
                    pass  # Test the lock first: during a long `verify`, the pack could not be published.
                reporter.progress(f"pack {source}", done, len(due))
                with failures.caught():
                    _pack(workspace, source, row_files, exclusive, reporter)
                reporter.progress(f"pack {source}", done + 1, len(due))
            if due:
                History(workspace, source, known=batches).save()
    for error in {str(error): error for error in failures.errors}.values():
        if isinstance(error, BusyError):
            reporter.note(f"pack {source}: left for the next run, since another command is running.")
        else:
            reporter.warn(Finding("not packed", f"Older batches were not packed. {error}", source=source))


def _pack(workspace: Layout, source: str, row_files: list[_RowFile], exclusive: _Lock, reporter: Reporter) -> None:
    batches = [batch for row_file in row_files for batch in row_file.batches]
    before = sum(row_file.file.stat().st_size for row_file in row_files)
    with drafting_pack(workspace, batches) as pack, exclusive():
        pack.take_place_of(row_file.file for row_file in row_files)
    share = pack.home.stat().st_size / before
    reporter.note(f"pack {source}: {counted(len(batches), 'batch', 'batches')}, in {share:.0%} of the space")


def _due(batches: list[Batch], now: datetime) -> Iterator[list[_RowFile]]:
    """The groups of files that should each become one pack. `batches` come in the order of parsing."""
    newest = max((start for start in map(run_order, batches) if start <= now), default=now)
    # These keep their files, since the next parse copies rows from the newest run's.
    recent = {batch.info.id for batch in batches if run_order(batch) >= newest}
    open_folders = {batch.path.parent for batch in batches if batch.info.id in recent}
    alike: defaultdict[tuple[object, ...], list[Batch]] = defaultdict(list)
    for batch in batches:
        fields = tuple((name, field.type) for name, field in batch.info.schema.fields.items())
        alike[batch.path.parent, batch.info.format, batch.table, frozenset(fields)].append(batch)
    for (folder, *_), members in alike.items():
        row_files = _replaceable_files(members, recent)
        if folder not in open_folders:
            is_due = len(members) >= _MONTHS_WORTH
        else:
            row_files = [row_file for row_file in row_files if not row_file.is_pack]
            is_due = len(row_files) >= _WEEKS_WORTH and newest - run_order(row_files[0].batches[0]) >= _DAY
        if is_due:
            yield from (group for group in _split_by_size(row_files) if len(group) > 1)


def _replaceable_files(batches: list[Batch], recent: set[int]) -> list[_RowFile]:
    """The files of `batches` that may be replaced, oldest first."""
    by_file: defaultdict[Path, list[Batch]] = defaultdict(list)
    for batch in batches:
        by_file[batch.path].append(batch)
    for pack in packs_in(batches[0].path.parent):
        paths = pack.batch_paths
        # A pack with a batch that is read from elsewhere stays as it is.
        members = [by_file.pop(path)[0] for path in paths if path in by_file]
        if len(members) == len(paths):
            by_file[pack.path] = members
    row_files = []
    moments: set[datetime] = set()
    for file, members in by_file.items():
        row_file = _RowFile(file, members)
        file_moments = {batch.info.parsed_at for batch in members}
        is_recent = not row_file.is_pack and members[0].info.id in recent
        if has_hashed_name(file) and not is_recent and moments.isdisjoint(file_moments):
            row_files.append(row_file)
            moments |= file_moments
    return sorted(row_files, key=lambda row_file: row_file.batches[0].path.name)


def _split_by_size(row_files: list[_RowFile]) -> Iterator[list[_RowFile]]:
    """Consecutive files, as many at a time as one pack may hold."""
    group: list[_RowFile] = []
    batches = rows = 0
    for row_file in row_files:
        file_rows = sum(batch.info.counts.rows for batch in row_file.batches)
        batches += len(row_file.batches)
        rows += file_rows
        if rows > _MOST_ROWS or (batches > _MOST_BATCHES and rows > _QUICK_SCAN_ROWS):
            yield group
            group, batches, rows = [], len(row_file.batches), file_rows
        group.append(row_file)
    yield group


def _folders_with_packs(workspace: Layout, source: str) -> list[Path]:
    return sorted({file.parent for file in workspace.row_files(source, f"{PREFIX}*.parquet")})


def doubled_files(workspace: Layout, source: str) -> Iterator[Path]:
    """The files with rows that a pack has too, as after a crash, or after a backup was copied in."""
    for folder in _folders_with_packs(workspace, source):
        yield from _doubled_in(folder)


def _doubled_in(folder: Path) -> Iterator[Path]:
    packed: set[str] = set()
    for pack in packs_in(folder):
        if not packed.isdisjoint(pack.batches):
            yield pack.path
        packed.update(pack.batches)
    yield from sorted(file for file in folder.iterdir() if file.name in packed)


def _remove_duplicate(workspace: Layout, folder: Path, exclusive: _Lock) -> bool:
    """Take one step towards having one intact copy of each batch. Returns False if there was nothing to do.

    A batch's name includes its hash, so equal names mean equal rows. Each step reads the folder afresh.
    """
    if not any(_doubled_in(folder)):
        return False
    packs = packs_in(folder)
    sound = [pack for pack in packs if not fails_checksum(pack.path)]
    in_sound_packs = {name for pack in sound for name in pack.batches}
    needless = [file for file in folder.iterdir() if file.name in in_sound_packs]
    for damaged in set(packs).difference(sound):
        rest = [path for path in damaged.batch_paths if path.name not in in_sound_packs]
        if all(file.exists() and not fails_checksum(file) for file in rest):
            needless.append(damaged.path)
    if needless:
        with exclusive():
            remove_files(needless)
        return True
    in_fuller_packs: set[str] = set()
    for pack in sound:
        if not in_fuller_packs.isdisjoint(pack.batches):
            _take_out(workspace, pack, in_fuller_packs, exclusive)
            return True
        in_fuller_packs.update(pack.batches)
    return False


def _take_out(workspace: Layout, pack: Pack, names: set[str], exclusive: _Lock) -> None:
    """Replace a pack by one without the batches of these names, if it has any."""
    kept = [path for path in pack.batch_paths if path.name not in names]
    if not kept:
        with exclusive():
            remove_files([pack.path])
    elif len(kept) < len(pack.batches):
        with drafting_pack(workspace, list(map(read_batch, kept))) as smaller, exclusive():
            smaller.take_place_of([pack.path])


def remove_batches(workspace: Layout, batches: Iterable[Batch], *, dry_run: bool) -> int:
    """Delete batches from their files or packs, and return the bytes freed. The caller holds `locks.removing_files`.

    A dry run assumes that the batches of a pack are of equal size.
    """
    by_folder: defaultdict[Path, set[str]] = defaultdict(set)
    for batch in batches:
        by_folder[batch.path.parent].add(batch.path.name)
    freed = 0
    for folder, names in by_folder.items():
        files = [folder / name for name in names if (folder / name).exists()]
        packs = [pack for pack in packs_in(folder) if not names.isdisjoint(pack.batches)]
        freed += sum(file.stat().st_size for file in files)
        if dry_run:
            for pack in packs:
                freed += pack.path.stat().st_size * len(names.intersection(pack.batches)) // len(pack.batches)
            continue
        remove_files(files)
        freed += _size_of_packs(folder)
        for pack in packs:
            _take_out(workspace, pack, names, lambda: locks.moving_rows(workspace))
        freed -= _size_of_packs(folder)
        for name in names:
            acceptance_marker(folder / name).unlink(missing_ok=True)
    return freed


def _size_of_packs(folder: Path) -> int:
    return sum(pack.path.stat().st_size for pack in packs_in(folder))
