"""`pages`: counters and cursors."""

import copy
import hashlib
from typing import Any

from scrapeledger.archive.model import Role
from scrapeledger.fetch.frontier import Count, Request
from scrapeledger.fetch.plan import Plan, json_body
from scrapeledger.fetch.urls import with_param
from scrapeledger.page.json_query import compile_query
from scrapeledger.page.links import json_value
from scrapeledger.page.page import Page
from scrapeledger.workspace.settings import Paging


class Pager:
    def __init__(self, plan: Plan, paging: Paging, role: Role) -> None:
        self._plan = plan
        self._paging = paging
        self._role = role
        self.by_cursor = paging.json is not None
        try:
            compile_query(paging.json or "@")
        except ValueError as error:
            raise plan.mistake("fetch.pages.json", str(error)) from None
        try:
            self._body_with(paging.start)
        except (TypeError, AttributeError, LookupError, ValueError):
            raise plan.mistake("fetch.pages.body", f"{paging.body!r} is not a place in fetch.body") from None

    def request(self, count: Count) -> Request:
        value = count.cursor if self.by_cursor else self._paging.start + count.number * self._paging.step
        url, body = count.start_url, self._plan.body
        if value is not None:
            url = with_param(url, self._paging.param, value) if self._paging.param else url
            body = self._body_with(value)
        return Request(url, self._role, may_be_private=True, body=json_body(body), count=count)

    def cursor(self, page: Page) -> str | int | None:
        """None on the last page."""
        value = json_value(page, self._paging.json or "@")
        if value is None or value is False or value == "":
            return None
        if isinstance(value, dict | list | bool):
            raise ValueError(f"fetch.pages.json ({self._paging.json}) gives no cursor, which is text or a number")
        return value if isinstance(value, int) else str(value)

    def _body_with(self, value: object) -> dict[str, Any] | None:
        if self._paging.body is None:
            return self._plan.body
        body = copy.deepcopy(self._plan.body)
        *parents, last = self._paging.body.split(".")
        place: Any = body
        for name in parents:
            place = place[int(name)] if isinstance(place, list) else place.setdefault(name, {})
        place[int(last) if isinstance(place, list) else last] = value
        return body


def fingerprint(count: Count, things: list[str]) -> str:
    """Equal for two pages of one count that hold the same links or keys, whatever tokens and times surround them."""
    return hashlib.sha256(repr((count.start_url, sorted(things))).encode()).hexdigest()[:32]
