"""`try` and `extract`, which show what a source reads from one page. Nothing is written."""

import json
import mimetypes
import re
import shlex
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from scrapeledger.archive.model import NO_CARDS, Capture, PageCards, Role
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.runs import find_runs, open_run
from scrapeledger.archive.storage import is_archive_name
from scrapeledger.batch.columns import FAILED, GONE, ITEM
from scrapeledger.config.schema import Schema
from scrapeledger.config.source import Limits, Source
from scrapeledger.errors import Error, UsageError
from scrapeledger.extract.card_join import cards_linking_to
from scrapeledger.extract.extractor import Extractor, load_extractor
from scrapeledger.extract.rows import SOURCE_ID, PageReading, Row, failed_page
from scrapeledger.extract.stage import cards_of
from scrapeledger.page.page import Page
from scrapeledger.results import Finding
from scrapeledger.showing import counted, show_time
from scrapeledger.workers.cluster import open_executor
from scrapeledger.workers.pool import WorkerDiedError
from scrapeledger.workers.process import time_limit
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_URL = re.compile(r"https?://|\$\{", re.IGNORECASE)


@dataclass(frozen=True)
class TrialField:
    """What the extractor read for one field of one row."""

    value: Any
    """As a batch holds it: money in minor units, JSON as its text. None if it is absent or unreadable."""
    raw: str | None
    """The text behind a number, a time or an unreadable value."""
    branch: str | None
    error: str | None
    """Why it is unreadable."""


@dataclass(frozen=True)
class TrialRow:
    """One row of a page. Its `outcome` is `item`, or else `gone` or `failed`, with a `reason`."""

    outcome: str
    reason: str | None
    fields: dict[str, TrialField]
    """`source_id`, and each field of the schema."""

    @classmethod
    def of(cls, row: Row, schema: Schema) -> "TrialRow":
        fields = {
            name: TrialField(row.values.get(name), row.raw.get(name), row.branches.get(name), row.errors.get(name))
            for name in (SOURCE_ID, *schema.fields)
        }
        return cls(row.outcome, row.reason, fields)


@dataclass(frozen=True)
class Trial:
    """What an extractor read from one page. `try --json` prints all but the last two attributes."""

    url: str
    status: int
    origin: str
    """Where the page came from, for a person."""
    extractor_version: str
    verdict: str
    """`items`, `gone`, `empty` or `failed`, or `links` for a page that only leads to others."""
    reason: str | None
    rows: list[TrialRow]
    links: dict[str, list[str]]
    """The URLs that it leads to, by the key of [fetch] that finds them."""
    schema: Schema = field(repr=False)
    expected_fields: frozenset[str] = field(repr=False)
    """The fields that have a rule or are required, and whose absence is therefore worth showing."""


def is_url(text: str) -> bool:
    """Whether a target is a URL, which may start with a variable, and not a file."""
    return bool(_URL.match(text))


def try_page(
    workspace: Layout,
    source: Source,
    target: str | Path | None,
    reporter: Reporter,
    *,
    url: str | None = None,
    fetched_at: datetime | None = None,
    headers: Mapping[str, str] | None = None,
) -> Trial:
    """Read one page. `target` is a URL to fetch, a file, or None for a recent capture.

    `fetched_at` is when a saved page was saved. With `headers` the page is fetched, by default the start URL.
    """
    extractor = load_extractor(workspace, source)
    if not headers:
        found = _find_page(workspace, source, target, url, fetched_at)
    elif isinstance(target, Path):
        raise UsageError("Headers are for a page that is fetched. Give a URL, or leave out --header.")
    else:
        from scrapeledger.fetch.crawl import with_headers

        found = _fetched(with_headers(source, headers, target or url), target or url)
    # In a worker, as in `parse`, so that the same limits end an extractor that hangs.
    with open_executor(source.limits) as executor:
        try:
            cards = _kept_cards(workspace, extractor, found, executor, reporter)
            reading, links = executor.submit(_read, extractor, found.page, found.role, cards).result()
        except WorkerDiedError as death:
            reading, links = failed_page(Role.ITEM, death.reason), {}
    verdict, reason = _verdict(reading, links)
    trial = Trial(
        url=found.page.url,
        status=found.page.status,
        origin=found.origin,
        extractor_version=extractor.version,
        verdict=verdict,
        reason=reason,
        rows=[TrialRow.of(row, source.schema) for row in reading.rows],
        links=links,
        schema=source.schema,
        expected_fields=frozenset({*source.extract.fields, *source.extract.required}),
    )
    _report(trial, source, reporter)
    return trial


def extract_rows(
    workspace: Layout,
    source: Source,
    body: bytes | str,
    url: str,
    status: int,
    headers: Mapping[str, str],
    fetched_at: datetime | None,
    card: bytes | str | None,
) -> list[dict[str, Any]]:
    """One saved page's rows as dicts, read in this process."""
    extractor = load_extractor(workspace, source)
    page = Page(url or "file:///", status, list(headers.items()), _as_bytes(body), fetched_at)
    cards = NO_CARDS if card is None else _given_cards(extractor, page, _as_bytes(card))
    reading, _ = _read(extractor, page, None, cards)
    rows = []
    for row in reading.rows:
        values = {name: row.values.get(name) for name in (SOURCE_ID, *source.schema.fields)}
        for name, spec in source.schema.fields.items():
            if spec.type == "json" and name in row.values:
                values[name] = json.loads(row.values[name], parse_float=Decimal)
        rows.append({"outcome": row.outcome, **values, "errors": row.errors})
    return rows


def _as_bytes(body: bytes | str) -> bytes:
    """Text is encoded with a BOM, which outranks any charset that the page or its headers name."""
    return body.removeprefix("\ufeff").encode("utf-8-sig") if isinstance(body, str) else body


def _given_cards(extractor: Extractor, page: Page, list_page: bytes) -> PageCards:
    """The only card in `list_page`, or else those that link to `page`."""
    cut = extractor.judge.cards_on(Page(page.url, 200, [], list_page))
    if not cut:
        raise UsageError("extract.card finds no card in `card`. Give a saved list page, or the part that has the card.")
    if len(cut) == 1:
        return PageCards((cut[0].card,))
    return cards_linking_to(extractor.source, page.url, cut)


def _kept_cards(
    workspace: Layout, extractor: Extractor, found: "_FoundPage", executor: Executor, reporter: Reporter
) -> PageCards:
    """The page's cards from its own run, or from the newest run if it comes from none."""
    source = extractor.source
    if not source.extract.card or found.role in (Role.LINKS, Role.SITEMAP):
        return NO_CARDS
    path = found.run or next(iter(_newest_first(find_runs(workspace, source.name))), None)
    capture = found.capture
    if path and not capture:
        capture = next(
            (each for each in _candidates(workspace, source, path, found.page.url) if each.role is not Role.LINKS), None
        )
    if not (path and capture):
        reporter.note("No card was read, since this page is not in the newest run. Run `scrape-cli fetch` first.")
        return NO_CARDS
    run = open_run(workspace, path, Reporter(), source.name)
    cards = cards_of(workspace, extractor, capture, run.captures(executor), executor)
    for list_url in sorted({card.list_url for card in cards.found}):
        reporter.note(f"Its card is on {list_url}, in {run.file}.")
    return cards


def _read(
    extractor: Extractor, page: Page, role: Role | None, cards: PageCards
) -> tuple[PageReading, dict[str, list[str]]]:
    source = extractor.source
    with time_limit(source.limits.page_seconds):
        if role is None and source.fetch and source.fetch.walk:
            if links := _links(source, page, Role.LINKS):
                return PageReading(), links
            role = Role.ITEM
        if role is None and source.fetch and source.fetch.links:
            # Item pages link to other items too, so only a page with no item is taken for a list.
            as_item = extractor.read(page, Role.ITEM, cards=cards)
            if not as_item.failure or not _links(source, page, Role.LINKS):
                return as_item, {}
            role = Role.LINKS
        if role is None:
            role = Role.LIST if source.fetch and source.fetch.follow else extractor.role_of(None)
        links = {} if role is Role.ITEM else _links(source, page, role)
        return extractor.read(page, role, gave_links=bool(links), cards=cards), links


def _links(source: Source, page: Page, role: Role) -> dict[str, list[str]]:
    """The page's links as the crawl would take them: within the source's hosts, and less those that it denies."""
    if not source.fetch:
        return {}
    leads_on = source.fetch.follow or source.fetch.links or source.fetch.walk
    if not (leads_on or role is Role.SITEMAP or "link" in page.headers):
        return {}
    from scrapeledger.fetch.crawl import links_from

    return links_from(source, page, role)


def _verdict(reading: PageReading, links: dict[str, list[str]]) -> tuple[str, str | None]:
    """The page's `Trial.verdict`, and the reason if it gives no item."""
    if reading.failure and reading.itemless and "`empty`" not in reading.failure:
        return FAILED, f"{reading.failure}. If the list is really empty, add an `empty` rule to [extract]"
    if reading.failure:
        return FAILED, reading.failure
    if not reading.rows:
        return ("links" if links else "empty"), None
    outcomes = {row.outcome for row in reading.rows}
    if ITEM in outcomes:
        return "items", None
    return (GONE if GONE in outcomes else FAILED), reading.rows[0].reason


def _report(trial: Trial, source: Source, reporter: Reporter) -> None:
    if trial.url.startswith("file:"):
        if any(rule.url for rules in source.extract.fields.values() for rule in rules):
            reporter.note("A saved page has no address for the `url` rules to read. Give it with --url.")
    elif trial.rows and not re.search(source.extract.match or "", trial.url):
        reporter.note("extract.match does not match this URL, so `parse` would take no rows from it.")
    item_pages = trial.links.get("links") or trial.links.get("walk")
    if item_pages:
        reporter.note(f"To see an item's fields: scrape-cli try {source.name} {shlex.quote(item_pages[0])}")

    failed = [row for row in trial.rows if row.outcome == FAILED]
    if trial.verdict == FAILED:
        reporter.warn(Finding("failed page", f"The page failed: {trial.reason}", source=source.name))
    elif len(failed) * 10 > len(trial.rows):
        problem = f"{len(failed):,} of {counted(len(trial.rows), 'row')} failed: {failed[0].reason}"
        reporter.warn(Finding("failed rows", problem, source=source.name))


class _FoundPage(NamedTuple):
    page: Page
    origin: str
    """Where it came from, for a person."""
    role: Role | None = None
    """None if it must be worked out from the page."""
    run: Path | None = None
    capture: Capture | None = None


def _find_page(
    workspace: Layout, source: Source, target: str | Path | None, url: str | None, fetched_at: datetime | None
) -> _FoundPage:
    """The page to try. `url` is a saved page's address, or picks the page in an archive."""
    if isinstance(target, str):
        return _fetched(source, target)
    if target and not (target.is_dir() or is_archive_name(target.name)):
        return _FoundPage(saved_page(target, url, source.limits, fetched_at), "a saved page")
    archives = [target] if target else _newest_first(find_runs(workspace, source.name))
    for path in archives:
        found = _captured(workspace, source, path, url)
        if found:
            return found
    if target or url:
        wanted = f"capture of {url}" if url else "item page or list page"
        raise Error(f"{target or workspace.captures(source.name)} has no {wanted}. Give a URL to fetch instead.")
    return _fetched(source, None)


def _fetched(source: Source, url: str | None) -> _FoundPage:
    from scrapeledger.fetch.crawl import fetch_page, start_urls

    settings = source.fetch
    starts = start_urls(source)
    sitemaps = settings.sitemaps if settings else ()
    if not url:
        url = next(iter([*starts, *sitemaps]), None)
    if url is None:
        raise UsageError(f"{source.name} has no capture yet, and no start URL. Give a URL or a saved page to try.")
    role = None
    if url in sitemaps:
        role = Role.SITEMAP
    elif url in starts and settings and settings.links:
        role = Role.LINKS
    return _FoundPage(fetch_page(url, source), "fetched now", role)


def saved_page(path: Path, url: str | None, limits: Limits, fetched_at: datetime | None = None) -> Page:
    """A file as the page at `url`. Its name says what type it has."""
    if path.stat().st_size > limits.body_bytes:
        raise Error(f"{path} is over {limits.body_mb:,} MB. To read it, raise body_mb under [limits].")
    kind, _ = mimetypes.guess_type(path.name)
    headers = [("Content-Type", kind)] if kind else []
    return Page(url or path.as_uri(), 200, headers, path.read_bytes(), fetched_at)


def _newest_first(runs: list[Path]) -> list[Path]:
    """The runs, newest first. One in cold storage has no file here, and comes last."""
    return sorted(runs, key=lambda path: (path.stat().st_mtime if path.exists() else 0, path.name), reverse=True)


def _captured(workspace: Layout, source: Source, path: Path, url: str | None) -> _FoundPage | None:
    """A page from one run. One with status 200 is preferred, since the rules have nothing to show on any other."""
    chosen = None
    for capture in _candidates(workspace, source, path, url):
        if capture.status == 200:
            chosen = capture
            break
        chosen = chosen or capture
    if chosen is None:
        return None
    with CaptureReader(workspace, max_body_bytes=source.limits.body_bytes) as reader:
        response = reader.read(chosen)
    when = f" {show_time(chosen.fetched_at)}" if chosen.fetched_at else ""
    page = Page(chosen.url, response.status, response.headers, response.body, chosen.fetched_at)
    page.vouched = chosen.route.vouched
    return _FoundPage(page, f"captured{when}, in {chosen.at.file}", chosen.role, path, chosen)


def _candidates(workspace: Layout, source: Source, path: Path, url: str | None) -> Iterator[Capture]:
    matches = re.compile(source.extract.match or "").search
    for capture in open_run(workspace, path, Reporter(), source.name).captures():
        addresses = (capture.url, capture.requested_url)
        if url:
            is_wanted = url in addresses
        else:
            is_wanted = capture.role in (None, Role.ITEM, Role.LIST) and any(map(matches, addresses))
        if is_wanted and not capture.failure and not capture.ends_count:
            yield capture
