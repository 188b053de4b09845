"""Loading the page that a request names: by the visitor, then in the browser if the source asks for that."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from importlib.util import find_spec
from typing import TYPE_CHECKING

from scrapeledger.archive.model import Role
from scrapeledger.fetch.client import Answer, Hop
from scrapeledger.fetch.frontier import Request
from scrapeledger.fetch.plan import Plan
from scrapeledger.fetch.visitor import Record, Trip, Visitor, open_visitor
from scrapeledger.workspace.errors import ScrapeError

if TYPE_CHECKING:
    from scrapeledger.fetch.browser import Renderer


class Loader:
    def __init__(self, visitor: Visitor, renderer: "Renderer | None") -> None:
        self.visitor = visitor
        self._renderer = renderer

    async def load(self, request: Request, validators: Mapping[str, str]) -> Answer:
        hop = Hop(request.url, "GET" if request.body is None else "POST", request.body, validators)
        is_sitemap = request.role is Role.SITEMAP
        answer = await self.visitor.visit(hop, Trip(request.may_be_private, for_sitemap=is_sitemap))
        if self._renderer and not is_sitemap:
            await self._renderer.render(answer)
        return answer


@asynccontextmanager
async def open_loader(plan: Plan, clock: Callable[[], datetime], record: Record) -> AsyncIterator[Loader]:
    async with open_visitor(plan, clock, record) as visitor:
        if plan.settings.render is None:
            yield Loader(visitor, None)
            return
        if find_spec("playwright") is None:
            raise ScrapeError('`render` needs the browser extra. In the checkout, run: pip install ".[browser]"')
        from scrapeledger.fetch.browser import open_renderer

        async with open_renderer(plan, visitor) as renderer:
            yield Loader(visitor, renderer)
