"""Source files: their tables as types, and reading one. A mistake is refused by file and key."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from zoneinfo import available_timezones

import msgspec
from msgspec import Meta, Struct, field

from scrapeledger.config.schema import BUILT_IN, Schema, built_in_file, find_schema, load_schema
from scrapeledger.config.toml import convert, mistake, read_toml
from scrapeledger.errors import UsageError, suggest
from scrapeledger.workspace.layout import Layout

SOURCE_NAME = re.compile(r"\w[\w.-]*")

_EXTRACT_RULES = ("items", "card", "total", "gone", "empty", "blocked")
_Positive = Annotated[int, Meta(ge=1)]
_Seconds = Annotated[float, Meta(gt=0, le=86400)]


class Rule(Struct, frozen=True, omit_defaults=True):
    """Where a value is read from, and what is then done to it."""

    name: str | None = None
    css: str | None = None
    xpath: str | None = None
    attr: str | None = None
    json: str | None = None
    after: str | None = None
    header: str | None = None
    product: str | None = None
    url: bool = False
    value: Any = None
    scope: Literal["item", "parent", "page", "card"] = field(name="from", default="item")
    during: "Rule | None" = None
    regex: str | None = None
    unescape: bool = False
    exists: bool = False
    map: dict[str, Any] | None = None
    scale: float | None = None
    format: str | None = None
    all: bool = False
    each: "Rule | None" = None

    @property
    def selector(self) -> str | None:
        """Its `css` or its `xpath`, for a rule that searches markup."""
        return self.css or self.xpath


Rules = tuple[Rule, ...]
"""The rules under one key, in the order in which they are written."""


class Paging(Struct, frozen=True):
    """`fetch.pages`: a page number or cursor, sent as a URL parameter or in the POST body."""

    param: str | None = None
    body: str | None = None
    json: str | None = None
    header: str | None = None
    start: int = field(name="from", default=1)
    step: _Positive = 1
    ends_with: Literal["repeat"] | Annotated[int, Meta(ge=400, le=599)] | None = None
    """What the site returns after a list's last page, if that could be mistaken for an error."""


class Rendering(Struct, frozen=True):
    """`fetch.render`: pages are loaded in a browser."""

    wait_for: str | None = None


class SetupStep(Struct, frozen=True):
    """One `[[fetch.setup]]` table: a request that is made before the crawl."""

    url: str
    form: dict[str, Any] | None = None
    body: dict[str, Any] | None = None
    submit: str | None = None
    headers: dict[str, str] = {}
    check: Rules = ()
    keep: dict[str, Rules] = {}


class FetchSettings(Struct, frozen=True):
    """The `[fetch]` table: what to crawl, and how politely. docs/fetching.md describes each key."""

    urls: tuple[str, ...] = ()
    urls_file: str | None = None
    site: str | None = None
    sitemaps: tuple[str, ...] = ()
    follow: Rules = ()
    links: Rules = ()
    walk: bool = False
    pages: Paging | None = None
    body: dict[str, Any] | None = None
    form: dict[str, Any] | None = None
    setup: tuple[SetupStep, ...] = ()
    hosts: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    strip_params: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    user_agent: str | None = None
    proxy: str | None = None
    delay: Annotated[float, Meta(ge=0, le=86400)] = 1.0
    concurrency: Annotated[int, Meta(ge=1, le=1000)] = 4
    timeout: _Seconds = 60.0
    retries: Annotated[int, Meta(ge=0, le=100)] = 2
    max_pages: _Positive | None = None
    conditional: bool = False
    compression: Literal["zstd", "gzip"] = "zstd"
    render: Rendering | None = None


class ExtractSettings(Struct, frozen=True, omit_defaults=True):
    """The `[extract]` table: how pages become rows. docs/extracting.md describes each key.

    It is hashed into the version, without the keys that have their defaults.
    """

    match: str | None = None
    items: Rules = ()
    card: Rules = ()
    total: Rules = ()
    locale: str | None = None
    timezone: str | None = None
    encoding: str | None = None
    required: tuple[str, ...] = ()
    expect: dict[str, Any] = {}
    gone: Rules = ()
    empty: Rules = ()
    blocked: Rules = ()
    python: str | None = None
    reader: Literal["product"] | None = None
    fields: dict[str, Rules] = {}

    @property
    def uses_reader(self) -> bool:
        """Whether the product reader fills the fields that have no rule."""
        return bool(self.reader) or not (self.python or "source_id" in self.fields)

    @property
    def card_fields(self) -> list[str]:
        """The fields that have a rule with `from = "card"`."""
        return [name for name, rules in self.fields.items() if any(rule.scope == "card" for rule in rules)]


class Limits(Struct, frozen=True):
    """The `[limits]` table. A page past one of these fails alone."""

    body_mb: _Positive = 128
    sitemap_mb: _Positive = 64
    redirects: Annotated[int, Meta(ge=0)] = 20
    wait_seconds: _Seconds = 600.0
    page_seconds: _Seconds = 30.0
    nesting: _Positive = 5000
    memory_mb: _Positive = 2048

    @property
    def body_bytes(self) -> int:
        return self.body_mb * 10**6


Grace = float | Literal["never"]
"""How many days an item may be missing before it is delisted."""

_Table = TypeVar("_Table", FetchSettings, SetupStep, ExtractSettings)


@dataclass(frozen=True)
class Source:
    """A source file, read and checked, with its schema. `fetch` is None if its archives come from elsewhere."""

    name: str
    path: Path
    schema: Schema
    schema_path: Path
    delist_after_days: Grace | None
    """None means the default, which `grace` gives."""
    whole_crawls: bool
    fetch: FetchSettings | None
    extract: ExtractSettings
    limits: Limits

    def grace(self, *, is_news_feed: bool = False) -> Grace:
        """`delist_after_days`, or its default. A news feed shows only its newest posts, so it delists none."""
        if self.delist_after_days is not None:
            return self.delist_after_days
        return "never" if is_news_feed else 3.0

    def mistake(self, key: str, problem: str) -> UsageError:
        """The error for a problem under `key` in this file."""
        return mistake(self.path, key, problem)


class _SourceFile(Struct):
    schema: str = BUILT_IN
    delist_after_days: Annotated[float, Meta(ge=0, le=36500)] | Literal["never"] | None = None
    whole_crawls: bool = False
    watchlist: str | None = None
    fetch: dict[str, Any] | None = None
    extract: dict[str, Any] = {}
    limits: dict[str, Any] = {}


def load_source(workspace: Layout, name: str, *, fetch_only: bool = False) -> Source:
    """Read and check a source file.

    `fetch_only` passes over the schema and the fields, so that a mistake there need not cost a day's pages.
    """
    path = workspace.source_file(name)
    if not SOURCE_NAME.fullmatch(name) or not path.is_file():
        known = workspace.source_names()
        advice = suggest(name, known) if known else "Start one with `scrape-cli init`, or name the workspace with -C."
        raise UsageError(f"There is no source {name!r} in {path.parent}. {advice}")
    file = convert(read_toml(path), _SourceFile, path)
    if fetch_only:
        file.extract = {key: file.extract[key] for key in ("items", "empty") if key in file.extract}
    try:
        schema_path = built_in_file() if fetch_only else find_schema(workspace, file.schema)
    except UsageError as error:
        raise mistake(path, "schema", str(error)) from None
    schema = load_schema(schema_path)
    return Source(
        name=name,
        path=path,
        schema=schema,
        schema_path=schema_path,
        delist_after_days=file.delist_after_days,
        whole_crawls=file.whole_crawls,
        fetch=None if file.fetch is None else _fetch_settings(path, file.fetch),
        extract=_extract_settings(path, file.extract, schema),
        limits=convert(file.limits, Limits, path, "limits"),
    )


def _fetch_settings(path: Path, table: dict[str, Any]) -> FetchSettings:
    for key, kind in (("pages", Paging), ("render", Rendering)):
        if key in table:
            convert(table[key], kind, path, f"fetch.{key}")
    steps = table.get("setup", [])
    if not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
        raise mistake(path, "fetch.setup", "write each step under [[fetch.setup]], with two brackets")
    settings = msgspec.structs.replace(
        _with_rules(path, "fetch", table | {"setup": []}, FetchSettings, ("follow", "links")),
        setup=tuple(_setup_step(path, f"fetch.setup[{number}]", step) for number, step in enumerate(steps)),
    )
    _check_form(path, "fetch", settings)
    for pattern in settings.deny:
        _check_pattern(path, "fetch.deny", pattern)
    if settings.pages and (settings.pages.param is None) == (settings.pages.body is None):
        raise mistake(path, "fetch.pages", "give either `param` (in the URL) or `body` (in the POST body)")
    if settings.pages and settings.pages.json and settings.pages.header:
        raise mistake(path, "fetch.pages", "the cursor is read from either `json` or `header`. Remove one")
    if settings.pages and settings.pages.body and settings.body is None and settings.form is None:
        problem = "there is no fetch.body or fetch.form to page through. Add one, or use `param`"
        raise mistake(path, "fetch.pages.body", problem)
    return settings


def _setup_step(path: Path, key: str, table: dict[str, Any]) -> SetupStep:
    keep = table.get("keep", {})
    if not isinstance(keep, dict) or not all(re.fullmatch(r"\w+", name, re.ASCII) for name in keep):
        problem = 'expected names of letters, digits and _ with their rules, as in { TOKEN = { json = "token" } }'
        raise mistake(path, f"{key}.keep", problem)
    step = msgspec.structs.replace(
        _with_rules(path, key, table | {"keep": {}}, SetupStep, ("check",)),
        keep={name: _rules(path, f"{key}.keep.{name}", rules) for name, rules in keep.items()},
    )
    _check_form(path, key, step)
    if step.submit is not None and step.body is not None:
        raise mistake(path, f"{key}.body", "`submit` sends a form. Put its fields in `form`")
    return step


def _check_form(path: Path, key: str, table: FetchSettings | SetupStep) -> None:
    if table.form is not None and table.body is not None:
        raise mistake(path, f"{key}.form", "a request sends either `form` or `body`, which is JSON. Remove one")
    for name, written in (table.form or {}).items():
        values = written if isinstance(written, list) else [written]
        if any(isinstance(value, dict | list) for value in values):
            problem = 'a form has no tables. Write each field\'s whole name in quotes, as in "user[email]" or "a.b"'
            raise mistake(path, f"{key}.form.{name}", problem)


def _extract_settings(path: Path, table: dict[str, Any], schema: Schema) -> ExtractSettings:
    fields = table.get("fields", {})
    if not isinstance(fields, dict):
        raise mistake(path, "extract.fields", "expected a table of field names and their rules")
    settings = msgspec.structs.replace(
        _with_rules(path, "extract", table | {"fields": {}}, ExtractSettings, _EXTRACT_RULES),
        fields={name: _rules(path, f"extract.fields.{name}", rules) for name, rules in fields.items()},
    )
    known = ["source_id", *schema.fields]
    for key, names in (("fields", settings.fields), ("required", settings.required), ("expect", settings.expect)):
        for name in names:
            if name not in known:
                problem = f"the schema {schema.name!r} has no field {name!r}. {suggest(name, known)}"
                raise mistake(path, f"extract.{key}.{name}", problem)
    if settings.fields and settings.python:
        raise mistake(path, "extract.python", "use either `python` or [extract.fields], not both")
    if settings.reader and settings.python:
        raise mistake(path, "extract.python", "use either `python` or `reader`, not both")
    could_be_read = "price_cents" in schema.fields and not any(rule.json for rule in settings.items)
    if settings.fields and "source_id" not in settings.fields and not (settings.reader or could_be_read):
        raise mistake(path, "extract.fields", "add a rule for source_id, the item's key")
    if settings.card_fields and not settings.card:
        problem = 'reads from a card. Say what the cards are in [extract], as in card = { css = "li.job" }'
        raise mistake(path, f"extract.fields.{settings.card_fields[0]}", problem)
    if settings.card and not (settings.fields or settings.python):
        raise mistake(path, "extract.card", 'needs [extract.fields] with `from = "card"`, or `python`, to read it')
    _check_pattern(path, "extract.match", settings.match)
    if settings.timezone is not None:
        _check_timezone(path, settings.timezone)
    return settings


def _with_rules(path: Path, key: str, table: dict[str, Any], kind: type[_Table], rule_keys: tuple[str, ...]) -> _Table:
    """Convert a table to a `kind`. Its rules are read separately, since each key may hold one or a list."""
    rules = {name: _rules(path, f"{key}.{name}", table[name]) for name in rule_keys if name in table}
    rest = {name: value for name, value in table.items() if name not in rules}
    return msgspec.structs.replace(convert(rest, kind, path, key), **rules)


def _rules(path: Path, key: str, written: object) -> Rules:
    """One rule or a list of them."""
    if written == []:
        raise mistake(path, key, "the list of rules is empty. Add one, or remove the key")
    if isinstance(written, list):
        return tuple(_rule(path, f"{key}[{number}]", table) for number, table in enumerate(written))
    return (_rule(path, key, written),)


def _rule(path: Path, key: str, table: object) -> Rule:
    if not isinstance(table, dict):
        raise mistake(path, key, 'a rule is a table, such as { css = ".price" } or { json = "price" }')
    for inner in ("each", "during"):
        if inner in table:
            _rule(path, f"{key}.{inner}", table[inner])
    rule = convert(table, Rule, path, key)
    if rule.css and rule.xpath:
        raise mistake(path, key, "a rule has either `css` or `xpath`. For a fallback, write a list of two rules")
    origins = [
        bool(rule.selector or rule.json),
        bool(rule.header),
        bool(rule.product),
        rule.url,
        rule.value is not None,
    ]
    if sum(origins) != 1:
        places = "css or xpath, json (or both), header, product, url and value"
        raise mistake(path, key, f"a rule reads from exactly one of {places}")
    if rule.attr and not rule.selector:
        raise mistake(path, f"{key}.attr", "needs `css` or `xpath`, to say which element has the attribute")
    if rule.after and not rule.json:
        raise mistake(path, f"{key}.after", "needs `json`, to say what to read from the value that starts there")
    if rule.each and not key.startswith(("extract.items", "extract.card")):
        raise mistake(path, f"{key}.each", "only `items` and `card` nest. Remove it")
    if (rule.during or rule.unescape) and not key.startswith("extract.fields."):
        raise mistake(path, key, "only a field's rule can have `during` or `unescape`. Remove it")
    if rule.scope == "card" and not key.startswith("extract.fields."):
        raise mistake(path, f"{key}.from", "only a field's rule can read from a card. Remove it")
    if rule.scope == "card" and (rule.header or rule.product):
        raise mistake(path, f"{key}.from", "a card has no `header` or `product`. Use `css` or `json`")
    _check_pattern(path, f"{key}.regex", rule.regex)
    return rule


def _check_timezone(path: Path, name: str) -> None:
    known = _zone_names()
    if name not in known:
        city = name.rpartition("/")[2].replace(" ", "_").casefold()
        same_city = [zone for zone in known if zone.rpartition("/")[2].casefold() == city]
        close = same_city or get_close_matches(name, known, cutoff=0.75)
        advice = f"Did you mean {' or '.join(map(repr, close))}?" if close else "Name one such as 'Europe/Berlin'."
        raise mistake(path, "extract.timezone", f"{name!r} is not an IANA time zone. {advice}")


@cache
def _zone_names() -> list[str]:
    # Some systems list "localtime", with which the rows would depend on the machine.
    return sorted(available_timezones() - {"localtime"})


def _check_pattern(path: Path, key: str, pattern: str | None) -> None:
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise mistake(path, key, f"{pattern!r} is not a regular expression: {error}") from None
