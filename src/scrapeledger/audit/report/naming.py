"""What the report calls an item, and where it links to."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qsl, unquote, urldefrag, urlsplit

from scrapeledger.batch.info import BatchInfo
from scrapeledger.showing import web_link
from scrapeledger.store.read.listings import ListLine

_ADDRESS = re.compile(r"://|^\.{0,2}/|^www\.|^[\w.-]+\.[a-z]{2,}/|\.(html?|php|aspx?)($|[?#])")
"""A URL, whole or relative. A code with a slash in it, such as `AB/12`, is none."""
_DATA_ADDRESS = re.compile(r"(?i)^https?://api[.-]|^[^?#]*(/api|/wp-json|/graphql|\.json|\.xml|\.csv)([/?#]|$)")
_UNNAMED = "Unnamed item"


def label(line: ListLine) -> str:
    """The title, or else a code, or else the words at the end of the address that stands for one."""
    title = (line["title"] or "").strip()
    if title and not re.fullmatch(r"https?://\S+", title):
        return title
    return code(line) or _words_of(line["source_id"])


def code(line: ListLine) -> str | None:
    """The key or the SKU, unless it is an address."""
    for each in (line["source_id"], line["sku"]):
        if each and not _ADDRESS.search(each):
            return str(each)
    return None


def _words_of(address: str) -> str:
    try:
        parts = urlsplit(address)
    except ValueError:
        return _UNNAMED
    path = PurePosixPath(re.sub(r"(/index)?\.(html?|php|aspx?)$", "", parts.path))
    words = [unquote(path.name), *(value for _, value in parse_qsl(parts.query)), unquote(parts.fragment)]
    plain = " ".join(word for word in words if "://" not in word)
    return " ".join(re.split(r"[-_+\s]+", plain)).strip() or _UNNAMED


def link(line: ListLine, batches: Mapping[int, BatchInfo]) -> str | None:
    """The item's own page: the one that its row states, or its key, or the one that it was read from.

    A list page or an API is none. `batches` has those that count, by id.
    """
    batch = batches.get(line["batch_id"])
    is_list = batch is None or _reads_lists_or_data(batch.extractor.extract)
    named = [line["stated_page"], line["source_id"]]
    pages = own_pages(named, line["url"], is_list=is_list, is_alone=not is_list and line["has_page_to_itself"])
    return next(iter(pages), None)


def own_pages(named: list[str | None], read_from: str | None, *, is_list: bool, is_alone: bool) -> list[str]:
    """Of the addresses that an item's row names, and then the one it was read from, those that can be its own page."""
    pages = [web_link(each) for each in named]
    if is_list:
        # A key such as `/list?page=2#7` leads to the list as well.
        pages = [page for page in pages if page and urldefrag(page).url != read_from]
    elif is_alone:
        pages.append(web_link(read_from))
    return [page for page in pages if page and not _DATA_ADDRESS.search(page)]


def _reads_lists_or_data(extract: dict[str, Any]) -> bool:
    """Whether the rules take many items from a page, or take its body for JSON."""
    if extract.get("items"):
        return True
    for rules in (extract.get("fields") or {}).values():
        for rule in [rules] if isinstance(rules, dict) else rules:
            is_embedded = any(rule.get(place) for place in ("css", "xpath", "after"))
            if rule.get("json") and not is_embedded and rule.get("from") != "card":
                return True
    return False
