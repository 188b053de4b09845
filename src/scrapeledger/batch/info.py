"""`Batch` and its metadata: every setting that `ingest` needs, and where the rows came from."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.json import decode, encode
from msgspec.structs import replace

from scrapeledger.batch.container import fails_checksum
from scrapeledger.batch.packs import file_of
from scrapeledger.config.schema import CURRENCY, TITLES, Schema
from scrapeledger.config.source import Grace, Limits
from scrapeledger.results import Cause

FORMAT = 3
"""Formats 1, 2 and 3 are those of releases 0.1.0, 0.2.0 and 0.3.0.

Raise it for any new rule of the store, give that rule a flag in `FormatRules`, and update `docs/formats.md`.
"""

Origin = Literal["fetch", "archive", "git", "import"]
"""Our own crawl, another tool's archive, a version of a file in git, or old snapshots with no capture."""


class FormatRules:
    """Flags for which of the store's rules apply to batches of one format. Each is explained where it is used.

    Rebuilding a store from old batches must give the same history as before. So a batch follows the rules of the
    release that wrote it, and `reparse` brings an old run under today's rules.
    """

    def __init__(self, format: int) -> None:
        since_2, since_3 = format >= 2, format >= 3
        self.has_linked_from = since_2  # Its rows have that column.
        self.full_field_guard = since_2  # It also checks booleans and smaller shares, and its holds last.
        self.skips_block_pages = since_2
        self.keeps_list_prices = since_2  # A list price stays while the price beside it is unreadable.
        self.gone_is_sure = since_2  # A page that was gone settles the cause of its item's delisting.
        self.reports_new_versions = since_2  # `status` says when a new version read the same pages differently.
        self.checks_identity = since_3  # Items are matched by page, barcode and title, as well as by key.
        self.normalises_text = since_3  # Its text has no hidden characters, and one kind of space.
        self.keeps_currency = since_3  # The currency stays while the price is unreadable.
        self.holds_jumps = since_3
        self.reads_currency_signs = since_3
        self.rounds_grace = since_3
        self.names_all_originals = since_3  # Its run's `needs` has the file with the original of robots.txt too.


class RunInfo(Struct, frozen=True, kw_only=True):
    """The run that a batch was read from."""

    id: str
    origin: Origin
    file: str
    """The archive or imported file, as `Layout.relative` gives it."""
    file_signature: str = ""
    """Size and time of the file, so that a parsed archive need not be hashed again."""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    """The last fetch time. Both times are None if nothing in the run has a usable date."""
    complete: bool = False
    problem: str | None = None
    """Why a run that should have been complete is not."""
    cause: Cause | None = None
    """The kind of that problem. Formats 1 and 2 do not say."""
    needs: tuple[str, ...] = ()
    """The other archives that hold bodies for its revisits."""
    pages: int | None = None
    """How many were read. Formats 1 and 2 do not say."""
    damaged: int = 0
    """Places in the archive that could not be read."""
    replaced_by: str | None = None
    """For an imported file, the later file that replaced the rows which this batch lacks."""
    scope: str | None = None
    """A hash of the settings that say which pages and items are wanted. None where they are not known."""
    deny: tuple[str, ...] = ()
    match: str | None = None
    """The two of those settings that can leave out an item page which a list still links to."""
    rowless_lists: tuple[str, ...] = ()
    """List pages that were read but that no row names: they were empty, or other pages linked to their items first."""
    lost_link: tuple[str, str] | None = None
    """The first list page that was reached only from memory, and the page that used to link to it."""
    lost_pages: int = 0
    """How many pages were reached in that way."""
    from_git: dict[str, str] | None = None
    """For a version of a file in git: its `repository`, `path` and `commit`."""
    imported_at: datetime | None = None
    """When the `import` that saved that version began."""

    @property
    def steps(self) -> str:
        """The part of `scope` for the steps before the crawl. Empty if there were none."""
        return "".join((self.scope or "").split(".")[1:2])

    @property
    def sifting(self) -> str:
        """The part of `scope` for the settings that can change what one list page leads to. Empty if not known."""
        return "".join((self.scope or "").split(".")[2:])

    @property
    def archives(self) -> tuple[str, ...]:
        """All that must be kept for the run to be parsed again."""
        return self.file, *self.needs


class ExtractorInfo(Struct, frozen=True, kw_only=True):
    """A record of the code, for people to compare. None of it is ever executed."""

    version: str
    git_commit: str | None = None
    extract: dict[str, Any] = {}
    python_files: dict[str, str] = {}
    libraries: dict[str, str] = {}
    fixed_fields: tuple[str, ...] | None = None
    """Fields that a constant, the URL or a card can fill, whatever the page says. None if there are no rules."""


class Counts(Struct, frozen=True, kw_only=True):
    """A batch's rows, by outcome."""

    items: int = 0
    gone: int = 0
    failed: int = 0
    itemless: int = field(default=0, name="bare")
    moved: int = 0
    filled: dict[str, int] = {}
    """For each field, the items that have a value."""

    @property
    def attempted(self) -> int:
        """The rows that were meant to be items."""
        return self.items + self.gone + self.failed

    @property
    def rows(self) -> int:
        return self.attempted + self.itemless + self.moved


class BatchInfo(Struct, frozen=True, kw_only=True):
    """The JSON in a batch's Parquet metadata."""

    format: int = FORMAT
    id: int
    source: str
    run: RunInfo
    extractor: ExtractorInfo
    parsed_at: datetime
    schema: Schema
    omitted: tuple[str, ...] = ()
    """Fields that an imported file lacks. They are outside the batch's schema."""
    delist_after_days: Grace
    limits: Limits | None = None
    """What its pages were read under, if that is known."""
    worth_retrying: bool = False
    """A page failed for a reason that may be temporary: a dead worker, a future date, or an unavailable body."""
    counts: Counts = Counts()
    has_other_readings: bool = False
    comparison_only: bool = field(default=False, name="side_reading")
    """It was parsed only to compare its run with an adjacent run of another version, and never counts."""
    compared_among: int | None = None
    """A fingerprint of the source's other batches, if no comparison among them was missing when it was parsed."""

    @property
    def rules(self) -> FormatRules:
        return FormatRules(self.format)

    @property
    def fields_read(self) -> list[str]:
        """The schema's fields that this batch has a reading of."""
        return [name for name in self.schema.fields if name not in self.omitted]

    @property
    def title_fields(self) -> list[str]:
        """The field that names an item. If the schema does not show which that is, any text from the page may be."""
        texts = [name for name in self.fields_read if self.schema.fields[name].type == "text"]
        for name in TITLES:
            if name in texts:
                return [name]
        return [name for name in texts if name not in (CURRENCY, *(self.extractor.fixed_fields or ()))]


def shared(info: BatchInfo) -> BatchInfo:
    """A copy that shares its schema and extractor objects with equal batches, to save memory on long histories."""
    schema, extractor = (_one_copy(encode(part), type(part)) for part in (info.schema, info.extractor))
    return replace(info, schema=schema, extractor=extractor)


@lru_cache(maxsize=256)
def _one_copy(text: bytes, kind: type) -> Any:
    return decode(text, type=kind)


@dataclass(frozen=True, slots=True)
class Batch:
    """The rows that one version read from one run. `batch.rows` reads them."""

    path: Path
    """Its file. After packing there is no such file, but the path still identifies the batch."""
    info: BatchInfo
    accepted: bool = False
    """The user turned off the safety checks for it."""
    void: bool = False
    """The user set its run aside."""

    @property
    def version(self) -> str:
        return self.info.extractor.version

    @property
    def table(self) -> str:
        return self.info.schema.table

    @property
    def run(self) -> RunInfo:
        return self.info.run

    def exists(self) -> bool:
        """Whether its rows are still on disk, neither pruned nor lost."""
        return file_of(self.path).exists()

    def is_sound(self) -> bool:
        """Whether its rows exist, and are as they were written. This reads the whole file, once."""
        file = file_of(self.path)
        return file.exists() and not fails_checksum(file)
