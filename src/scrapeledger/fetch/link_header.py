"""The next page of a list, as a `Link` header names it (RFC 8288)."""

import re

from scrapeledger.fetch.urls import PLACEHOLDER, origin_of, resolve, split_login_tag
from scrapeledger.formats.text import is_markup
from scrapeledger.page.page import Page

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_LINK = re.compile(rf'<([^<>]*+)>((?:{_QUOTED}|[^,"<])*+)')
_PARAM = re.compile(rf";\s*+([^\s=;]++)\s*+(?:=\s*+({_QUOTED}|[^;]*+))?")


def next_page(page: Page) -> str | None:
    """The URL with the relation `next`, if the page has one."""
    for target, written in _LINK.findall(page.headers.get("link", "")):
        # Of a repeated parameter, the first counts.
        params = {name.lower(): value.strip("\"' \t") for name, value in reversed(_PARAM.findall(written))}
        is_about_page = resolve(page.url, params.get("anchor", "")) == resolve(page.url, "")
        if is_about_page and "next" in params.get("rel", "").lower().split():
            return resolve(page.url, target)
    return None


def is_paged_feed(page: Page) -> bool:
    """Whether it is JSON or CSV with a next page. An article in HTML may name the next article."""
    return next_page(page) is not None and not is_markup(page.body)


def with_secrets_of(page_url: str, url: str) -> str:
    """`url` with the secret parameters of the page that led to it, which an API seldom repeats in its links."""
    if origin_of(url).site != origin_of(page_url).site:
        return url
    address, _, query = url.partition("?")
    pairs = list(filter(None, query.split("&")))
    names = {pair.partition("=")[0] for pair in pairs}
    earlier = split_login_tag(page_url)[0].partition("?")[2].split("&")
    lacking = [pair for pair in earlier if PLACEHOLDER.search(pair) and pair.partition("=")[0] not in names]
    if not lacking:
        return url
    return f"{address}?{'&'.join(pairs + lacking)}"
