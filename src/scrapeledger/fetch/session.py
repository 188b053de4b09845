"""The session that a source's steps open: noticing that it has ended, and opening it again.

A page is signed out if it answers 401, redirects to a step's form, or lacks the step's `check` though pages of its kind
have shown it. The steps are then taken again, and the page gets one more try.
"""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from scrapeledger.archive.model import Role
from scrapeledger.fetch.client import LiveExchange
from scrapeledger.fetch.discovery import Request
from scrapeledger.fetch.forms import find_form
from scrapeledger.fetch.plan import CrawlPlan, PlannedStep
from scrapeledger.fetch.steps import StepError, shows, take_step
from scrapeledger.fetch.urls import origin_of, resolve
from scrapeledger.fetch.visitor import REDIRECTS, OnTheWay, Visitor
from scrapeledger.page.page import Page, PageLimitError

_MOST_KINDS = 100
_UNAUTHORIZED = "status 401"
_HEAD_BYTES = 8192
_DOCUMENT = re.compile(rb"<(!doctype html|html|head|body)\b", re.IGNORECASE)
_FIRST_BYTE = re.compile(rb"[<{\[]")

Ask = Callable[[], Awaitable[LiveExchange]]
"""Asks for one page, as often as it is called."""


class _Mark:
    """One step's `check`, and the pages that show it."""

    def __init__(self, step: PlannedStep) -> None:
        self.step = step
        rules = [matcher.rule for matcher in step.check]
        self.id = hashlib.sha256(msgspec.json.encode(rules)).hexdigest()[:12]
        self.is_in_header = any(rule.header for rule in rules)
        self.medium = ""
        """What the step's answer is written in. No other page can show the mark."""
        self.kinds: dict[str, bool] = {}
        """Whether pages of each kind show it while the session lasts."""

    def kind_of(self, url: str, shape: str) -> str:
        """Pages of one shape in one folder at the top of a host are taken to share a template."""
        folder, slash, _ = _path(url).strip("/").partition("/")
        anywhere = f"{shape} {origin_of(url).site}"
        kind = f"{anywhere}/{re.sub('[0-9]+', '0', folder) if slash else ''}"
        return kind if kind in self.kinds or len(self.kinds) < _MOST_KINDS else anywhere


@dataclass
class _Outcome:
    """What one try at a page says about the session."""

    request: Request
    exchange: LiveExchange
    opening: int
    """How many times the session had been opened when it was asked for."""
    refusal: str | None = None
    """How the site itself said that the session has ended."""
    lacking: list[_Mark] = field(default_factory=list)
    medium: str = ""

    @cached_property
    def shape(self) -> str:
        """Its role, and whether it is whole. The fragments that "load more" fetches have no header to hold a mark."""
        if _DOCUMENT.search(self.exchange.read_body(_HEAD_BYTES)):
            return f"{self.request.role} document"
        return f"{self.request.role} {self.medium}"

    @property
    def is_ok(self) -> bool:
        return 200 <= (self.exchange.status or 0) < 300

    def signed_out(self) -> str | None:
        """Why the page must be taken for signed out, if so."""
        if self.refusal or not self.is_ok:
            return self.refusal
        for mark in self.lacking:
            if mark.kinds.get(mark.kind_of(self.request.url, self.shape)):
                return (
                    f"signed out: it does not match {mark.step.key}.check, as pages of its kind do. "
                    "If the site has changed, mend that rule"
                )
        return None


class Session:
    """Takes a source's steps, and takes them again when a page shows that their effect has ended.

    No page is in flight while they are taken, so each page belongs to one opening of the session.
    """

    def __init__(self, plan: CrawlPlan, visitor: Visitor, on_the_way: OnTheWay) -> None:
        self.failure: str | None = None
        """Why there is no session, and so why nothing more is asked for."""
        self._plan = plan
        self._visitor = visitor
        self._on_the_way = on_the_way
        self._marks = {step.key: _Mark(step) for step in plan.steps if step.check}
        self._openings = 0
        self._was_in_vain = False
        """No page has been helped by the last opening. Accounts get locked, so the next takes more evidence."""
        self._last_sound: tuple[Request, Ask] | None = None
        self._turn = asyncio.Lock()
        self._in_flight = 0
        self._all_landed = asyncio.Event()

    def recall(self, marks: dict[str, dict[str, bool]]) -> None:
        """Start from what `memory` gave in an earlier crawl."""
        for mark in self._marks.values():
            mark.kinds = dict(marks.get(mark.id, {}))

    def memory(self) -> dict[str, dict[str, bool]]:
        """For each `check`, by a hash of its rules, which kinds of page show it."""
        return {mark.id: mark.kinds for mark in self._marks.values() if mark.kinds}

    async def open(self) -> None:
        """Take the steps, as a visitor whom the site has never seen. If one fails, `failure` says why."""
        self._openings += 1
        self._visitor.cookies.clear()
        self._plan.credentials.forget_kept()
        try:
            for step in self._plan.steps:
                answer = await take_step(self._plan, self._visitor, step)
                if step.check and self._openings == 1:
                    self._marks[step.key].medium = _medium(answer.page())
        except StepError as error:
            self.failure = str(error)

    async def load(self, request: Request, ask: Ask) -> LiveExchange:
        """The page's last exchange, which has failed if it is signed out even in a new session."""
        if not self._plan.steps:
            return await ask()
        outcome = await self._try(request, ask)
        if await self._needs_another_try(outcome):
            self._on_the_way(outcome.exchange, False)
            outcome = await self._try(request, ask)
            if outcome.is_ok and not outcome.signed_out():
                self._was_in_vain = False
        why = outcome.signed_out()
        if why and self.failure:
            why = self.failure
        if why and why != _UNAUTHORIZED:
            outcome.exchange.failure = why
            outcome.exchange.signed_out = True
        return outcome.exchange

    async def _try(self, request: Request, ask: Ask) -> _Outcome:
        async with self._turn:
            if self.failure:
                return _Outcome(request, self._visitor.not_sent(request.url, self.failure), self._openings)
            self._in_flight += 1
        try:
            outcome = _Outcome(request, await ask(), self._openings)
            self._examine(outcome, ask)
            return outcome
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._all_landed.set()

    def _examine(self, outcome: _Outcome, ask: Ask) -> None:
        exchange, role = outcome.exchange, outcome.request.role
        if exchange.status in (None, 304):
            return
        if not exchange.failure and self._marks:
            outcome.medium = _medium(exchange.page())
            outcome.lacking = self._lacking(exchange, outcome.medium)
        outcome.refusal = self._refusal(exchange, outcome.lacking)
        if exchange.failure or outcome.refusal or not outcome.is_ok:
            return
        if role is not Role.SITEMAP and not outcome.signed_out():
            self._last_sound = outcome.request, ask
        for mark in self._marks.values():
            if mark not in outcome.lacking:
                mark.kinds[mark.kind_of(exchange.url, outcome.shape)] = True

    def _lacking(self, exchange: LiveExchange, medium: str) -> list[_Mark]:
        """A step's answer is not rendered, so the response counts as well as the document."""
        pages = [exchange.response()]
        if exchange.rendered is not None:
            pages.append(exchange.page())
        for page in pages:
            page.limits = self._plan.limits

        def is_shown(mark: _Mark) -> bool:
            could_be = mark.is_in_header or mark.medium == medium
            return could_be and any(shows(mark.step.check, page) for page in pages)

        return [mark for mark in self._marks.values() if not is_shown(mark)]

    def _refusal(self, exchange: LiveExchange, lacking: list[_Mark]) -> str | None:
        if exchange.status == 401 and self._plan.scope.owns(exchange.url):
            return _UNAUTHORIZED
        if exchange.failure and exchange.script_was_refused:
            return _UNAUTHORIZED
        target = exchange.url if exchange.redirects else None
        if exchange.status in REDIRECTS:
            target = resolve(exchange.url, exchange.location)
        for step in self._plan.steps:
            if target and _is_same_page(target, step.url) and self._asks_to_sign_in(exchange, step, lacking):
                return f"signed out: it redirects to the page of {step.key}"
        return None

    def _asks_to_sign_in(self, exchange: LiveExchange, step: PlannedStep, lacking: list[_Mark]) -> bool:
        """The form may be on the home page, to which pages that are gone lead too."""
        if step.submit is None and step.form is None:
            return False
        if exchange.failure:
            return _path(step.url) != "/"
        if step.check:
            return self._marks[step.key] in lacking
        with suppress(ValueError, PageLimitError):
            return _path(step.url) != "/" and find_form(exchange.page(), step.submit or "form") is not None
        return False

    async def _needs_another_try(self, outcome: _Outcome) -> bool:
        """Whether the session has ended, and been opened again, since the page was asked for."""
        if not outcome.signed_out():
            return False
        async with self._turn:
            if self.failure:
                return False
            if outcome.opening != self._openings:
                return True
            if self._in_flight:
                self._all_landed.clear()
                await self._all_landed.wait()
            if self._was_in_vain and not await self._has_ended():
                return False
            self._was_in_vain = True
            await self.open()
            return not self.failure

    async def _has_ended(self) -> bool:
        """Whether the last page that was sound is signed out now. Some pages are barred in any session."""
        if self._last_sound is None:
            return False
        (request, ask), self._last_sound = self._last_sound, None
        outcome = _Outcome(request, await ask(), self._openings)
        self._examine(outcome, ask)
        return bool(outcome.signed_out())


def _medium(page: Page) -> str:
    """By the body, since scripts often send their JSON as HTML."""
    first = _FIRST_BYTE.match(page.body[:256].lstrip(b"\xef\xbb\xbf \t\r\n"))
    if first and first[0] != b"<":
        return "json"
    if "html" in page.headers.get("content-type", "").lower() or first:
        with suppress(ValueError, PageLimitError):
            return "xml" if page.is_xml() else "html"
    return "other"


def _path(url: str) -> str:
    return url.removeprefix(origin_of(url).url).partition("?")[0]


def _is_same_page(url: str, step_url: str) -> bool:
    """A redirect may add parameters, such as where to go next."""
    if origin_of(url).site != origin_of(step_url).site or _path(url).rstrip("/") != _path(step_url).rstrip("/"):
        return False
    wanted = set(filter(None, step_url.partition("?")[2].split("&")))
    return not _path(url).endswith(("/index.php", "/")) or wanted <= set(url.partition("?")[2].split("&"))
