"""Packs: files that hold the rows of many batches, in the folder where those batches' files were.

A packed batch is still identified by its old path. If a file exists at that path, it takes priority over any pack.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from scrapeledger.batch.container import METADATA_KEY, REMEDY, fails_checksum
from scrapeledger.errors import Error
from scrapeledger.workspace.files import decode_versioned

FORMAT = 2
"""Release 0.1.0 takes any file in `rows/` for a batch, and refuses one whose version is above 1."""
PREFIX = "pack-"


class _PackMetadata(msgspec.Struct):
    format: int
    batches: bytes
    """zstd-compressed JSON of each batch's metadata by file name. Consecutive batches differ very little."""


@dataclass(frozen=True, eq=False)
class Pack:
    """A file with the rows of many batches. No two of them have the same `parsed_at`, which tells their rows apart."""

    path: Path
    batches: frozenset[str]
    """The names that its batches' files had."""

    @property
    def batch_paths(self) -> list[Path]:
        return [self.path.with_name(name) for name in sorted(self.batches)]


def is_pack(path: Path) -> bool:
    """Whether the file has a pack's name."""
    return path.name.startswith(PREFIX) and path.suffix == ".parquet"


def read_pack(path: Path) -> Pack:
    """Read a pack's metadata, but not its rows."""
    try:
        status = path.stat()
        return _read_once(path, status.st_ctime_ns, status.st_size)
    except FileNotFoundError:
        raise Error(f"{path} does not exist. Check the path.") from None
    except (OSError, KeyError, ValueError, pa.ArrowException, msgspec.MsgspecError) as error:
        raise Error(f"{path} is damaged or is not a pack ({str(error).strip()}). {REMEDY}") from None


@cache
def _read_once(path: Path, _last_touched: int, _size: int) -> Pack:
    return Pack(path, frozenset(descriptions_in(path)))


def descriptions_in(pack: Path) -> dict[str, msgspec.Raw]:
    """Each batch's metadata by its name, in a file that `read_pack` has read."""
    described = (pq.read_metadata(pack).metadata or {})[METADATA_KEY]
    packed = decode_versioned(described, _PackMetadata, FORMAT, pack).batches
    text = pa.CompressedInputStream(pa.BufferReader(packed), "zstd").read()
    batches = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    for name in batches:
        if "/" in name or not name.endswith(".parquet") or name.startswith(PREFIX):
            raise ValueError(f"{name!r} is not a batch's name")
    return batches


def pack_metadata(batches: dict[str, msgspec.Struct]) -> dict[bytes, bytes]:
    """The Parquet metadata of a pack, from each batch's by its file name."""
    packed = pa.Codec("zstd", 9).compress(msgspec.json.encode(batches), asbytes=True)
    return {METADATA_KEY: msgspec.json.encode(_PackMetadata(FORMAT, packed))}


def packs_in(folder: Path) -> list[Pack]:
    """The packs in a folder that can be opened, fullest first."""
    packs = []
    with suppress(OSError):
        for name in sorted(name for name in os.listdir(folder) if name.startswith(PREFIX)):  # noqa: PTH208 - quicker
            if is_pack(folder / name):
                with suppress(Error):
                    packs.append(read_pack(folder / name))
    return sorted(packs, key=lambda pack: -len(pack.batches))


def pack_of(path: Path) -> Pack | None:
    """The pack from which the batch of that path is read. None if the batch has a file, or is gone."""
    if path.exists():
        return None
    holders = [pack for pack in packs_in(path.parent) if path.name in pack.batches]
    if len(holders) > 1:
        holders.sort(key=lambda pack: fails_checksum(pack.path))
    return next(iter(holders), None)


def file_of(path: Path) -> Path:
    """The file that holds the batch of that path: its own, or else its pack."""
    pack = pack_of(path)
    return pack.path if pack else path
