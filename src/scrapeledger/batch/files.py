"""Reading, checking, naming and accepting one batch."""

import re
import shutil
from collections import deque
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from scrapeledger.batch.container import (
    METADATA_KEY,
    REMEDY,
    damage_error,
    fails_checksum,
    has_hashed_name,
    hashed_name,
)
from scrapeledger.batch.info import FORMAT, Batch, BatchInfo, shared
from scrapeledger.batch.packs import Pack, descriptions_in, file_of, is_pack, pack_of, read_pack
from scrapeledger.config.source import SOURCE_NAME
from scrapeledger.errors import Error
from scrapeledger.showing import counted
from scrapeledger.workspace.files import atomic, decode_versioned
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import file_stamp

ACCEPTED = ".accepted"


def batches_in(files: Iterable[Path]) -> list[Path]:
    """The paths of the batches in these files. A pack that cannot be opened is listed, for `read_batch` to report."""
    paths: dict[Path, None] = {}
    for file in files:
        try:
            paths |= dict.fromkeys(read_pack(file).batch_paths if is_pack(file) else [file])
        except Error:
            paths[file] = None
    return list(paths)


def read_batch(path: Path) -> Batch:
    """Read a batch's metadata, but not its rows."""
    if is_pack(path):
        read_pack(path)
        raise Error(f"{path} is a pack of many batches. Name one of them, from `batch_file` in the table `runs`.")
    pack = pack_of(path)
    info = infos_in(pack)[path] if pack else read_info(path)
    return Batch(path, info, accepted=acceptance_marker(path).exists())


@cache
def infos_in(pack: Pack) -> dict[Path, BatchInfo]:
    """The metadata of each batch in a pack, by the batch's path."""
    described = {pack.path.with_name(name): text for name, text in descriptions_in(pack.path).items()}
    return {path: read_info(path, bytes(text)) for path, text in described.items()}


def read_info(path: Path, described: bytes | None = None) -> BatchInfo:
    """Read the metadata from the batch's file, or decode `described` if a pack has supplied it."""
    try:
        described = described or (pq.read_metadata(path).metadata or {}).get(METADATA_KEY)
        if described is None:
            raise Error(f"{path} is not a batch. To bring in other Parquet files, use `scrape-cli import`.")
        info = shared(decode_versioned(described, BatchInfo, FORMAT, path))
    except FileNotFoundError:
        raise Error(f"{path} does not exist. Check the path.") from None
    except (OSError, ValueError, pa.ArrowException, msgspec.MsgspecError) as error:
        if path.suffix != ".parquet":
            raise Error(f"{path} is not a batch. Give the .parquet files that `scrape-cli parse` prints.") from None
        raise Error(f"{path} is damaged or is not a batch ({str(error).strip()}). {REMEDY}") from None
    if not SOURCE_NAME.fullmatch(info.source):
        raise Error(f"{path} is damaged: {info.source!r} is not a source's name. {REMEDY}")
    return info


def check_owner(workspace: Layout, source: str, batches: Iterable[Batch]) -> None:
    """Refuse `batches`, found in the folders of `source`, if some are another source's."""
    strays = [batch for batch in batches if batch.info.source != source]
    if strays:
        owner = strays[0].info.source
        raise Error(
            f"{workspace.rows(source)} has {counted(len(strays), 'batch', 'batches')} of the source {owner!r}, such as "
            f"{strays[0].path.name}. If you renamed it: a history stays under the name that it was recorded with. "
            f"To go on with that history, change {source} back to {owner} in sources/, captures/, rows/ and base/. "
            f"To keep the new name, move only those batches back to rows/{owner}/, and any base to base/{owner}/; "
            f"`scrape-cli run` then builds a history for {source!r} from captures/{source}/."
        )


def parse_order(batch: Batch) -> tuple[object, ...]:
    """The key that sorts batches by when they were parsed."""
    return batch.info.parsed_at, batch.info.id


def run_order(batch: Batch) -> datetime:
    """The key that sorts batches by when their runs began."""
    return batch.run.started_at or batch.info.parsed_at


def home_of(workspace: Layout, info: BatchInfo, content: Path) -> Path:
    """Where a batch belongs."""
    return _month_folder(workspace, info) / hashed_name(_start_of_name(info), content)


def name_in_pack(workspace: Layout, info: BatchInfo) -> Path:
    """The path of a batch that is written straight into a pack. It has its id in place of a hash."""
    return _month_folder(workspace, info) / f"{_start_of_name(info)}-{info.id:016x}.parquet"


def _start_of_name(info: BatchInfo) -> str:
    version = re.sub(r"\W", "_", info.extractor.version)
    return f"{file_stamp(info.run.started_at or info.parsed_at)}-{version}"


def _month_folder(workspace: Layout, info: BatchInfo) -> Path:
    return workspace.rows(info.source) / f"{info.run.started_at or info.parsed_at:%Y-%m}"


def check_intact(path: Path) -> None:
    """Raise an error, with its remedy, if the rows of the batch at `path` are not as they were written."""
    if fails_checksum(file := file_of(path)):
        raise damage_error(file)


def check_readable(file: Path) -> None:
    """Check a renamed file by reading all of it, since its name no longer has a hash to compare with."""
    if not has_hashed_name(file):
        try:
            with pq.ParquetFile(file) as opened:
                deque(opened.iter_batches(), maxlen=0)
        except (OSError, pa.ArrowException) as error:
            raise Error(f"{file} is damaged ({str(error).strip()}). {REMEDY}") from None


def bring_in(workspace: Layout, path: Path) -> Batch:
    """The batch at `path`, copied into `rows/` if it lies elsewhere."""
    batch = read_batch(path)
    folder = workspace.rows(batch.info.source)
    if path.resolve().is_relative_to(folder.resolve()):
        return Batch(folder / path.resolve().relative_to(folder.resolve()), batch.info, batch.accepted)
    check_intact(path)
    file = file_of(path)
    if file == path:
        home = copy = home_of(workspace, batch.info, path)
    else:
        home = _month_folder(workspace, batch.info) / path.name
        copy = home.with_name(file.name)
    if not file_of(home).exists():
        with atomic(copy) as draft:
            shutil.copyfile(file, draft)
    if batch.accepted:
        accept(home)
    return read_batch(home)


def acceptance_marker(path: Path) -> Path:
    """The file that marks the batch at `path` as accepted by the user."""
    return path.with_name(f"{path.name}{ACCEPTED}")


def accept(path: Path) -> None:
    """Turn off the safety checks for a batch. The marker is a file, so that a rebuilt store honours it too."""
    if not acceptance_marker(path).exists():
        with atomic(acceptance_marker(path), replace=True) as draft:
            draft.write_text("The safety checks are off for this batch. Delete this file to turn them back on.\n")


def accept_command(source: str) -> str:
    """The command that accepts what is held now, quoted for a message."""
    return f"`scrape-cli ingest --accept --source {source}`"
