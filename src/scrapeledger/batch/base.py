"""`base/`: what stands in for the batches that `prune --rows` removed."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from scrapeledger.batch.files import batch_paths, read_batch
from scrapeledger.batch.info import Batch, BatchInfo
from scrapeledger.config.schema import Schema
from scrapeledger.errors import Error
from scrapeledger.workspace.files import decode_versioned, sha256_of
from scrapeledger.workspace.layout import Layout

FORMAT = 1
MANIFEST = "manifest.json"
ITEMS, EVENTS, READINGS = "items.parquet", "events.parquet", "readings.parquet"


class Outcome(msgspec.Struct, kw_only=True):
    """What applying one run did."""

    new_items: int = 0
    changes: int = 0
    delisted: int = 0
    conflicts: int = 0
    held_fields: dict[str, int] = {}
    held_misses: int = 0


class Entry(msgspec.Struct, frozen=True):
    file: str
    info: BatchInfo
    accepted: bool
    outcome: Outcome | None


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    horizon: tuple[datetime, str]
    """The end and id of the last run that the base covers."""
    entries: list[Entry]
    digests: dict[str, str]


@dataclass(frozen=True)
class Base:
    folder: Path
    manifest: Manifest
    workspace: Layout

    @property
    def batches(self) -> list[Batch]:
        return [Batch(self.workspace.root / entry.file, entry.info, entry.accepted) for entry in self.manifest.entries]

    @property
    def table(self) -> str:
        return self.folder.parent.name

    def check_intact(self) -> None:
        for name, digest in self.manifest.digests.items():
            path = self.folder / name
            if not path.is_file() or sha256_of(path) != digest:
                raise Error(f"{path} is damaged or missing. Restore it from a backup; nothing else can rebuild it.")


def read_bases(workspace: Layout, source: str) -> list[Base]:
    """The newest base of each table that the source has filled. A folder without a manifest is unfinished."""
    manifests = sorted(workspace.base(source).glob(f"*/*/{MANIFEST}"))
    newest = {path.parent.parent.name: path for path in manifests}
    return [Base(path.parent, _read_manifest(path), workspace) for path in newest.values()]


def pruned_batches(workspace: Layout, source: str) -> list[Batch]:
    return [batch for base in read_bases(workspace, source) for batch in base.batches]


def newest_schemas(workspace: Layout) -> list[Schema]:
    """The schema of each source's latest run. A source's own commands report its damaged files."""
    schemas = []
    for source in workspace.stored_source_names():
        with suppress(Error):
            latest = map(read_batch, batch_paths(workspace, source)[-1:])
            schemas += [batch.info.schema for batch in list(latest) or pruned_batches(workspace, source)[-1:]]
    return schemas


def _read_manifest(path: Path) -> Manifest:
    try:
        return decode_versioned(path.read_bytes(), Manifest, FORMAT, path)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise Error(f"{path} is damaged ({error}). Restore it from a backup.") from None
