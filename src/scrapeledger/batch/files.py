"""Finding, reading, naming and accepting the batches in `rows/`."""

import re
import shutil
from collections import deque
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from scrapeledger.batch.container import METADATA_KEY, REMEDY, belies_its_name, has_hashed_name, hashed_name
from scrapeledger.batch.info import Batch, BatchInfo
from scrapeledger.batch.packs import FolderNames, Pack, is_pack, pack_of, read_pack
from scrapeledger.batch.versions import FORMAT
from scrapeledger.batch.void import void_runs
from scrapeledger.config.source import SOURCE_NAME
from scrapeledger.errors import Error
from scrapeledger.showing import counted
from scrapeledger.workspace.files import atomic, decode_versioned
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import file_stamp

_ACCEPTED = ".accepted"


def batch_paths(workspace: Layout, source: str) -> list[Path]:
    """The paths of the source's batches, packed or not, oldest run first. Only packs are opened."""
    return sorted(batches_in(workspace.rows(source).rglob("[!.]*.parquet")), key=lambda path: path.parts)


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
    """What the batch says about itself. Its rows are not read."""
    return Batch(path, _read_info(path, pack_of(path)), accepted=acceptance_marker(path).exists())


def _read_info(path: Path, pack: Pack | None) -> BatchInfo:
    if is_pack(path):
        read_pack(path)
        raise Error(f"{path} is a pack of many batches. Give one of them, as `runs.batch_file` names it.")
    described: bytes | None
    try:
        if pack:
            described = bytes(pack.batches[path.name])
        else:
            described = (pq.read_metadata(path).metadata or {}).get(METADATA_KEY)
        if described is None:
            raise Error(f"{path} is not a batch. To bring in other Parquet files, use `scrape-cli import`.")
        info = decode_versioned(described, BatchInfo, FORMAT, path)
    except FileNotFoundError:
        raise Error(f"{path} does not exist. Check the path.") from None
    except (OSError, ValueError, pa.ArrowException, msgspec.MsgspecError) as error:
        if path.suffix != ".parquet":
            raise Error(f"{path} is not a batch. Give the .parquet files that `scrape-cli parse` prints.") from None
        raise Error(f"{path} is damaged or is not a batch ({str(error).strip()}). {REMEDY}") from None
    if not SOURCE_NAME.fullmatch(info.source):
        raise Error(f"{path} is damaged: {info.source!r} is not a source's name. {REMEDY}")
    return info


def existing(batches: Iterable[Batch]) -> list[Batch]:
    """Those for which `Batch.exists` holds, at less cost than asking each."""
    listing = FolderNames()
    return [batch for batch in batches if listing.has_file(batch.path) or listing.pack_of(batch.path)]


def list_batches(
    workspace: Layout, source: str, on_error: Callable[[str], None], *, side_readings: bool = False
) -> list[Batch]:
    """A source's readable batches in the order of parsing. One bad file does not hide the others."""
    batches: dict[int, Batch] = {}
    void = void_runs(workspace, source)
    listing = FolderNames()
    for path in batch_paths(workspace, source):
        try:
            info = _read_info(path, listing.pack_of(path))
        except Error as error:
            on_error(str(error))
        else:
            if side_readings or not info.side_reading:
                batches.setdefault(info.id, Batch(path, info, listing.has_file(path, _ACCEPTED), info.run.id in void))
    return sorted(batches.values(), key=parse_order)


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
    """The path of a batch that never has a file of its own, and so has its id in place of a hash."""
    return _month_folder(workspace, info) / f"{_start_of_name(info)}-{info.id:016x}.parquet"


def _start_of_name(info: BatchInfo) -> str:
    version = re.sub(r"\W", "_", info.extractor.version)
    return f"{file_stamp(info.run.started_at or info.parsed_at)}-{version}"


def _month_folder(workspace: Layout, info: BatchInfo) -> Path:
    return workspace.rows(info.source) / f"{info.run.started_at or info.parsed_at:%Y-%m}"


def check_intact(batch: Batch) -> None:
    """Raise an error, with its remedy, if the batch's rows are not as they were written."""
    _check_hash(batch.path)


def _check_hash(path: Path) -> None:
    pack = pack_of(path)
    if pack:
        pack.check_intact()
    elif belies_its_name(path):
        raise Error(f"{path} is damaged: its content does not match the hash in its name. {REMEDY}")


def read_sound_batch(path: Path) -> Batch:
    """The batch, or an error if any of it is damaged."""
    if not is_pack(path):
        _check_hash(path)
    batch = read_batch(path)
    holder = file_of(path)
    if not has_hashed_name(holder):
        # A file that a person renamed has lost the hash in its name, and this is the check that is left.
        try:
            with pq.ParquetFile(holder) as file:
                deque(file.iter_batches(), maxlen=0)
        except (OSError, pa.ArrowException) as error:
            raise Error(f"{holder} is damaged ({str(error).strip()}). {REMEDY}") from None
    return batch


def file_of(path: Path) -> Path:
    """The file that holds the batch of that path, for a message that a person must act on."""
    pack = pack_of(path)
    return pack.path if pack else path


def may_lie_in(batch: Batch, damaged: Collection[Path]) -> bool:
    """Whether one of these files has the batch, or is a pack beside it that is too damaged to say."""
    if batch.exists():
        return file_of(batch.path) in damaged
    return any(is_pack(file) and file.parent == batch.path.parent for file in damaged)


def bring_in(workspace: Layout, path: Path) -> Batch:
    """The batch at `path`, copied into `rows/` if it lies elsewhere."""
    batch = read_batch(path)
    folder = workspace.rows(batch.info.source)
    if path.resolve().is_relative_to(folder.resolve()):
        return Batch(folder / path.resolve().relative_to(folder.resolve()), batch.info, batch.accepted)
    _check_hash(path)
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
    """The file whose presence says that a person accepted the batch at `path`."""
    return path.with_name(f"{path.name}{_ACCEPTED}")


def accept(path: Path) -> None:
    """Lift the guards for a batch. The marker is a file, so that a rebuilt store honours it too."""
    if not acceptance_marker(path).exists():
        with atomic(acceptance_marker(path), replace=True) as draft:
            draft.write_text("The guards are lifted for this batch. Delete this file to put them back.\n")


def accept_command(source: str) -> str:
    """The command that accepts what is held now, as a remedy quotes it."""
    return f"`scrape-cli ingest --accept --source {source}`"
