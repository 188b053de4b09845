"""The session of a crawl: the `[[fetch.setup]]` steps that sign in, and the loading of each page after them.

A page is signed out if it answers 401, redirects to a step's form, or lacks the step's `check` though pages of its kind
have shown it. The steps are then taken again, and the page gets one more try.

The steps' requests and responses are never stored or quoted, since nobody can tell all the secrets in them.
"""

import asyncio
import hashlib
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import msgspec

from scrapeledger.archive.model import Role
from scrapeledger.errors import Error
from scrapeledger.fetch.client import Hop, LiveExchange, open_client
from scrapeledger.fetch.downloader import REDIRECTS, Downloader, Recorder
from scrapeledger.fetch.forms import URL_ENCODED, fields_of, fill_in, find_form, url_encoded
from scrapeledger.fetch.memory import Request
from scrapeledger.fetch.plan import CrawlPlan, PlannedStep, any_matches
from scrapeledger.fetch.urls import origin_of, parameters, path_of, resolve
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import Matcher, Place, flattened

_MOST_KINDS = 100
_UNAUTHORIZED = "status 401"
_HEAD_BYTES = 8192
_DOCUMENT = re.compile(rb"<(!doctype html|html|head|body)\b", re.IGNORECASE)


class _Check:
    """One step's `check` rules, and the kinds of page that match them while the crawl is signed in."""

    def __init__(self, step: PlannedStep) -> None:
        self.step = step
        rules = [matcher.rule for matcher in step.check]
        self.id = hashlib.sha256(msgspec.json.encode(rules)).hexdigest()[:12]
        self.is_in_header = any(rule.header for rule in rules)
        self.format = ""
        """That of the step's response. A page in another format cannot match."""
        self.kinds: dict[str, bool] = {}

    def kind_of(self, url: str, shape: str) -> str:
        """Pages of one shape in one folder at the top of a host are taken to share a template."""
        folder, slash, _ = path_of(url).strip("/").partition("/")
        anywhere = f"{shape} {origin_of(url).site}"
        kind = f"{anywhere}/{re.sub('[0-9]+', '0', folder) if slash else ''}"
        return kind if kind in self.kinds or len(self.kinds) < _MOST_KINDS else anywhere


@dataclass
class _Attempt:
    """One try at a page, and what it says about the session."""

    request: Request
    exchange: LiveExchange
    sign_ins: int
    """How many times the steps had been taken when the page was asked for."""
    refusal: str | None = None
    """How the site itself said that the session has ended."""
    failed_checks: list[_Check] = field(default_factory=list)
    format: str = ""

    @cached_property
    def shape(self) -> str:
        """Its role, and whether it is a whole document. What "load more" fetches has no sign-out link."""
        is_document = _DOCUMENT.search(self.exchange.read_body(_HEAD_BYTES))
        return f"{self.request.role} {'document' if is_document else self.format}"

    @property
    def is_ok(self) -> bool:
        return 200 <= (self.exchange.status or 0) < 300

    def signed_out(self) -> str | None:
        """Why the page must be taken for signed out, if so."""
        if self.refusal or not self.is_ok:
            return self.refusal
        for check in self.failed_checks:
            if check.kinds.get(check.kind_of(self.request.url, self.shape)):
                return (
                    f"signed out: it does not match {check.step.key}.check, as pages of its kind do. "
                    "If the site has changed, mend that rule"
                )
        return None


class Session:
    """Loads a source's pages: after its steps, through the browser if it has `render`, and signed in again if need be.

    No page is in flight while the steps are taken, so each page belongs to one sign-in.
    """

    def __init__(self, plan: CrawlPlan, downloader: Downloader) -> None:
        self.downloader = downloader
        self.render: Callable[[LiveExchange], Awaitable[None]] | None = None
        self.failure: str | None = None
        """Why a step failed. Nothing more is asked for then."""
        self._plan = plan
        self._checks = {step.key: _Check(step) for step in plan.steps if step.check}
        self._sign_ins = 0
        self._was_in_vain = False
        """The last sign-in has helped no page. Accounts get locked, so the next one takes more evidence."""
        self._last_signed_in: Request | None = None
        self._turn = asyncio.Lock()
        self._in_flight = 0
        self._none_in_flight = asyncio.Event()

    def restore(self, marks: dict[str, dict[str, bool]]) -> None:
        """Start from what `memory` gave in an earlier crawl."""
        for check in self._checks.values():
            check.kinds = dict(marks.get(check.id, {}))

    def memory(self) -> dict[str, dict[str, bool]]:
        """For each `check`, by a hash of its rules, the kinds of page that match it."""
        return {check.id: check.kinds for check in self._checks.values() if check.kinds}

    async def sign_in(self) -> None:
        """Take the steps, as someone whom the site has never seen. If one fails, `failure` says why."""
        self._sign_ins += 1
        self.downloader.client.cookies.clear()
        self._plan.credentials.forget_kept()
        for step in self._plan.steps:
            try:
                page = await self._take_step(step)
            except (ValueError, PageLimitError) as error:
                self.failure = self._plan.secrets.hide(f"{step.key} ({step.url.partition('?')[0]}) failed: {error}")
                return
            if step.check and self._sign_ins == 1:
                self._checks[step.key].format = _format_of(page)

    async def load(self, request: Request, validators: Mapping[str, str] = {}) -> LiveExchange:
        """The page's last exchange, which has failed if it is signed out even after a new sign-in.

        `validators` are the headers that make the request conditional.
        """
        if not self._plan.steps:
            return await self._download(request, validators)
        attempt = await self._try(request, validators)
        if await self._needs_another_try(attempt):
            self.downloader.record(attempt.exchange, None)
            attempt = await self._try(request, validators)
            if attempt.is_ok and not attempt.signed_out():
                self._was_in_vain = False
        why = attempt.signed_out()
        if why and self.failure:
            why = self.failure
        if why and why != _UNAUTHORIZED:
            attempt.exchange.failure = why
            attempt.exchange.signed_out = True
        return attempt.exchange

    async def _download(self, request: Request, validators: Mapping[str, str]) -> LiveExchange:
        hop = Hop(request.url, headers=validators, may_be_private=request.may_be_private)
        if request.body is not None:
            hop.method, hop.body = "POST", request.body
            # A remembered request may be from before the source went from `body` to `form`.
            hop.headers = {} if request.body.startswith("{") else {"Content-Type": URL_ENCODED}
        if request.role is Role.SITEMAP:
            hop.purpose = "sitemap"
        exchange = await self.downloader.download(hop)
        if self.render and hop.purpose == "page":
            await self.render(exchange)
        return exchange

    # The steps

    async def _take_step(self, step: PlannedStep) -> Page:
        """Send the step, keep what it names, and give its response. Raises ValueError, whose text is a clause."""
        hop = Hop(step.url, headers=step.headers, purpose="step", may_be_private=True, step_url=step.url)
        if step.body is not None:
            hop.method, hop.body = "POST", json.dumps(step.body, default=lambda date: date.isoformat())
            hop.headers = {"Content-Type": "application/json", **step.headers}
        elif step.form is not None and not step.submit:
            hop.method, hop.body = "POST", url_encoded(fields_of(step.form))
            hop.headers = {"Content-Type": URL_ENCODED, **step.headers}
        page, hop.may_be_private = await self._send_step(hop)
        if step.submit:
            page, _ = await self._send_step(self._submission(step, page, hop))
        if step.check and not any_matches(step.check, page):
            raise ValueError("its answer does not match `check`. See that what it sends is right, in a browser")
        for name, matchers in step.keep.items():
            self._plan.credentials.keep(name, _kept_value(name, matchers, page))
        with suppress(ValueError):
            for name, value in _named_texts(page.json()):
                self._plan.credentials.hide_token(name, value)
        return page

    async def _send_step(self, hop: Hop) -> tuple[Page, bool]:
        """The response, and whether it came from a private address."""
        exchange = await self.downloader.download(hop)
        if exchange.failure or not 200 <= (exchange.status or 0) < 300:
            raise ValueError(exchange.failure or f"status {exchange.status}")
        page = exchange.page()
        page.limits = self._plan.limits
        return page, exchange.private

    def _submission(self, step: PlannedStep, page: Page, first: Hop) -> Hop:
        """The request that sends the form on `page`, which the `first` request got."""
        assert step.submit
        plan = self._plan
        form = fill_in(page, step.submit, step.form or {})
        for came_from in (step.url, page.url):
            if objection := plan.objection_to_form(step.url, came_from, form.action):
                raise ValueError(f"its form {objection}")
        plan.secrets.add_charset(form.charset)
        for password in form.passwords:
            plan.credentials.hide_password(password)
        for name, value in form.hidden:
            plan.credentials.hide_token(name, value)
        # Sites check these two headers against forgery.
        origin = origin_of(page.url).url
        referer = page.url if origin == origin_of(form.action).url else f"{origin}/"
        headers = {"Referer": referer, **step.headers}
        if form.method == "GET":
            url = f"{form.action.partition('?')[0]}?{url_encoded(form.fields, form.charset)}"
            return replace(first, url=url, headers=headers)
        content_type, body = form.body()
        headers = {"Origin": origin, **headers, "Content-Type": content_type}
        return replace(first, url=form.action, method="POST", body=body, headers=headers, charset=form.charset)

    # Noticing that the session has ended

    async def _try(self, request: Request, validators: Mapping[str, str]) -> _Attempt:
        async with self._turn:
            if self.failure:
                return _Attempt(request, self.downloader.client.not_sent(request.url, self.failure), self._sign_ins)
            self._in_flight += 1
        try:
            return self._examine(request, await self._download(request, validators))
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._none_in_flight.set()

    def _examine(self, request: Request, exchange: LiveExchange) -> _Attempt:
        attempt = _Attempt(request, exchange, self._sign_ins)
        if exchange.status in (None, 304):
            return attempt
        if not exchange.failure and self._checks:
            attempt.format = _format_of(exchange.page())
            attempt.failed_checks = self._failed_checks(exchange, attempt.format)
        attempt.refusal = self._refusal(exchange, attempt.failed_checks)
        if exchange.failure or attempt.refusal or not attempt.is_ok:
            return attempt
        if request.role is not Role.SITEMAP and not attempt.signed_out():
            self._last_signed_in = request
        for check in self._checks.values():
            if check not in attempt.failed_checks:
                check.kinds[check.kind_of(exchange.url, attempt.shape)] = True
        return attempt

    def _failed_checks(self, exchange: LiveExchange, page_format: str) -> list[_Check]:
        # A step's response is not rendered, so a page's response counts as well as its rendered document.
        pages = [exchange.response()]
        if exchange.rendered is not None:
            pages.append(exchange.page())
        for page in pages:
            page.limits = self._plan.limits

        def passes(check: _Check) -> bool:
            could_match = check.is_in_header or check.format == page_format
            return could_match and any(any_matches(check.step.check, page) for page in pages)

        return [check for check in self._checks.values() if not passes(check)]

    def _refusal(self, exchange: LiveExchange, failed_checks: list[_Check]) -> str | None:
        if exchange.status == 401 and self._plan.scope.owns(exchange.url):
            return _UNAUTHORIZED
        if exchange.failure and exchange.script_was_refused:
            return _UNAUTHORIZED
        target = exchange.url if exchange.redirects else None
        if exchange.status in REDIRECTS:
            target = resolve(exchange.url, exchange.location)
        for step in self._plan.steps:
            if target and _is_same_page(target, step.url) and self._asks_to_sign_in(exchange, step, failed_checks):
                return f"signed out: it redirects to the page of {step.key}"
        return None

    def _asks_to_sign_in(self, exchange: LiveExchange, step: PlannedStep, failed_checks: list[_Check]) -> bool:
        """Whether a redirect to the step's page means that. It may be the home page, where dead links lead too."""
        if step.submit is None and step.form is None:
            return False
        if exchange.failure:
            return path_of(step.url) != "/"
        if step.check:
            return self._checks[step.key] in failed_checks
        with suppress(ValueError, PageLimitError):
            return path_of(step.url) != "/" and find_form(exchange.page(), step.submit or "form") is not None
        return False

    async def _needs_another_try(self, attempt: _Attempt) -> bool:
        """Whether the page was signed out, and there has been a new sign-in since. It makes one if that may help."""
        if not attempt.signed_out():
            return False
        async with self._turn:
            if self.failure:
                return False
            if attempt.sign_ins != self._sign_ins:
                return True
            if self._in_flight:
                self._none_in_flight.clear()
                await self._none_in_flight.wait()
            if self._was_in_vain:
                # Some pages are barred in any session, so only one that used to work can show that this has ended.
                request, self._last_signed_in = self._last_signed_in, None
                if request is None or not self._examine(request, await self._download(request, {})).signed_out():
                    return False
            self._was_in_vain = True
            await self.sign_in()
            return not self.failure


@asynccontextmanager
async def open_session(
    plan: CrawlPlan,
    clock: Callable[[], datetime],
    record: Recorder = lambda *_: None,
    note: Callable[[str], None] = lambda _: None,
) -> AsyncIterator[Session]:
    """A session whose connections, and browser if it has one, last for the block. It has yet to `sign_in`."""
    async with open_client(plan, clock) as client:
        session = Session(plan, Downloader(plan, client, record, note))
        if plan.settings.render is None:
            yield session
            return
        if find_spec("playwright") is None:
            raise Error('`render` needs the browser extra. In the checkout, run: pip install ".[browser]"')
        from scrapeledger.fetch.browser import open_renderer

        async with open_renderer(plan, session.downloader) as renderer:
            session.render = renderer.render
            yield session


def _kept_value(name: str, matchers: list[Matcher], page: Page) -> str:
    """The first value that the rules find."""
    for matcher in matchers:
        with suppress(ValueError):  # Its text may quote the answer.
            for value in flattened(matcher.values(Place(page))):
                text = str(value).strip()
                if text and text.isprintable() and not isinstance(value, dict | bool):
                    return text
    raise ValueError(f"its answer has no line of text for keep.{name}. Mend that rule, or what the step sends")


def _named_texts(data: Any) -> Iterator[tuple[str, str]]:
    """Each text in a JSON value, with its key."""
    for each in flattened([data]):
        if isinstance(each, dict):
            for name, value in each.items():
                if isinstance(value, str):
                    yield name, value
                else:
                    yield from _named_texts(value)


def _format_of(page: Page) -> str:
    """JSON, XML or HTML. It goes by the body, since sites often send JSON with the content type of HTML."""
    first = page.body[:256].lstrip(b"\xef\xbb\xbf \t\r\n")[:1]
    if first in (b"{", b"["):
        return "json"
    if first == b"<" or "html" in page.headers.get("content-type", "").lower():
        with suppress(ValueError, PageLimitError):
            return "xml" if page.is_xml() else "html"
    return "other"


def _is_same_page(url: str, step_url: str) -> bool:
    """Whether `url` is the step's page. A redirect may add parameters, such as where to go next."""
    if origin_of(url).site != origin_of(step_url).site or path_of(url).rstrip("/") != path_of(step_url).rstrip("/"):
        return False
    return not path_of(url).endswith(("/index.php", "/")) or set(parameters(step_url)) <= set(parameters(url))
