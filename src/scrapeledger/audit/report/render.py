"""The report as HTML. The templates escape everything, and the filters here name items and format values."""

import re
from collections.abc import Mapping
from datetime import date, datetime
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from jinja2 import Environment, PackageLoader, StrictUndefined

from scrapeledger.audit.report import charts
from scrapeledger.audit.report.gather import Report
from scrapeledger.batch.info import BatchInfo
from scrapeledger.config.schema import Schema
from scrapeledger.formats.money import show_money
from scrapeledger.showing import (
    SITE_MOVE_CAUSES,
    byte_size,
    counted,
    own_pages,
    plain_link,
    printable,
    shortened,
    show_change,
    show_field,
    show_move,
    show_rate,
    show_site_move,
    show_time,
    show_value,
)
from scrapeledger.store.read.listings import ListLine

_LONGEST_TEXT = 160
_MOST_DAYS = 4

_ADDRESS = re.compile(r"://|^\.{0,2}/|^www\.|^[\w.-]+\.[a-z]{2,}/|\.(html?|php|aspx?)($|[?#])")
"""A URL, whole or relative. A code with a slash in it, such as `AB/12`, is none."""
_UNNAMED = "Unnamed item"


def render(report: Report) -> str:
    """The whole page."""
    batches = {entry.batch.info.id: entry.batch.info for source in report.sources for entry in source.runs}
    environment = Environment(
        loader=PackageLoader("scrapeledger.audit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "bytes": byte_size,
        "code": code,
        "counted": counted,
        "day": partial(_show_day, usual_year=report.until.year),
        "days": partial(_show_days, usual_year=report.until.year),
        "field_name": show_field,
        "label": label,
        "link": partial(link, batches=batches),
        "logged": _show_logged,
        "number": "{:,}".format,
        "percent": lambda percent: show_move(percent).replace("-", "−"),
        "rate": show_rate,
        "text": _show_text,
        "time": show_time,
        "plain_link": plain_link,
    }
    environment.globals |= {
        "charts": charts,
        "show_money": show_money,
        "show_site_move": show_site_move,
        "show_value": show_value,
        "site_move_causes": SITE_MOVE_CAUSES,
    }
    return environment.get_template("page.html").render(report=report)


def _show_text(text: str) -> str:
    return shortened(printable(text).replace("\n", " "), _LONGEST_TEXT)


def _show_day(day: date, *, usual_year: int | None) -> str:
    return f"{day.day} {day:%b}" if day.year == usual_year else f"{day.day} {day:%b %Y}"


def _show_days(moments: list[datetime], *, usual_year: int) -> str:
    """When some things happened, which are in order: `on 3 Mar and 5 Mar`, or for many days, between which."""
    days = list(dict.fromkeys(_show_day(moment, usual_year=usual_year) for moment in moments))
    if len(days) == 1:
        return f"on {days[0]}"
    if len(days) > _MOST_DAYS:
        return f"from {days[0]} to {days[-1]}"
    return f"on {', '.join(days[:-1])} and {days[-1]}"


def _show_logged(line: ListLine, side: str, schema: Schema) -> str:
    """The `old` or `new` value of a change."""
    currencies = line["old_currency"], line["new_currency"]
    old, new = show_change(schema, line["field"], line["old_value"], line["new_value"], currencies, _LONGEST_TEXT)
    return _show_text(old if side == "old" else new)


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
