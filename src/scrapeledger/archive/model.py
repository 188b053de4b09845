"""What an archive holds, whichever tool wrote it, and the errors of reading one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, BinaryIO, NamedTuple

from msgspec import Struct, json
from msgspec.structs import replace

from scrapeledger.errors import Error

Headers = list[tuple[str, str]]

GONE_STATUSES = (404, 410)
ASK_LATER_STATUSES = frozenset({408, 429, *range(500, 600)})


def header(headers: Headers, name: str) -> str | None:
    """The last value of the header whose lower-case name is `name`."""
    return next((value for key, value in reversed(headers) if key.lower() == name), None)


class Role(StrEnum):
    """Why the crawl asked for a page."""

    ITEM = "item"
    LIST = "list"
    """A list page that is meant to give items."""
    LINKS = "links"
    """A list page that gives links only."""
    SITEMAP = "sitemap"
    ROBOTS = "robots"
    OTHER = "other"
    """A page that a crawl of the whole site passed through and that is not a product. It gives no rows."""


class Pointer(NamedTuple):
    """Where a record starts. `file` is as `Workspace.relative` gives it, and `ARCHIVE#MEMBER` inside a WACZ."""

    file: str
    offset: int


def pointers_in(row: Mapping[str, Any]) -> tuple[Pointer, Pointer | None]:
    """The pointers in a row's origin columns: to its capture, and for a revisit also to its body."""
    at = Pointer(row["capture_file"], row["capture_offset"])
    if not row["body_file"]:
        return at, None
    return at, Pointer(row["body_file"], row["body_offset"] or 0)


class Route(Struct, frozen=True, omit_defaults=True, gc=False):
    """How a crawl reached a page, and what it learned about the page's links."""

    linked_from: str | None = None
    """For an item page, the requested URL of the list page whose link led here."""
    recheck: bool = False
    """No link led here in this crawl. It was fetched because an earlier crawl had it."""
    moved: bool = False
    """It redirected and every hop was permanent, or it has a `former_url`."""
    former_url: str | None = None
    """For an item page, the other spelling of its URL that the last crawl had."""
    menu_only: bool = False
    """A list page that is meant to give links to item pages, and gave none."""
    led_back: bool = False
    """A list page that redirected to another one, which the crawl had read."""
    lost_from: str | None = None
    """For a list page that still gives items and was reached only from memory, the page that used to link to it."""
    repeated: bool = False
    """The page is both a list page and an item page. This is a copy of the capture that it has as the other."""
    vouched: bool = False
    """A card that links here shows the page's title and price, which confirms that it is a product page."""


NO_ROUTE = Route()


class Card(NamedTuple):
    """The part of a list page that shows one item."""

    list_url: str
    media_type: str
    text: str
    path: str = ""
    """For HTML, the selector of the card's own element in `text`."""
    pickled: bytes | None = None
    """For JSON and CSV, the value."""
    digest: bytes = b""
    on: "Capture | None" = None
    """The list page's capture."""


class PageCards(NamedTuple):
    """The cards in the same run that link to a page."""

    found: tuple[Card, ...] = ()
    some_lost: bool = False
    """A list page failed, so there may have been others."""
    may_be_list: bool = False
    """The page is in another tool's archive, contains cards itself, and no card links to it."""


NO_CARDS = PageCards()


GIT_SCHEME = "git:"
"""Starts the URL of a capture that is a version of a file in git. The file's path follows."""


class GitOrigin(Struct, frozen=True):
    """Where in git a capture came from."""

    repository: str
    path: str
    commit: str


class Capture(NamedTuple):
    """The final response for one page after retries and redirects, or the failure to get one. It has no body."""

    capture_id: str
    """The WARC-Record-ID, without its angle brackets."""
    at: Pointer
    requested_url: str
    url: str
    fetched_at: datetime | None
    """None if the date is unreadable."""
    status: int | None
    """None without a response. A revisit of a 304 has the status of its original."""
    content_type: str | None = None
    payload_digest: str | None = None
    body_at: Pointer | None = None
    """For a revisit, the record that holds the body."""
    redirects: tuple[str, ...] = ()
    """The URLs that redirected, from `requested_url` on."""
    role: Role | None = None
    """None in another tool's archive."""
    gave_links: bool = False
    ends_count: bool = False
    """This response, such as a 404 or a repeated page, marks the end of a `pages` count and is not a failure."""
    failure: str | None = None
    """Why there is no whole response: a timeout, robots.txt, a cut body, damage."""
    route: Route = NO_ROUTE
    cards: PageCards = NO_CARDS
    """No archive records these. `parse` finds them."""


class Response(NamedTuple):
    """The status, headers and body that a capture holds."""

    status: int
    headers: Headers
    body: bytes
    """De-chunked and decompressed."""

    @property
    def content_type(self) -> str | None:
        return header(self.headers, "content-type")


@dataclass(kw_only=True)
class Exchange:
    """One request and its response, as `fetch` passes them on. Secrets are already removed."""

    url: str
    started_at: datetime
    request_head: bytes
    request_body: bytes = b""
    status: int | None = None
    """None without a response; `failure` says why."""
    reason: str = ""
    http_version: str = "HTTP/1.1"
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    body: BinaryIO | None = None
    """Seekable, de-chunked and decompressed."""
    ip: str | None = None
    failure: str | None = None
    truncated: str | None = None
    """The value for WARC-Truncated."""
    rendered_type: str = "text/html; charset=utf-8"
    rendered: bytes | None = None
    """The browser's document in UTF-8, which readers then get in place of the body."""


class PageNote(Struct, omit_defaults=True):
    """What we record about a capture beyond the standard WARC fields. The field names are stored in archives.

    The crawl fills in the fields up to `found`, and the archive the rest.
    """

    role: Role
    key: str
    """The page's identity from run to run."""
    requested_url: str
    redirects: tuple[str, ...] = ()
    gave_links: bool = False
    ends_count: bool = False
    route: Route = NO_ROUTE
    asked_with: str = ""
    """In a conditional crawl, a checksum of the request's headers, used when the response has `Vary`."""
    found: bytes = b""
    """What the crawl discovered here, for resuming. It is stored in a record of its own."""
    status: int | None = None
    content_type: str | None = None
    failure: str | None = None
    has_validators: bool = False
    body_at: tuple[str, int] | None = None
    """For a revisit: the name of a file in the same folder, and an offset in it."""
    is_delta: bool = False
    growth: int = 0
    """The bytes of this page's deltas since its original that a newer original would have saved."""

    def in_full(self) -> "PageNote":
        """The note of the full response that a revisit stands for."""
        return replace(self, body_at=None, is_delta=False, growth=0)

    def to_json(self) -> str:
        return json.encode(self).decode()

    @property
    def request_key(self) -> str:
        """The page's identity within a run: `key` without the checksum of any secret."""
        return self.key.partition(" ")[0]


@dataclass(frozen=True)
class Damage:
    """A place in an archive where the bytes are not what was written."""

    file: str
    offset: int
    problem: str

    def __str__(self) -> str:
        return f"{self.file} is damaged at byte {self.offset:,}: {self.problem}"


def loss_of(capture: Capture, problem: str) -> str:
    """The message for a capture whose body cannot be read."""
    return f"The capture in {capture.at.file} at byte {capture.at.offset:,} has lost its body: {problem.rstrip('.')}."


class Run(ABC):
    """What one crawl or one archive from another tool saw.

    Its times, `stopped` and `damage` are valid only after `captures` has been read to the end.
    """

    is_native: bool
    """Whether `fetch` or `import --git` wrote it."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.started_at: datetime | None = None
        self.ended_at: datetime | None = None
        """The last fetch time."""
        self.stopped: str | None = None
        """Why our crawl did not finish."""
        self.scope: str | None = None
        """For our crawl, a hash of the settings that select which pages to fetch."""
        self.deny: tuple[str, ...] = ()
        """For our crawl, its `fetch.deny`."""
        self.from_git: GitOrigin | None = None
        self.imported_at: datetime | None = None
        """For a version from git, when the `import` that saved it began."""
        self.damage: list[Damage] = []
        self.unparsed_needs: set[str] = set()
        """The files that hold bodies for responses which are never parsed, such as robots.txt."""
        self.raises_on_cold_outage = True
        """If an original may be in unreachable cold storage, True raises an error and False fails only that page."""

    @property
    @abstractmethod
    def id(self) -> str:
        """Ours is given at the start of the crawl; another tool's is a hash of the content."""

    @abstractmethod
    def captures(self, executor: Executor | None = None) -> Iterator[Capture]:
        """The pages, in file order. If finding them takes a scan, `executor` runs it in parallel."""

    def read_through(self) -> None:
        """Go through the captures, for a caller that wants only the run's times."""
        for _ in self.captures():
            pass

    @abstractmethod
    def needs(self) -> set[str]:
        """The other files that hold bodies for its revisits."""


class ColdStorageError(Error):
    """Cold storage cannot deliver an object right now. This does not mean that the object is damaged."""


class NotRestoredError(ColdStorageError):
    """The storage answers, but this object is in a class, such as Glacier, from which it must be restored first."""


class UnreadableCaptureError(Error):
    """One capture is damaged, truncated, over a limit, or in a file that is gone."""


class DamagedCaptureError(UnreadableCaptureError):
    """A capture's record is damaged or its file is gone, as opposed to a bad response or an exceeded limit."""


class BrokenError(Exception):
    """A record or body is incomplete or malformed. The text is a clause for the caller's own message."""


class TooLargeError(Exception):
    """A body is past the limit."""
