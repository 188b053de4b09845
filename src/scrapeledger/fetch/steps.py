"""The steps before a crawl: choosing a store, getting a token, signing in.

Their requests and answers are never stored or quoted, since nobody can tell all the secrets in them.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from scrapeledger.errors import Error
from scrapeledger.fetch.client import Hop, LiveExchange
from scrapeledger.fetch.forms import URL_ENCODED, fields_of, fill_in, url_encoded
from scrapeledger.fetch.plan import CrawlPlan, PlannedStep
from scrapeledger.fetch.urls import OwnHosts, origin_of
from scrapeledger.fetch.visitor import Trip, Visitor
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import Matcher, Place, flattened


class StepError(Error):
    """A step failed. The text is a clause that holds no secret."""


async def take_step(plan: CrawlPlan, visitor: Visitor, step: PlannedStep) -> LiveExchange:
    """Send the step, keep what it names, and give its answer. Raises StepError."""
    try:
        hop = _first_hop(step)
        trip = _trip(plan, step, private=True)
        answer = await _answered(visitor, hop, trip)
        if step.submit:
            trip = _trip(plan, step, private=answer.private)
            answer = await _answered(visitor, _submission(plan, step, _page(plan, answer), trip), trip)
        page = _page(plan, answer)
        if step.check and not shows(step.check, page):
            raise ValueError("its answer does not match `check`. See that what it sends is right, in a browser")
        for name, matchers in step.keep.items():
            plan.credentials.keep(name, _kept(name, matchers, page))
        with suppress(ValueError):
            for name, value in _members(page.json()):
                plan.credentials.notice(name, value)
    except (ValueError, PageLimitError) as error:
        raise StepError(plan.secrets.hide(f"{step.label} failed: {error}")) from None
    return answer


def shows(matchers: list[Matcher], page: Page) -> bool:
    """Whether any of the rules matches. One that cannot read the page does not."""
    for matcher in matchers:
        with suppress(ValueError, PageLimitError):
            if matcher.matches(Place(page)):
                return True
    return False


def _first_hop(step: PlannedStep) -> Hop:
    hop = Hop(step.url, headers=step.headers, is_step=True)
    if step.body is not None:
        hop.method, hop.body = "POST", json.dumps(step.body, default=lambda date: date.isoformat())
        hop.headers = {"Content-Type": "application/json", **step.headers}
    elif step.form is not None and not step.submit:
        hop.method, hop.body = "POST", url_encoded(fields_of(step.form))
        hop.headers = {"Content-Type": URL_ENCODED, **step.headers}
    return hop


def _trip(plan: CrawlPlan, step: PlannedStep, *, private: bool) -> Trip:
    hosts = OwnHosts([origin_of(step.url)])
    return Trip(private, may_post_to=lambda origin: origin in hosts or origin in plan.scope.own)


def _submission(plan: CrawlPlan, step: PlannedStep, page: Page, trip: Trip) -> Hop:
    """The request that sends the page's form."""
    assert step.submit
    form = fill_in(page, step.submit, step.form or {})
    for came_from in (step.url, page.url):
        if objection := trip.objection(came_from, form.action):
            raise ValueError(f"its form {objection}")
    plan.secrets.add_charset(form.charset)
    for password in form.passwords:
        plan.credentials.conceal(password)
    for name, value in form.hidden:
        plan.credentials.notice(name, value)
    # Sites check these two against forgery.
    origin = origin_of(page.url).url
    referer = page.url if origin == origin_of(form.action).url else f"{origin}/"
    headers = {"Referer": referer, **step.headers}
    if form.method == "GET":
        url = f"{form.action.partition('?')[0]}?{url_encoded(form.fields, form.charset)}"
        return Hop(url, headers=headers, is_step=True)
    content_type, body = form.body()
    headers = {"Origin": origin, **headers, "Content-Type": content_type}
    return Hop(form.action, "POST", body, headers, is_step=True, charset=form.charset)


async def _answered(visitor: Visitor, hop: Hop, trip: Trip) -> LiveExchange:
    answer = await visitor.visit(hop, trip)
    if answer.failure:
        raise ValueError(answer.failure)
    if not 200 <= (answer.status or 0) < 300:
        raise ValueError(f"status {answer.status}")
    return answer


def _page(plan: CrawlPlan, answer: LiveExchange) -> Page:
    page = answer.page()
    page.limits = plan.limits
    return page


def _kept(name: str, matchers: list[Matcher], page: Page) -> str:
    """The first value that the rules find."""
    for matcher in matchers:
        with suppress(ValueError):  # Its text may quote the answer.
            for value in flattened(matcher.values(Place(page))):
                text = str(value).strip()
                if text and text.isprintable() and not isinstance(value, dict | bool):
                    return text
    raise ValueError(f"its answer has no line of text for keep.{name}. Mend that rule, or what the step sends")


def _members(data: Any) -> Iterator[tuple[str, str]]:
    """Each text in a JSON value, with its key."""
    for each in flattened([data]):
        if isinstance(each, dict):
            for name, value in each.items():
                if isinstance(value, str):
                    yield name, value
                else:
                    yield from _members(value)
