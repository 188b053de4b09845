"""Bases: the saved items and events in `base/` that replace the batches which `prune --rows` removed."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path

import msgspec

from scrapeledger.batch.files import batches_in, read_batch
from scrapeledger.batch.info import Batch, BatchInfo
from scrapeledger.config.schema import Schema
from scrapeledger.errors import Error
from scrapeledger.sql import Connection, copy_to, parquet
from scrapeledger.workspace.files import atomic, decode_versioned, sha256_of, sync
from scrapeledger.workspace.layout import Layout

FORMAT = 3
MANIFEST = "manifest.json"
_ITEMS = "items.parquet"
_EVENTS = "events.parquet"
_READINGS = "readings.parquet"


class Outcome(msgspec.Struct, kw_only=True):
    """What applying one run did."""

    new_items: int = 0
    changes: int = 0
    delisted: int = 0
    moves: int = 0
    conflicts: int = 0
    held_fields: dict[str, int] = {}
    """The fields that the field guard held, each with the number of items. Any not named below turned to null."""
    held_flips: dict[str, bool] = {}
    """For each held boolean field, the value that it flipped to."""
    held_jumps: list[str] = []
    """The held fields whose numbers more than halved or doubled."""
    held_misses: int = 0
    itemless_pages: dict[str, int] = msgspec.field(default={}, name="bare_pages")
    """How many held misses each list page without items explains, most first. The rest vanished all at once."""
    blocked: int = msgspec.field(default=0, name="hollow")
    """The items whose page looked like a block page."""
    blocked_example: str | None = msgspec.field(default=None, name="hollow_example")
    shared_keys: int = 0
    """How many keys were used for more than one distinct item."""
    shared_example: str | None = None

    def suspect_value(self, field: str) -> str:
        """The value that a held field turned to, as a word that is also valid SQL. For a jump it is null."""
        return {None: "null", False: "false", True: "true"}[self.held_flips.get(field)]


class PrunedBatch(msgspec.Struct, frozen=True):
    """What a base records about one batch that it replaces."""

    file: str
    info: BatchInfo
    accepted: bool
    outcome: Outcome | None


class BaseManifest(msgspec.Struct, frozen=True, kw_only=True):
    """A base's `manifest.json`."""

    format: int = FORMAT
    cutoff: tuple[datetime, str] = msgspec.field(name="horizon")
    """The end and id of the last run that the base covers."""
    entries: list[PrunedBatch]
    digests: dict[str, str]


@dataclass(frozen=True)
class Base:
    """One timeline's items and events up to a cutoff, in `base/SOURCE/TABLE/CUTOFF/`."""

    folder: Path
    manifest: BaseManifest
    workspace: Layout

    @property
    def batches(self) -> list[Batch]:
        return [Batch(self.workspace.root / entry.file, entry.info, entry.accepted) for entry in self.manifest.entries]

    @cached_property
    def batch_ids(self) -> set[int]:
        return {entry.info.id for entry in self.manifest.entries}

    @property
    def table(self) -> str:
        return self.folder.parent.name

    @property
    def items(self) -> str:
        """A SQL relation of the items as they were at the cutoff."""
        return parquet(self.folder / _ITEMS)

    @property
    def events(self) -> str:
        """A SQL relation of the events up to the cutoff."""
        return parquet(self.folder / _EVENTS)

    @property
    def readings(self) -> str | None:
        """A SQL relation of the other versions' readings that later runs may need, if there were any."""
        if _READINGS not in self.manifest.digests:
            return None
        return parquet(self.folder / _READINGS)

    def check_intact(self) -> None:
        """Raise an error if a file is not as the manifest says."""
        for name, digest in self.manifest.digests.items():
            path = self.folder / name
            if not path.is_file() or sha256_of(path) != digest:
                raise Error(f"{path} is damaged or missing. Restore it from a backup; nothing else can rebuild it.")


def write_base(
    db: Connection,
    workspace: Layout,
    folder: Path,
    cutoff: tuple[datetime, str],
    entries: list[PrunedBatch],
    *,
    items: str,
    events: str,
    readings: str | None,
) -> Base:
    """Save the results of the three queries in `folder`. The manifest is written last, and completes the base."""
    folder.mkdir(parents=True, exist_ok=True)
    digests = {}
    for name, select in {_ITEMS: items, _EVENTS: events, _READINGS: readings}.items():
        if select:
            # There is no manifest yet, so an existing file is only a leftover of an interrupted prune.
            with atomic(folder / name, replace=True) as draft:
                copy_to(db, select, draft)
            digests[name] = sha256_of(folder / name)
    manifest = BaseManifest(cutoff=cutoff, entries=entries, digests=digests)
    with atomic(folder / MANIFEST) as draft:
        draft.write_bytes(msgspec.json.encode(manifest))
    for parent in folder.parents[:4]:
        sync(parent)
    return Base(folder, manifest, workspace)


def read_bases(workspace: Layout, source: str) -> list[Base]:
    """The newest base of each table that the source has filled. A folder without a manifest is unfinished."""
    manifests = sorted(workspace.base(source).glob(f"*/*/{MANIFEST}"))
    newest = {path.parent.parent.name: path for path in manifests}
    return [Base(path.parent, _read_manifest(path), workspace) for path in newest.values()]


def newest_schemas(workspace: Layout) -> list[Schema]:
    """The schema of each source's latest run. A source's own commands report its damaged files."""
    schemas = []
    for source in workspace.stored_source_names():
        with suppress(Error, FileNotFoundError):
            files = sorted(workspace.row_files(source), key=lambda file: file.parts)
            if files:
                newest = [file for file in files if file.parent == files[-1].parent]
                schemas.append(_last_schema(*((file, file.stat().st_ctime_ns) for file in newest)))
            else:
                schemas += [base.batches[-1].info.schema for base in read_bases(workspace, source)]
    return schemas


@lru_cache(maxsize=1024)
def _last_schema(*files: tuple[Path, int]) -> Schema:
    """The schema of the last batch in these (path, ctime) pairs. Cached, as each source checks all the others."""
    return read_batch(max(batches_in(file for file, _ in files))).info.schema


def _read_manifest(path: Path) -> BaseManifest:
    try:
        return decode_versioned(path.read_bytes(), BaseManifest, FORMAT, path)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise Error(f"{path} is damaged ({error}). Restore it from a backup.") from None
