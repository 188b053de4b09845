"""A `RUN.open` whose run has been finished already, as a backup taken during the crawl brings back."""

import hashlib
from contextlib import closing
from itertools import chain
from pathlib import Path

from scrapeledger.archive import format
from scrapeledger.archive.names import STUB_SUFFIX, finished_name
from scrapeledger.archive.pack import Packer
from scrapeledger.archive.pruned import pruned_files
from scrapeledger.archive.record import END, Record, build_head, format_date, new_id
from scrapeledger.archive.walk import Walk
from scrapeledger.workspace.files import atomic, sync
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.times import now


def is_stale(workspace: Workspace, path: Path) -> bool:
    """Whether the finished file of this `.open` one is here, in cold storage or pruned. Its name is then taken."""
    finished = finished_name(path)
    stub = finished.with_name(finished.name + STUB_SUFFIX)
    return finished.exists() or stub.exists() or workspace.relative(finished) in pruned_files(workspace)


def surplus(path: Path) -> list[Record]:
    """The sound records of a stale file that the finished file beside it lacks, or holds only damaged."""
    held = {record.id for record in _crawled(finished_name(path))}
    return [record for record in _crawled(path) if record.id not in held]


def retire(path: Path) -> None:
    """Remove a stale file that has the finished one beside it. Its surplus first becomes a new run's `.open` file."""
    if records := surplus(path):
        old_id, _, suffixes = path.name.partition(".")
        run_id = _rescue_id(old_id, records)
        rescue = path.with_name(f"{run_id}.{suffixes}")
        if not (rescue.exists() or finished_name(rescue).exists()):
            with atomic(rescue) as draft:
                _copy(path, records, draft, run_id)
    path.unlink()
    sync(path.parent)


def _crawled(path: Path) -> list[Record]:
    """Without the records that describe the file itself."""
    with path.open("rb") as file:
        records = [found for found in Walk(file, path.name).scan() if isinstance(found, Record)]
    for record in records[:1]:
        format.run_id_of(record, str(path))  # Refuses a newer format.
    own_parts = (format.INDEX, format.CLOSING)
    return [record for record in records if record.type != "warcinfo" and format.part_of(record) not in own_parts]


def _rescue_id(old_id: str, records: list[Record]) -> str:
    """The same start time. The rest follows from the records, so that a second try after a crash finds the first."""
    digest = hashlib.sha256("".join(record.id for record in records).encode()).digest()
    step = 1 + int.from_bytes(digest) % 0xFFFF
    return f"{old_id[:-4]}{(int(old_id[-4:], 16) + step) % 0x10000:04x}"


def _copy(path: Path, records: list[Record], draft: Path, run_id: str) -> None:
    fields = {
        "WARC-Type": "warcinfo",
        "WARC-Record-ID": new_id(),
        "WARC-Date": format_date(records[0].date or now()),
        "Content-Type": "application/warc-fields",
        format.VERSION_FIELD: str(format.VERSION),
        format.RUN_FIELD: run_id,
    }
    info = f"description: the pages of {path.name} that its finished file lacks\r\n".encode()
    opening = build_head(fields, len(info)) + info + END
    with path.open("rb") as file:
        source = Walk(file, path.name).bytes
        with closing(Packer(draft, source.packing)) as packer:
            packer.append([opening], len(opening))
            for record in records:
                source.seek(record.offset)
                source.advance()
                size = len(record.head) + record.length
                packer.append(chain(source.chunks(size), [END]), size + len(END))
