"""The tables of a source file, as types. `docs/sources.md` explains each key."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

Positive = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0, le=86400)]


class Rule(Struct, frozen=True, omit_defaults=True):
    """Where a value is read from, and what is then done to it."""

    name: str | None = None
    css: str | None = None
    attr: str | None = None
    json: str | None = None
    after: str | None = None
    product: str | None = None
    url: bool = False
    value: Any = None
    scope: Literal["item", "parent", "page"] = field(name="from", default="item")
    regex: str | None = None
    exists: bool = False
    map: dict[str, Any] | None = None
    scale: float | None = None
    format: str | None = None
    all: bool = False
    each: "Rule | None" = None


Rules = tuple[Rule, ...]


class Paging(Struct, frozen=True):
    param: str | None = None
    body: str | None = None
    json: str | None = None
    start: int = field(name="from", default=1)
    step: Positive = 1


class Rendering(Struct, frozen=True):
    wait_for: str | None = None


class FetchSettings(Struct, frozen=True):
    urls: tuple[str, ...] = ()
    urls_file: str | None = None
    sitemaps: tuple[str, ...] = ()
    follow: Rules = ()
    links: Rules = ()
    pages: Paging | None = None
    body: dict[str, Any] | None = None
    hosts: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    strip_params: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    user_agent: str | None = None
    proxy: str | None = None
    delay: Annotated[float, Meta(ge=0, le=86400)] = 1.0
    concurrency: Annotated[int, Meta(ge=1, le=1000)] = 4
    timeout: Seconds = 60.0
    retries: Annotated[int, Meta(ge=0, le=100)] = 2
    max_pages: Positive | None = None
    compression: Literal["zstd", "gzip"] = "zstd"
    render: Rendering | None = None


class ExtractSettings(Struct, frozen=True, omit_defaults=True):
    match: str | None = None
    items: Rules = ()
    locale: str | None = None
    required: tuple[str, ...] = ()
    expect: dict[str, Any] = {}
    gone: Rules = ()
    empty: Rules = ()
    blocked: Rules = ()
    python: str | None = None
    fields: dict[str, Rules] = {}


class Limits(Struct, frozen=True):
    """A page past one of these fails alone."""

    body_mb: Positive = 128
    sitemap_mb: Positive = 64
    redirects: Annotated[int, Meta(ge=0)] = 20
    wait_seconds: Seconds = 600.0
    page_seconds: Seconds = 30.0
    nesting: Positive = 5000
    memory_mb: Positive = 2048

    @property
    def body_bytes(self) -> int:
        return self.body_mb * 10**6
